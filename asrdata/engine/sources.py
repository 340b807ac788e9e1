"""What `Pipeline` makes of its argument: a user's own source, or samples in memory."""

from __future__ import annotations

import functools
import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from asrdata.engine.identity.code_hash import code_hash, values_of
from asrdata.engine.running import RestOfShardLost
from asrdata.errors import ConfigError, DataError, add_note, listing
from asrdata.model.component import FILES, Trait, stored_name
from asrdata.model.context import current
from asrdata.model.sample import Origin, RowBlock, Sample, Shard, detached, in_blocks
from asrdata.model.source import Fault, Layout, Row, Source
from asrdata.stages.duration import measure_once
from asrdata.storage.addresses import address_of
from asrdata.storage.files import is_absent
from asrdata.storage.folders import walk
from asrdata.storage.index import Slot, Store, cheap_versions
from asrdata.storage.locations import is_local, relative_names


def as_source(given: Source | Iterable[Sample]) -> Layout:
    if isinstance(given, Layout):
        return given
    if isinstance(given, Source):
        return UserSource.of(given)
    if isinstance(given, type) or not isinstance(given, Iterable):
        raise ConfigError(f"Pipeline takes Samples, or an instance of a Source, not {given!r:.80}")
    samples = []
    for row, sample in enumerate(given):
        if not isinstance(sample, Sample):
            raise ConfigError(f"Pipeline takes Samples, not {sample!r:.80}; for files, see corpus and Source")
        samples.append(sample.replace(origin=replace(sample.origin or Origin(), row=row)))
    return InMemory(samples)


@dataclass(frozen=True)
class InMemory(Layout):
    samples: list[Sample] = field(metadata=FILES, repr=False)

    stored_name = "ReadSamples"
    traits = Layout.traits | Trait.IN_MEMORY
    shard_files = ()
    no_text_note = None

    def shards(self) -> list[RowBlock]:
        return [RowBlock("<memory>", rows) for rows in in_blocks(range(len(self.samples)))]

    def read(self, shard: RowBlock) -> Iterator[Sample]:
        return map(detached, self.samples[shard.rows.start : shard.rows.stop])

    @property
    def shard_names(self) -> list[str]:
        return [sample.id for sample in self.samples]


@dataclass(frozen=True)
class _UserShard(Shard):
    given: Shard
    number: int


@dataclass(frozen=True)
class UserSource(Layout):
    """Works out, from a source's two methods, all else that the engine asks of it.

    `read` is called in every pass, so an edited transcript is never stale. Only the headers of the audio are indexed.
    """

    source: Source
    given_shards: tuple[Shard, ...]
    shard_files: tuple[str, ...]
    arguments: tuple[object, ...]

    is_thread_safe = False
    indexes_shards = counts_by_reading = True

    @classmethod
    def of(cls, source: Source) -> UserSource:
        """The shards are listed once, now, so that all workers have the same."""
        name, found = stored_name(type(source)), source.shards()
        if isinstance(found, str) or not isinstance(found, Iterable) or isinstance(found, AbstractSet):
            raise ConfigError(f"{name}.shards must return a list of paths in a fixed order, not {found!r:.80}")
        shards = tuple(_as_shard(each, name) for each in found)
        if not shards:
            raise ConfigError(f"{source!r:.200} has no shards")
        counts = Counter(shard.path for shard in shards if type(shard) is Shard)  # those of a subclass may share a path
        if repeats := [path for path, count in counts.items() if count > 1]:
            raise ConfigError(f"{name}.shards gives {listing(repeats)} twice, so its samples would arrive twice")
        files = tuple(file for path in dict.fromkeys(shard.path for shard in shards) for file in _files_of(path))
        return cls(source, shards, files, tuple(values_of(source)))

    def shards(self) -> list[_UserShard]:
        return [_UserShard(shard.path, shard, number) for number, shard in enumerate(self.given_shards)]

    def read(self, shard: _UserShard) -> list[Row]:
        rows, first = self._rows(shard.given), self._first_rows.get(shard.number)
        for number, row in enumerate(rows):
            if isinstance(row, Sample):
                origin = row.origin or Origin(shard.path, row.id)
                origin = origin if first is None else replace(origin, row=first + number)
                rows[number] = detached(row).replace(origin=origin)  # the source may keep its samples
        _fill_durations([row for row in rows if isinstance(row, Sample)])
        return rows

    def _rows(self, shard: Shard) -> list[Row]:
        rows: list[Row] = []
        try:
            current().user_code_runner()(lambda: rows.extend(map(self._checked, self.source.read(shard))))
        except DataError as error:
            advice = "To lose only the bad row, yield the error instead of raising it"
            rows.append(RestOfShardLost(error, shard, len(rows), advice))
        except Exception as error:
            add_note(error, f"in {self.label}.read, on shard {shard.path}")
            raise
        return rows

    def _checked(self, row: object) -> Sample | DataError:
        if not isinstance(row, Sample | DataError):
            raise ConfigError(f"{self.label}.read must yield a Sample or a DataError for each row, not {row!r:.80}")
        return row

    def count_rows(self) -> int:
        def build(store: Store, work: Path) -> dict[str, Any]:
            return {
                "counts": [sum(not isinstance(row, Fault) for row in self._rows(each)) for each in self.given_shards]
            }

        key = "row counts", self.label, self.index_name
        slot = Slot(key, self.shard_files, lambda: (cheap_versions(self.shard_files), self._code()))
        *firsts, total = itertools.accumulate(slot.open(build).summary["counts"], initial=0)
        self._first_rows.update(enumerate(firsts))
        return int(total)

    @functools.cached_property
    def _first_rows(self) -> dict[int, int]:
        return {}

    def _code(self) -> object:
        inherited = [vars(base).get("read") for base in type(self.source).__mro__[1:] if base is not Source]
        return [list(code_hash(each)) for each in (self.source.read, *inherited)], values_of(self.given_shards)

    def versions(self) -> list[object]:
        return [self._code(), bool(self._first_rows)]

    @property
    def label(self) -> str:
        return stored_name(type(self.source))

    @property
    def described_as(self) -> str:
        """Without its arguments, which hold the paths that change when a corpus moves."""
        return self.label

    @property
    def index_name(self) -> tuple[object, ...]:
        return self.arguments

    @property
    def shard_names(self) -> list[str]:
        return relative_names([shard.path for shard in self.given_shards])


def _as_shard(given: object, name: str) -> Shard:
    if not isinstance(given, Shard | str | os.PathLike):
        raise ConfigError(f"{name}.shards must give paths or Shards, not {given!r:.80}")
    return given if isinstance(given, Shard) else Shard(os.fspath(given))


def _files_of(path: str) -> list[str]:
    """A shard is a file or a folder of files. Any other name is left to the source to make sense of."""
    if os.path.isdir(path):
        return [os.path.join(path, name) for name in walk(path)]
    return [] if is_absent(path) else [path]


def _fill_durations(samples: list[Sample]) -> None:
    """Without the index, planning would read the header of every clip in every worker and epoch."""
    wanted = defaultdict(list)
    for sample in samples:
        needs_header = sample.duration is None and not sample._tensors()
        if needs_header and sample.source and (address := address_of(sample.source)):
            location = address[1]
            wanted[os.path.abspath(location) if is_local(location) else location].append(sample)
    headers = measure_once(("headers", list(wanted)), (), list(wanted)) if wanted else []
    for own, (seconds, rate) in zip(wanted.values(), headers, strict=True):
        for sample in own:
            if seconds and seconds > (sample.offset or 0):
                sample.duration, sample.sample_rate = seconds - (sample.offset or 0), sample.sample_rate or rate
