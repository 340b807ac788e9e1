"""The frame of a pipeline: all that decides which rows there are, and in which order their shards come.

A saved state can follow any change that leaves the frame alone.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict

from cytoolz import groupby

from asrdata.engine.chain import Corpus, Links, Part
from asrdata.engine.definition import Definition, once
from asrdata.engine.identity.code_hash import code_hash
from asrdata.engine.identity.fingerprint import Fingerprint, fingerprint, short_hash
from asrdata.model.component import Scope, Trait
from asrdata.model.stage import Stage
from asrdata.randomness import keyed

_CHARACTERS = 120
_RESHAPES = Trait.SPLITS | Trait.COMBINES
_MOVES_CUTS = Trait.SHORTENS | Trait.CHANGES_LENGTH | Trait.TIMES


@once
def frames(definition: Definition) -> dict[str, Fingerprint]:
    """One for each member of a named mix, and under "" one for all else."""
    with definition.options().in_force():
        if (mixture := (part := definition.parts[0]).mixture) is None:
            return {"": fingerprint(list(map(_framed, definition.parts)), definition.endless, _CHARACTERS)}
        result = {}
        for name, members in groupby(lambda own: part.corpora[own.start].name or "", mixture.ranges).items():
            corpora = tuple(part.corpora[number] for own in members for number in own)
            data, stages = fingerprint([_framed(Part(corpora, part.links))], False, _CHARACTERS)
            result[name] = Fingerprint(data, (*stages, f"mix #{keyed(*map(len, members)) % 16**4:x}"))
        return result


def is_fixed(stage: Stage) -> bool:
    """Whether a stage is part of the frame wherever it stands."""
    return stage.scope in (Scope.READ, Scope.SHUFFLE) or bool(stage.traits & _RESHAPES)


def _framed(part: Part) -> Part:
    is_split_later = any(Trait.SPLITS in link.stage.traits for link in part.links)
    corpora = tuple(dataclasses.replace(each, links=_fixed(each.links, is_split_later)) for each in part.corpora)
    return Part(corpora, _fixed(part.links, is_split_later=False))


def _fixed(links: Links, is_split_later: bool) -> Links:
    """With all that come before one that reads shards, and those that move the cuts of a later one."""
    read = max((n for n, link in enumerate(links, 1) if link.stage.scope is Scope.READ), default=0)
    split = max((n for n, link in enumerate(links) if Trait.SPLITS in link.stage.traits), default=0)
    return tuple(
        link
        for number, link in enumerate(links)
        if number < read
        or is_fixed(link.stage)
        or ((is_split_later or number < split) and link.stage.traits & _MOVES_CUTS)
    )


def splits_combined(corpus: Corpus) -> bool:
    """Whether it cuts up what it has combined, so that a piece belongs to no one row."""
    traits = (link.stage.traits for link in corpus.links)
    return any(Trait.SPLITS in each for each in itertools.dropwhile(lambda each: Trait.COMBINES not in each, traits))


@once
def possible_splitters(definition: Definition) -> dict[str, str]:
    """For each member's name, a hash of its planned stages that may make or rename pieces without saying so."""
    found = defaultdict[str, set[str]](set)
    hash_of: dict[int, str] = {}  # by address, since the members of a mix share the stages that follow it
    for part in definition.parts:
        for corpus in part.corpora:
            stages = [link.stage for link in (*corpus.links, *part.plan)]
            unsaid = Trait.UNCOUNTED | (Trait.NONE if any(Trait.SPLITS in s.traits for s in stages) else Trait.PACKS)
            for stage in stages:
                is_map = any(stage.callables) and Trait.FILTERS not in stage.traits and stage.scope is not Scope.BATCH
                if is_map or stage.traits & unsaid:
                    if id(stage) not in hash_of:
                        hash_of[id(stage)] = short_hash(list(code_hash(stage)))
                    found[corpus.name or ""].add(hash_of[id(stage)])
    return {name: short_hash(sorted(hashes)) for name, hashes in sorted(found.items())}
