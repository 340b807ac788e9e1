"""Opening tar shards."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from asrdata.errors import ConfigError
from asrdata.model.context import Survey, current
from asrdata.model.sample import Origin, Sample, Shard
from asrdata.model.stage import Scope, Stage
from asrdata.storage.blob import Blob
from asrdata.storage.files import require_files
from asrdata.storage.tar import read_members
from asrdata.storage.tar_format import TarError


@dataclass(frozen=True)
class OpenTar(Stage):
    """One sample per file in each tar, in the tar's order. Of a tar that can seek, only the headers are read."""

    scope = Scope.READ

    def prepare(self, survey: Survey) -> None:
        require_files("tar", (shard.path for shard in survey.shards))

    def __call__(self, items: Iterable[Shard]) -> Iterator[Sample]:
        for shard in items:
            if not isinstance(shard, Shard):
                raise ConfigError(f"OpenTar takes the Shards of ad.shards(...), not {type(shard).__name__}")
            yield from as_samples(shard, members_of(shard))


def members_of(shard: Shard) -> Iterator[tuple[str, Blob]]:
    """In the engine, damage ends them quietly, and waits in the context."""
    context = current()
    context.shard = shard
    try:
        yield from read_members(shard.path, whole=context.checking)
    except TarError as error:
        error.args = (f"shard {shard.path}: {error}",)
        if context.survey is None:
            raise
        context.damage = error


def as_samples(shard: Shard, members: Iterable[tuple[str, Blob]]) -> Iterator[Sample]:
    return (Sample(name, origin=Origin(shard.path, name), source=blob) for name, blob in members)
