"""Parquet files of audio. Their shards are row groups.

When a row group is first met, its audio is read once for the durations, which are stored. Where it is not compressed,
so is each clip's place in the file, and the clip is from then on a range of bytes, as a tar member is.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrdata.errors import ConfigError, DataError, listing
from asrdata.formats.shared.columns import describe_row
from asrdata.model.context import current
from asrdata.model.sample import Origin, RowBlock, Sample, Shard
from asrdata.model.stage import BlockReader
from asrdata.stages.duration import probe
from asrdata.storage.blob import Blob, BytesBlob, FileBlob, Slice
from asrdata.storage.files import per_file, require_files
from asrdata.storage.folders import Root, local_size, short_names
from asrdata.storage.index import Store, open_index
from asrdata.storage.locations import beside, is_local, is_pipe
from asrdata.storage.parquet import Cell, GroupAudio, audio_columns, find_value, open_parquet, plain_start
from asrdata.storage.sources import as_blob
from asrdata.validation import check_text

_Clip = tuple[int | None, int, float | None, int | None]
"""Its place in the file, its size, its duration and its sample rate."""
_Audio = tuple[Blob, float | None, int | None]


@dataclass(frozen=True)
class RowGroup(RowBlock):
    number: int
    first: int
    """The number of its first row in its file."""
    name: str


@dataclass(frozen=True)
class RowGroups:
    paths: tuple[str, ...]

    def __call__(self) -> list[Shard]:
        if not current().checking:
            require_files("Parquet file", self.paths)
        shards, total = list[Shard](), 0
        for path, name in short_names(self.paths).items():
            start = total
            for number, size in enumerate(_readable_groups(path)):
                shards += [RowGroup(path, range(total, total + size), number, total - start, name)] * bool(size)
                total += size
        return shards


def _readable_groups(path: str) -> list[int]:
    try:
        if is_local(path) and not os.path.isfile(path):
            raise DataError("there is no such file", reason="missing file")
        return _group_sizes(path)
    except DataError as error:
        if not current().checking:
            raise
        current().fail(error, Origin(manifest=path), rows=0)
        return []


@per_file
def _group_sizes(path: str) -> list[int]:
    with open_parquet(path) as file:
        return [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]


@dataclass(frozen=True)
class ReadParquet(BlockReader):
    audio_column: str | None = None
    text_column: str | None = None

    indexes_shards = True

    def __post_init__(self) -> None:
        for name in "audio_column", "text_column":
            if getattr(self, name) is not None:
                check_text(name, getattr(self, name))

    def can_seek(self, path: str) -> bool:
        """Whether the clips of this file are ranges of it, going by its first row group."""
        if not is_local(path):
            return False
        with open_parquet(path) as file:
            return not file.num_row_groups or plain_start(file, 0, self._column(path, file)) is not None

    def __call__(self, items: Iterable[RowGroup]) -> Iterator[Sample]:
        context = current()
        for shard in items:
            try:
                column, start, rows = self._metadata(shard)
                audio = GroupAudio(shard.path, shard.number, column)
                clips = _clips(shard, column, audio, start)
                names = [(row.pop(column) or {}).get("path") for row in rows]
                files = _loose_files(shard, column, {n: name for n, name in enumerate(names) if name and not clips[n]})
            except DataError as error:
                context.fail(error, f"row group {shard.number}", rows=len(shard.rows))
                continue
            for number, (row, clip, name) in enumerate(zip(rows, clips, names, strict=True)):
                origin = Origin(None, name, shard.path, shard.first + number + 1, shard.rows[number])
                try:
                    text, language, fields = describe_row(row, self.text_column)
                    source, duration, rate = (
                        _embedded(shard, audio, number, clip) if clip else _loose(files.get(number))
                    )
                except DataError as error:
                    context.fail(error, origin)
                    continue
                if text is None:
                    context.note("row without text", origin)
                sample_id = f"{shard.name}/{shard.first + number}"
                yield Sample(sample_id, text, language, None, duration, rate, fields, origin, source)

    def _metadata(self, shard: RowGroup) -> tuple[str, int | None, list[dict[str, Any]]]:
        with open_parquet(shard.path) as file:
            column, heavy = self._column(shard.path, file), audio_columns(file)
            light = [name for name in file.schema_arrow.names if name not in heavy]
            rows = file.read_row_group(shard.number, [*light, f"{column}.path"], use_threads=False).to_pylist()
            return column, plain_start(file, shard.number, column) if is_local(shard.path) else None, rows

    def _column(self, path: str, file: Any) -> str:
        if not (found := audio_columns(file)):
            names = listing(file.schema_arrow.names)
            raise ConfigError(f"{path} has no audio column of bytes and path among {names}; arrays are not supported")
        if self.audio_column not in found and (self.audio_column or len(found) > 1):
            raise ConfigError(f"{path} has audio in {listing(found)}: choose one with audio_column=")
        return self.audio_column or found[0]


def _embedded(shard: RowGroup, audio: GroupAudio, number: int, clip: _Clip) -> _Audio:
    at, size, duration, rate = clip
    return Cell(audio, number, size) if at is None else Slice(FileBlob(shard.path), at, size), duration, rate


def _loose(file: _Audio | None) -> _Audio:
    if file is None:
        raise DataError("its audio has neither bytes nor a path", reason="text without audio")
    return file


def _loose_files(shard: RowGroup, column: str, names: dict[int, str]) -> dict[int, _Audio]:
    """The audio of the rows that have only a path. A header is read again if its file's size has changed."""
    if not names:
        return {}
    root = Root(beside(shard.path), search=True)
    locations = [root.locate(name, f"{shard.path} line {shard.first + n + 1}") for n, name in names.items()]

    def header(location: str) -> tuple[int | None, float | None, int | None]:
        return local_size(location), *((None, None) if is_pipe(location) else probe(as_blob(location)))

    def build(store: Store, work: Path) -> dict[str, Any]:
        return {"headers": list(map(header, locations))}

    stored = open_index(("paths in a row group", shard.number, column), (), [shard.path], build).summary["headers"]
    files = {}
    for number, location, known in zip(names, locations, stored, strict=True):
        _, duration, rate = known if known[0] == local_size(location) else header(location)
        files[number] = as_blob(location), duration, rate
    return files


def _clips(shard: RowGroup, column: str, audio: GroupAudio, start: int | None) -> list[_Clip | None]:
    def build(store: Store, work: Path) -> dict[str, Any]:
        if start is None:  # held, since this process is likely to want the audio next
            return {"clips": [blob and (None, blob.size, *probe(blob)) for blob in audio.held]}
        clips, after = list[_Clip | None](), start
        for value in audio.values():
            at = None if value is None else find_value(FileBlob(shard.path), value, after)
            clips.append(None if value is None else (at, len(value), *probe(BytesBlob(value))))
            after = after if at is None else at + len(value or b"")
        return {"clips": clips}

    return list(open_index(("row group", shard.number, column), (), [shard.path], build).summary["clips"])
