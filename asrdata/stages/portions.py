"""The stages behind `Pipeline.split` and `Pipeline.subset`. Each decides on a sample by a hash, and by nothing else."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real

from asrdata.errors import ConfigError, DataError, listing
from asrdata.model.compact import held_fields
from asrdata.model.component import Component, Scope, Trait
from asrdata.model.ids import without_numbers
from asrdata.model.sample import Origin, Sample
from asrdata.model.stage import SampleStage, Stage
from asrdata.randomness import keyed
from asrdata.stages.duration import with_duration

PLACES = 2**63
"""A sample's place in a random order is a number below this."""


@dataclass(frozen=True)
class _Portion(SampleStage):
    traits = Trait.FILTERS

    def on_shards(self) -> Stage:
        raise ConfigError(f"{self._method} chooses samples, not shards: put OpenTar and a join before it")

    def check_after(self, earlier: Component) -> None:
        if earlier.scope in (Scope.BATCH, Scope.LOAD):
            raise self._too_late(earlier, "samples are chosen before any is batched or loaded")
        if earlier.traits & (Trait.COMBINES | Trait.GROUPS):
            raise self._too_late(earlier, "that brings in the audio of rows which are not chosen")

    def _too_late(self, earlier: Component, cause: str) -> ConfigError:
        return ConfigError(
            f"{self._method} cannot follow {earlier.label}, since {cause}: "
            f"call {self._method} first, and add {earlier.label} to the result"
        )

    @property
    def _method(self) -> str:
        return type(self).__name__.lower()


@dataclass(frozen=True)
class Split(_Portion):
    """Keep the samples of the part `take`. The `shares` add up to 1."""

    take: str
    shares: Mapping[str, float]
    by: str = "id"
    seed: int = 0
    depth: int = 0
    """How many splits came before. Without it, a part that is split again would fall to one side."""
    prefixes: Mapping[str | None, str] = field(default_factory=dict, repr=False, compare=False)
    """The folder that a reader puts before the ids of each file. It changes as a corpus gains folders."""

    traits = Trait.FILTERS | Trait.DIVIDES

    @property
    def label(self) -> str:
        return f"Split({self.take})"

    def apply(self, sample: Sample) -> Sample | None:
        return sample if self.part_of(self.group(sample)) == self.take else None

    def group(self, sample: Sample) -> str:
        """What a sample shares with all that must stay on its side."""
        if self.by == "id":
            origin = sample.origin or Origin()
            prefix = self.prefixes.get(origin.shard) or self.prefixes.get(origin.manifest, "")
            return without_numbers(str(sample.id).removeprefix(prefix))
        value = sample.language if self.by == "language" else held_fields(sample).get(self.by)
        if isinstance(value, str) and value:
            return value
        if isinstance(value, Real) and not math.isnan(value):
            return str(value).removesuffix(".0")
        if value is None or isinstance(value, str | Real):
            cause = f"which it lacks; its fields are {listing(held_fields(sample)) or 'none'}"
        else:
            cause = "which is neither text nor a number"
        raise DataError(f"split goes by its {self.by!r}, {cause}", reason=f"no {self.by}")

    def part_of(self, group: str) -> str:
        names, edges, salt = self._intervals
        return names[bisect.bisect(edges, keyed(salt, group) / 2**64)]

    @functools.cached_property
    def _intervals(self) -> tuple[list[str], list[float], int]:
        names = sorted(self.shares)
        edges = list(itertools.accumulate(self.shares[name] for name in names[:-1]))
        return names, edges, keyed("split", self.seed, self.depth, *names)


@dataclass(frozen=True)
class Subset(_Portion):
    """Keep the samples whose place in a random order is below `end`, which has been chosen to give `hours`."""

    hours: float
    seed: int = 0
    end: int = PLACES

    def check_after(self, earlier: Component) -> None:
        super().check_after(earlier)
        if Trait.CHANGES_LENGTH in earlier.traits:
            raise self._too_late(earlier, "the hours are those of the corpus before it is augmented")

    def apply(self, sample: Sample) -> Sample | None:
        return with_duration(sample)[0] if self.place(sample) < self.end else None

    def place(self, sample: Sample) -> int:
        return keyed("subset", self.seed, sample.id) % PLACES
