"""A pipeline's stages, split by where they run: on a shard, on a window or on a batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from asrdata.errors import ConfigError
from asrdata.model.context import Survey
from asrdata.model.sample import Shard
from asrdata.model.stage import Scope, Stage, UserStage


class Link(NamedTuple):
    """A stage in a chain."""

    stage: Stage
    key: str
    """Its label, numbered if it recurs. Inserting other stages therefore leaves its randomness alone."""


Links = tuple[Link, ...]


class Pin(NamedTuple):
    """One shard of a corpus that has been surveyed as a whole."""

    number: int
    survey: Survey
    prepared: frozenset[str]


@dataclass(frozen=True)
class Corpus:
    """Shards, and the stages that run on each."""

    list_shards: Callable[[], Sequence[Shard]]
    files: tuple[str, ...] = ()
    """Where the shards are listed from."""
    streamed: bool = False
    """Its shards cannot seek, unless they are cached."""
    links: Links = ()
    pin: Pin | None = None


@dataclass(frozen=True)
class Mixture:
    """How a mix draws on a part's corpora. A member is a run of them, by number, or another mixture."""

    members: tuple[range | Mixture, ...]
    weights: tuple[float, ...]
    by_duration: bool

    def shifted(self, by: int) -> Mixture:
        members = (range(m.start + by, m.stop + by) if isinstance(m, range) else m.shifted(by) for m in self.members)
        return dataclasses.replace(self, members=tuple(members))


@dataclass(frozen=True)
class Part:
    """Corpora that are planned together, and the stages that they share. A pipeline is a row of parts."""

    corpora: tuple[Corpus, ...]
    links: Links = ()
    mixture: Mixture | None = None

    @property
    def plan(self) -> Links:
        """The stages before the first that needs audio."""
        first_load = first(self.links, Scope.LOAD)
        return self.links[: self.links.index(first_load)] if first_load else self.links

    @property
    def load(self) -> Links:
        return self.links[len(self.plan) :]

    @property
    def batched(self) -> bool:
        return first(self.links, Scope.BATCH) is not None

    def then(self, stage: Stage) -> Part:
        opened = all(first(corpus.links, Scope.READ) for corpus in self.corpora)
        if not opened and isinstance(stage, UserStage):  # it receives shards, so it is a reader
            stage = dataclasses.replace(stage, scope=Scope.READ)
        if not opened and stage.scope in (Scope.BATCH, Scope.LOAD):
            raise ConfigError(f"{stage.label} takes samples, not shards: put OpenTar before it")
        self._check_order(stage)
        own = max((corpus.links for corpus in self.corpora), key=lambda links: _count(links, stage))
        repeats = _count(own + self.links, stage)
        link = Link(stage, f"{stage.label}#{repeats + 1}" if repeats else stage.label)
        corpora = tuple(dataclasses.replace(c, links=_followed_by(c.links, stage)) for c in self.corpora)
        part = Part(corpora, (*_followed_by(self.links, stage), link), self.mixture)
        return Part(part.per_shard(), (), part.mixture) if stage.scope is Scope.READ else part

    def batched_with(self, stage: Stage) -> Part:
        """With a batching stage between the plan and the load stages."""
        planned = dataclasses.replace(self, links=self.plan).then(stage)
        return dataclasses.replace(planned, links=planned.links + self.load)

    def per_shard(self) -> tuple[Corpus, ...]:
        """The corpora, each with the shared stages made its own."""
        return tuple(dataclasses.replace(c, links=c.links + self.links) for c in self.corpora)

    def _check_order(self, stage: Stage) -> None:
        for link in self.links:
            stage.check_after(link.stage)
        load, batch = first(self.links, Scope.LOAD), first(self.links, Scope.BATCH)
        if stage.scope is Scope.BATCH and batch:
            raise ConfigError(f"{stage.label} follows {batch.key}, but a chain has one batching stage")
        if stage.scope is Scope.READ and (earlier := batch or load):
            raise ConfigError(f"{stage.label} reads shards: move it before {earlier.key}")
        if stage.scope in (Scope.SHUFFLE, Scope.BATCH) and load:
            raise ConfigError(
                f"{stage.label} comes after {load.key}, a load stage. Order and batches are planned on "
                f"metadata, before anything is loaded: move {stage.label} before {load.key}"
            )


def extended(parts: tuple[Part, ...], stage: Stage) -> tuple[Part, ...]:
    """Shuffling or batching a chain of corpora makes them one part; other stages go to each."""
    if len(parts) > 1 and stage.scope in (Scope.SHUFFLE, Scope.BATCH):
        parts = (Part(merged(parts, stage.label)),)
    return tuple(part.then(stage) for part in parts)


def merged(parts: Iterable[Part], purpose: str) -> tuple[Corpus, ...]:
    corpora: tuple[Corpus, ...] = ()
    for part in parts:
        if late := first(part.links, Scope.BATCH) or first(part.links, Scope.LOAD):
            raise ConfigError(
                f"{purpose} draws on several corpora before any is batched or loaded: "
                f"take {late.key} off them, and put it after {purpose}"
            )
        corpora += part.per_shard()
    return corpora


def first(links: Links, scope: Scope) -> Link | None:
    return next((link for link in links if link.stage.scope is scope), None)


def _followed_by(links: Links, later: Stage) -> Links:
    return tuple(Link(stage.followed_by(later), key) for stage, key in links)


def _count(links: Links, stage: Stage) -> int:
    return sum(link.stage.label == stage.label for link in links)
