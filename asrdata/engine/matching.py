"""Telling which of the ids that a stage looks up match no sample, or repeat.

A window sees too little to know. So one pass stores each corpus's ids, whatever is compared with them later, and the
result of each comparison is stored too. One worker of the job enters it in its account.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from asrdata.engine.chain import Corpus, Link, Links
from asrdata.engine.definition import Definition
from asrdata.engine.identity.describe import describe
from asrdata.engine.identity.slots import corpus_slot
from asrdata.engine.options import Options
from asrdata.engine.plan.reading import Reader
from asrdata.engine.running import run_links
from asrdata.errors import DataError, StorageError
from asrdata.model.account import Account
from asrdata.model.component import Scope, Trait
from asrdata.model.context import Context
from asrdata.model.ids import in_corpus, numbered
from asrdata.model.sample import Sample
from asrdata.model.source import Counted, Survey
from asrdata.model.stage import Stage
from asrdata.storage.ids import NO_FIELDS, VERSION, HeldIds, Ids, Oddities, StoredIds, store_ids
from asrdata.storage.index import Slot, Store

UNMATCHED = "id that matches nothing"
SHARED = "id that matches in several corpora"
COPIED = "id that the corpus repeats"
NOT_COMPARED = "ids not compared with the corpus"

_FEW_SHARDS = 32
"""A job that resumes does not wait for a pass over more."""


class _TooSlow(Exception):
    """The corpus's ids are not stored, and a job should not wait for them."""


class _Lookup(NamedTuple):
    """A set of ids, with its stage's key."""

    key: str
    ids: Ids
    corpora: list[tuple[list[str], Corpus]]
    """All that meet it, each with its names and up to that stage."""


def tell_of_ids(definition: Definition, account: Account, *, resumed: bool) -> None:
    for remark in id_remarks(definition, resumed=resumed):
        remark.enter(Context(account))
    account.log()


def id_remarks(definition: Definition, survey: Survey | None = None, *, resumed: bool = False) -> list[Counted]:
    """What to tell of the ids that the pipeline's stages look up. Given a survey, it even reads streams to find out."""
    if pin := definition.parts[0].corpora[0].pin:
        return list(pin.remarks)
    remarks = []
    with (options := definition.options()).in_force():
        for key, ids, corpora in _lookups(definition):
            try:
                known = [(names, _Lister(each, options).open(survey, resumed)) for names, each in corpora]
                found = _compared(ids, known)
            except (_TooSlow, DataError) as error:
                found = [(NOT_COMPARED, 1, [str(error)])]
            remarks += [_remark(key, *each) for each in (*ids.summary["oddities"], *found)]
    return remarks


def _remark(key: str, kind: str, count: int, examples: list[str]) -> Counted:
    name, told = f"{kind} in {key}", ", ".join(examples)
    if kind == SHARED:
        told += ". In a named mix, corpus:id tells them apart"
    elif kind == COPIED:
        told += ". The later rows of such a name have the ids name#2, name#3 and so on, and are not listed"
    elif kind == UNMATCHED and ("@" in told or "+" in told):
        told += ". A window's id (a@0) matches only after the stage that cuts, and that of joined clips (a+b) never"
    return Counted(name, count, f"{name} ({count:,}): {told}")


def _lookups(definition: Definition) -> list[_Lookup]:
    found: dict[object, _Lookup] = {}
    for corpus in definition.corpora:
        met = set()
        for number, (stage, key) in enumerate(corpus.links):
            if (ids := stage.sought_ids) and (same := (stage.label, ids.summary["digest"])) not in met:
                met.add(same)
                before = dataclasses.replace(corpus, links=_naming(corpus.links[:number]))
                found.setdefault(same, _Lookup(key, ids, [])).corpora.append((stage.names_of(corpus.name), before))
    return list(found.values())


def _naming(links: Links) -> Links:
    """The planned stages up to the last that may make or change ids. The pass needs no others."""
    planned = itertools.takewhile(_is_planned, (link for link in links if link.stage.scope is not Scope.SHUFFLE))
    kept = list(planned)
    while kept and not _may_name(kept[-1].stage):
        kept.pop()
    return tuple(kept)


def _is_planned(link: Link) -> bool:
    return link.stage.scope in (Scope.READ, Scope.ANY) and Trait.WANTS_AUDIO not in link.stage.traits


def _may_name(stage: Stage) -> bool:
    is_users = any(stage.callables) and Trait.FILTERS not in stage.traits
    return is_users or stage.scope is Scope.READ or Trait.SPLITS in stage.traits


@dataclass
class _Lister:
    corpus: Corpus
    options: Options

    def open(self, survey: Survey | None, resumed: bool) -> Ids:
        mapping = Survey(survey.map) if survey else Survey()
        reader = Reader(self.corpus, (), mapping)
        key = "corpus ids", VERSION, list(map(describe, self.corpus.components))
        slot = corpus_slot([self.corpus], key, reader.source.versions())
        if slot and (index := slot.find()):
            return StoredIds(index)
        if not survey and (self.corpus.source.is_stream or (resumed and len(reader.numbers) > _FEW_SHARDS)):
            raise _TooSlow("that takes a pass over it, which `asrdata check` or `asrdata index` makes of the recipe")
        shards = mapping.map(functools.partial(self._ids, reader), reader.numbers, "listing ids")
        names = itertools.chain.from_iterable(shards)
        if slot is None:
            return HeldIds(names)
        return StoredIds(slot.open(functools.partial(store_ids, ((name, NO_FIELDS) for name in names), Oddities())))

    def _ids(self, reader: Reader, number: int) -> list[str]:
        """The ids that reach the stage, and those of the rows that are bad, left out or cut up before it."""
        context = Context(Account(skips_errors=True, findings=[]), window=(number, 0))
        names: set[str] = set()
        with self.options.in_force():
            samples = reader.rows(number, context)
            for link in reader.links:
                before = _names(samples)
                samples = run_links([link], samples, context)
                if not link.stage.traits & (Trait.ONE_TO_ONE | Trait.UNCOUNTED):
                    names |= before - _names(samples)
        for finding in context.account.findings or ():
            if finding.kind == "read error":  # another attempt may find more, so nothing is stored
                raise StorageError(finding.message)
            if finding.is_fault and finding.sample_id is not None:
                names.add(finding.sample_id)
        return list(names | _names(samples))


def _names(items: list[Any]) -> set[str]:
    return {str(item.id) for item in items if isinstance(item, Sample)}


def _compared(ids: Ids, corpora: list[tuple[list[str], Ids]]) -> Any:
    """The oddities of comparing `ids` with those of some corpora, which may have names."""

    def compare(store: Store | None = None, work: Path | None = None) -> dict[str, Any]:
        oddities = Oddities()
        for names in ids.blocks():
            for name, matches in zip(names, _matches(names, corpora), strict=True):
                if matches != 1:
                    oddities.add_id(SHARED if matches else UNMATCHED, name)
            copied = list(itertools.compress(names, _matches([numbered(name, 2) for name in names], corpora)))
            for name, listed in zip(copied, ids.find([numbered(name, 2) for name in copied]), strict=True):
                if listed is None:
                    oddities.add_id(COPIED, name)
        return {"oddities": oddities.as_list()}

    key = "id matches", VERSION, ids.summary["digest"], [(name, own.summary["digest"]) for name, own in corpora]
    if not any(isinstance(each, StoredIds) for each in (ids, *(own for _, own in corpora))):
        return compare()["oddities"]
    return Slot(key, (), tuple).open(compare).summary["oddities"]


def _matches(names: Sequence[str], corpora: list[tuple[list[str], Ids]]) -> list[int]:
    """In how many of the corpora each id matches."""
    found = [own.find(_within(names, corpus)) for corpus, own in corpora]
    return [len(each) - each.count(None) for each in zip(*found, strict=True)]


def _within(names: Sequence[str], corpus: list[str]) -> list[str]:
    """The ids, without any of these names of their member."""
    prefixes = tuple(in_corpus(each, "") for each in corpus)
    return [name.partition(":")[2] if name.startswith(prefixes) else name for name in names]
