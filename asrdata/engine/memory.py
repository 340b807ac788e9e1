"""A corpus of samples that the user already holds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from asrdata.errors import ConfigError
from asrdata.model.sample import Origin, RowBlock, Sample, Shard, detached, in_blocks
from asrdata.model.stage import BlockReader


@dataclass(frozen=True)
class SampleBlock(RowBlock):
    samples: list[Sample] = field(repr=False)


class SampleBlocks:
    def __init__(self, samples: Iterable[Sample]) -> None:
        self.samples = []
        for row, sample in enumerate(samples):
            if not isinstance(sample, Sample):
                raise ConfigError(f"Pipeline takes Samples, not {sample!r:.80}; for files, see nemo and shards")
            self.samples.append(sample.replace(origin=replace(sample.origin or Origin(), row=row)))

    def __call__(self) -> list[Shard]:
        return [
            SampleBlock("<memory>", rows, self.samples[rows.start : rows.stop])
            for rows in in_blocks(range(len(self.samples)))
        ]


@dataclass(frozen=True)
class ReadSamples(BlockReader):
    def __call__(self, items: Iterable[SampleBlock]) -> Iterator[Sample]:
        for block in items:
            yield from map(detached, block.samples)
