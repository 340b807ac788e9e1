"""A corpus of samples that the user already holds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from asrdata.context import KnownRows, Survey
from asrdata.errors import ConfigError
from asrdata.sample import BLOCK_ROWS, Origin, Sample, Shard, detached
from asrdata.stage import Scope, Stage


@dataclass(frozen=True)
class SampleBlock(Shard):
    samples: list[Sample] = field(repr=False)


class SampleBlocks:
    def __init__(self, samples: Iterable[Sample]) -> None:
        self.samples = []
        for row, sample in enumerate(samples):
            if not isinstance(sample, Sample):
                raise ConfigError(f"Pipeline takes Samples, not {sample!r:.80}; for files, see nemo and shards")
            self.samples.append(sample.replace(origin=replace(sample.origin or Origin(), row=row)))

    def __call__(self) -> list[Shard]:
        starts = range(0, len(self.samples), BLOCK_ROWS)
        return [SampleBlock("<memory>", self.samples[start : start + BLOCK_ROWS]) for start in starts]


@dataclass(frozen=True)
class ReadSamples(Stage):
    scope = Scope.READ

    def prepare(self, survey: Survey) -> None:
        survey.rows = KnownRows(sum(len(s.samples) for s in survey.shards if isinstance(s, SampleBlock)))

    def __call__(self, items: Iterable[SampleBlock]) -> Iterator[Sample]:
        for block in items:
            yield from map(detached, block.samples)
