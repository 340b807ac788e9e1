"""A whole corpus by groups, such as speakers, for a stage that draws other rows of it.

The rows are those that reach the stage in epoch 0, without any augmentation. An index holds each group's size under its
name, and its rows under the numbers that follow.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from asrdata.engine.chain import Corpus, Links
from asrdata.engine.identity.describe import describe
from asrdata.engine.identity.slots import corpus_slot
from asrdata.engine.plan import records
from asrdata.engine.plan.reading import Reader
from asrdata.model.account import Account
from asrdata.model.component import Scope, Trait
from asrdata.model.context import Context
from asrdata.model.sample import Sample
from asrdata.model.source import Survey
from asrdata.model.stage import Groups, Stage
from asrdata.storage.index import Index, Store, named
from asrdata.storage.settings import StorageSettings, settings


def open_groups(corpus: Corpus, earlier: Links, stage: Stage, survey: Survey) -> Groups | None:
    """None if some of the corpus's audio cannot be read out of its order."""

    def counts(other: Stage) -> bool:
        is_planned = other.scope in (Scope.READ, Scope.ANY) and Trait.GROUPS not in other.traits
        return is_planned and Trait.AUGMENTS not in other.traits

    corpus = Corpus(corpus.source, tuple(link for link in earlier if counts(link.stage)))
    lister = _Lister(Reader(corpus, (), survey), stage, settings())
    key = "groups", records.VERSION, list(map(describe, corpus.components)), describe(stage)
    if slot := corpus_slot([corpus], key, lister.reader.source.versions()):
        index = slot.open(functools.partial(lister.build, survey=survey))
        return functools.partial(_stored, index) if index.summary["can seek"] else None
    groups = defaultdict(list)
    for number in lister.reader.numbers:
        for name, clip in lister.clips(number):
            groups[name].append(clip)
    return lambda names: [groups.get(name, ()) for name in names]


@dataclass
class _Lister:
    reader: Reader
    stage: Stage
    options: StorageSettings

    def clips(self, number: int) -> Iterator[tuple[str, Sample]]:
        """Bad rows are left out here, and raised or counted when their shard has its turn."""
        with self.options.in_force():
            samples = self.reader.read(number, Context(Account(skips_errors=True)))
        return filter(None, map(self.stage.grouped, samples))

    def encoded(self, number: int) -> list[tuple[str, bytes]] | None:
        try:
            return [(name, _encode(records.to_record(clip, records.Home()))) for name, clip in self.clips(number)]
        except (records.OutOfReach, UnicodeError):
            return None

    def build(self, store: Store, work: Path, survey: Survey) -> dict[str, Any]:
        sizes = Counter[str]()
        for rows in survey.map(self.encoded, self.reader.numbers, "grouping rows"):
            if rows is None:
                return {"can seek": False}
            for name, record in rows:
                sizes[name] += 1
                store(msgspec.Raw(record), named(name) + sizes[name])
        for name, size in sizes.items():
            store(size, named(name))
        return {"can seek": True}


_encode = msgspec.msgpack.Encoder().encode


def _stored(index: Index, names: Sequence[str]) -> list[Sequence[Sample]]:
    numbers = list(map(named, names))
    return [_Group(index, number, size or 0) for number, size in zip(numbers, index.find(numbers), strict=True)]


@dataclass(frozen=True, slots=True)
class _Group(Sequence[Sample]):
    stored: Index
    number: int
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, place: Any) -> Any:
        return records.from_record(self.stored.block(self.number + 1 + range(self.size)[place]), records.Home())
