"""A pipeline's stages, split by where they run: on a shard, on a window or on a batch."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from asrdata.errors import ConfigError
from asrdata.model.component import Component, Scope, Trait
from asrdata.model.source import Counted, Layout
from asrdata.model.stage import Stage


class Link(NamedTuple):
    """A stage in a chain."""

    stage: Stage
    key: str
    """Its label, numbered if it recurs. Inserting other stages therefore leaves its randomness alone."""


Links = tuple[Link, ...]


class Pin(NamedTuple):
    """One shard of a corpus that has been opened as a whole."""

    number: int
    source: Layout
    absorbed: frozenset[str]
    """The keys of the stages that are now a part of `source`."""
    prepared: frozenset[str]
    remarks: tuple[Counted, ...] = ()
    """What is true of the whole pipeline, which its first shard tells."""


@dataclass(frozen=True)
class Corpus:
    """A source, and the stages that run on each of its shards."""

    source: Layout
    links: Links = ()
    pin: Pin | None = None
    name: str | None = None
    """In a named mix."""

    @property
    def components(self) -> tuple[Component, ...]:
        return *self.source.components, *(link.stage for link in self.links)

    @property
    def file_groups(self) -> list[tuple[str, ...]]:
        """The shards' files, and then those of each component."""
        return [self.source.shard_files, *(each.files for each in self.components)]


@dataclass(frozen=True)
class Mixture:
    """How a mix draws on a part's corpora. A member is a run of them, by number, or another mixture."""

    members: tuple[range | Mixture, ...]
    weights: tuple[float, ...]
    by_duration: bool
    names: tuple[str, ...] = ()
    schedule: tuple[tuple[int, tuple[float, ...]], ...] = ()
    """Counts of drawn samples, each with the shares at that point. `weights` are then the first of those."""

    stored_name = "Mixture"

    @property
    def ranges(self) -> list[range]:
        """The members that are no mixtures, its own and those of nested ones."""
        return [own for member in self.members for own in ([member] if isinstance(member, range) else member.ranges)]

    @property
    def counts_draws(self) -> bool:
        """Whether its cursor has the count of drawn samples, which that of a released mix lacks."""
        return bool(self.names or self.schedule)

    def shares_at(self, drawn: int) -> tuple[float, ...]:
        """They are linear between the points of its schedule, and constant beyond."""
        after = bisect.bisect_right(self.schedule, drawn, key=lambda point: point[0])
        if not 0 < after < len(self.schedule):
            return self.schedule[max(after - 1, 0)][1]
        (start, first), (end, last) = self.schedule[after - 1 : after + 1]
        return tuple(a + (b - a) * (drawn - start) / (end - start) for a, b in zip(first, last, strict=True))

    def shifted(self, by: int) -> Mixture:
        members = (range(m.start + by, m.stop + by) if isinstance(m, range) else m.shifted(by) for m in self.members)
        return dataclasses.replace(self, members=tuple(members))


@dataclass(frozen=True)
class Part:
    """Corpora that are planned together, and the stages that they share. A pipeline is a row of parts."""

    corpora: tuple[Corpus, ...]
    links: Links = ()
    mixture: Mixture | None = None

    @functools.cached_property
    def plan(self) -> Links:
        """The stages that every worker runs on every row.

        They end at the first load stage, or earlier at a `Map` or `Filter` that wants audio, if no stage between
        the two decides on the order or the batches.
        """
        end = self._first_load
        for number in reversed(range(end)):
            if Trait.WANTS_AUDIO in (traits := self.links[number].stage.traits):
                end = number
            elif Trait.ONE_TO_ONE not in traits:
                break
        return self.links[:end]

    @property
    def moved_to_load(self) -> Links:
        """The stages that are left out of the plan only because one of them wants audio."""
        return self.links[len(self.plan) : self._first_load]

    @property
    def _first_load(self) -> int:
        return next((n for n, link in enumerate(self.links) if link.stage.scope is Scope.LOAD), len(self.links))

    @property
    def load(self) -> Links:
        return self.links[len(self.plan) :]

    @property
    def batched(self) -> bool:
        return first(self.links, Scope.BATCH) is not None

    def in_plan(self) -> Part:
        """With each load stage that can be planned made so, for a stage that must follow only planned ones."""
        return dataclasses.replace(self, links=tuple(Link(stage.in_plan(), key) for stage, key in self.links))

    def then(self, stage: Stage) -> Part:
        opened = all(any(each.scope is Scope.READ for each in corpus.components) for corpus in self.corpora)
        stage = stage if opened else stage.on_shards()
        if not opened and stage.scope in (Scope.BATCH, Scope.LOAD):
            raise ConfigError(f"{stage.label} takes samples, not shards: put OpenTar before it")
        self._check_order(stage)
        cuts = max(sum(Trait.SPLITS in each.stage.traits for each in c.links + self.links) for c in self.corpora)
        stage = stage.placed(cuts, frozenset(corpus.name for corpus in self.corpora if corpus.name))
        own = max((corpus.links for corpus in self.corpora), key=lambda links: _count(links, stage))
        repeats = _count(own + self.links, stage)
        link = Link(stage, f"{stage.label}#{repeats + 1}" if repeats else stage.label)
        corpora = tuple(dataclasses.replace(c, links=_followed_by(c.links, stage)) for c in self.corpora)
        part = Part(corpora, (*_followed_by(self.links, stage), link), self.mixture)
        return Part(part.per_shard(), (), part.mixture) if stage.scope is Scope.READ else part

    def batched_with(self, stage: Stage) -> Part:
        """With a batching stage between the plan and the load stages."""
        planned = dataclasses.replace(self, links=self.links[: self._first_load]).then(stage)
        return dataclasses.replace(planned, links=planned.links + self.links[self._first_load :])

    def per_shard(self) -> tuple[Corpus, ...]:
        """The corpora, each with the shared stages made its own."""
        return tuple(dataclasses.replace(c, links=c.links + self.links) for c in self.corpora)

    def _check_order(self, stage: Stage) -> None:
        for component in (each for corpus in self.per_shard() for each in corpus.components):
            stage.check_after(component)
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
    if stage.scope in (Scope.SHUFFLE, Scope.BATCH):
        parts = (Part(merged(parts, stage.label)),) if len(parts) > 1 else (parts[0].in_plan(),)
    return tuple(part.then(stage) for part in parts)


def merged(parts: Iterable[Part], purpose: str) -> tuple[Corpus, ...]:
    corpora: tuple[Corpus, ...] = ()
    for part in map(Part.in_plan, parts):
        if late := first(part.links, Scope.BATCH) or first(part.links, Scope.LOAD):
            raise ConfigError(
                f"{purpose} draws on several corpora before any is batched or loaded: "
                f"take {late.key} off them, and put it after {purpose}"
            )
        corpora += part.per_shard()
    return corpora


def warn_of_planned_audio(before: Iterable[Part], after: Iterable[Part]) -> None:
    """Warn of each `Map` or `Filter` with `needs_audio` that a change to a pipeline has put in the plan."""

    def planned(parts: Iterable[Part]) -> set[str]:
        chains = (links for part in parts for links in (part.plan, *(corpus.links for corpus in part.corpora)))
        return {key for links in chains for stage, key in links if Trait.WANTS_AUDIO in stage.traits}

    for key in sorted(planned(after) - planned(before)):
        warnings.warn(
            f"{key} has needs_audio, but stands before a stage that mixes, shuffles, filters or batches. So it stays "
            "in the plan, and every worker runs it on every row. To run it once for each sample, move it after those.",
            stacklevel=3,
        )


def first(links: Links, scope: Scope) -> Link | None:
    return next((link for link in links if link.stage.scope is scope), None)


def _followed_by(links: Links, later: Stage) -> Links:
    return tuple(Link(stage.followed_by(later), key) for stage, key in links)


def _count(links: Links, stage: Stage) -> int:
    return sum(link.stage.label == stage.label for link in links)
