"""Hugging Face's Parquet files. Their shards are row groups.

When a row group is first met, its audio is read once for the durations, which are stored. Where it is not compressed,
so is each clip's place in the file, and the clip is from then on a range of bytes, as a tar member is.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError, DataError, StorageError, listing
from asrdata.formats.shared.peek import files_named, one_split
from asrdata.formats.shared.rows import Described, describe_row, segment_of
from asrdata.model.compact import compact, compact_values
from asrdata.model.component import FILES
from asrdata.model.registry import SOURCES
from asrdata.model.sample import Origin, RowBlock, Sample
from asrdata.model.source import Fault, Layout, Row
from asrdata.stages.duration import measure_once, probe
from asrdata.storage.blob import Attachment, Blob, BytesBlob, Slice
from asrdata.storage.endings import AUDIO_NAME
from asrdata.storage.folders import Root, short_names, walk
from asrdata.storage.index import Index, Store, open_index
from asrdata.storage.locations import beside, is_local, is_pipe
from asrdata.storage.parquet import Cell, GroupAudio, audio_columns, find_value, open_parquet, plain_start
from asrdata.storage.patterns import Paths, expand_distinct
from asrdata.storage.sources import as_blob
from asrdata.storage.tasks import concurrently
from asrdata.storage.watched import local_file
from asrdata.validation import Text

_NAME = re.compile(r"^(?!metadata\.).*\.parquet$")
_DECODED_ROWS = 100
"""How many rows are decoded before their large fields are compacted."""

_Clip = tuple[int | None, int, float | None, int | None]
"""Its place in the file, its size, its duration and its sample rate."""
_Audio = tuple[Blob, float | None, int | None]
_Row = tuple[str | None, Described | DataError]
"""The path of its audio, and its other columns or their fault."""


@SOURCES.add_built_in
def hf_parquet(paths: Paths, *, audio_column: str | None = None, text_column: str | None = None) -> Pipeline:
    """Read Hugging Face's Parquet files with audio. It needs the `parquet` extra.

    A sample's id is `<file>/<row>`, with rows counted from 0. A cell with no bytes is read from its `path`. Further
    audio columns are not read, and columns of decoded arrays are refused. The column's `sampling_rate` is not applied:
    give `Decode` a rate. A folder whose numbering shows that files are missing is read, with a warning.

    How the audio is read depends on the first file:

    - In a local file with uncompressed audio, as `datasets` 5.2 writes it, each clip is read on its own, as from a tar.
    - Compressed audio and remote files can only be read by the row group, so they are streams. Each worker gets a lane,
      reads each of its row groups once, and holds it within the option `buffer_bytes`.

    Each row group is indexed when it is first read, which reads its audio once. After that, planning reads no audio.
    `corpus` lists the usual columns and the other rules that the layouts share.

    Args:
        paths: Parquet files, or a folder with one split, as a path, a URL, a pattern or a list of them.
        audio_column: The column of audio. If None, it is the one that `datasets` marked as `Audio`.
        text_column: The column of transcripts. If None, it is the usual one.

    Examples:
        ```py
        ad.hf_parquet("data/train-*.parquet", text_column="raw_transcription")
        ```
    """
    files = tuple(file for path in expand_distinct(paths) for file in (_split(path) if os.path.isdir(path) else [path]))
    if any(map(is_pipe, files)):
        raise ConfigError("Parquet cannot be read from a command's output: give a path or a URL")
    source = ParquetFiles(files, audio_column, text_column)
    source.is_stream  # noqa: B018  # a wrong column fails here
    return Pipeline(source)


def _split(folder: str) -> list[str]:
    names = [name for name in walk(folder) if name.endswith(".parquet")]
    if not names:
        raise ConfigError(f"there is no .parquet file in or below {folder}")
    return one_split(folder, names)


def recognise(path: Path) -> Pipeline | None:
    files = files_named(path, _NAME) or files_named(path / "data", _NAME)
    return hf_parquet(path) if files and not _names_loose_audio(files[0]) else None


def _names_loose_audio(path: Path) -> bool:
    with open_parquet(str(path)) as file:
        rows = [] if audio_columns(file) else [batch.to_pylist()[0] for batch in islice(file.iter_batches(1), 1)]
    return any(isinstance(value, str) and AUDIO_NAME.search(value) for row in rows for value in row.values())


@dataclass(frozen=True)
class RowGroup(RowBlock):
    number: int
    first: int
    """The number of its first row in its file."""
    name: str
    sizes: list[int] = field(repr=False)
    """The rows in each group of its file."""


def _group_sizes(path: str) -> list[int]:
    with open_parquet(path) as file:
        return [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]


@dataclass(frozen=True)
class ParquetFiles(Layout):
    shard_files: tuple[str, ...] = field(metadata=FILES)
    audio_column: Text | None = None
    text_column: Text | None = None

    stored_name = "ReadParquet"
    indexes_shards = True
    revision = 1

    @functools.cached_property
    def is_stream(self) -> bool:
        """True if clips cannot be read as byte ranges of their file. Only the first row group is looked at."""
        first = next((file for file in self.shard_files if not is_local(file) or os.path.isfile(file)), None)
        if first is None or not is_local(first):
            return first is not None
        try:
            with open_parquet(first) as file:
                return file.num_row_groups > 0 and plain_start(file, 0, self._column(first, file)) is None
        except DataError as error:
            if error.reason != "damaged Parquet":
                raise
            return False  # reading reports it, where a check can go on

    def shards(self) -> list[RowGroup]:
        names, shards, total = short_names(self.shard_files), [], 0
        for path, sizes in self._sizes().items():
            start = total
            for number, size in enumerate(sizes):
                if size:
                    shards.append(RowGroup(path, range(total, total + size), number, total - start, names[path], sizes))
                total += size
        return shards

    def read(self, shard: RowGroup) -> Iterator[Row]:
        try:
            column, starts, rows = self._metadata(shard)
            audio = GroupAudio(shard.path, shard.number, column)
            clips = _clips(shard, column, audio, starts.pop(column))
            others = {name: _cells(shard, name, start) for name, start in starts.items()}
            files = _loose_files(shard, column, {n: name for n, (name, _) in enumerate(rows) if name and not clips[n]})
        except DataError as error:
            if error.reason == "missing file":  # a file that is gone is never skipped
                raise StorageError(str(error), reason=error.reason) from error
            yield Fault(error, f"row group {shard.number}", rows=len(shard.rows))
            return
        for number, ((name, row), clip) in enumerate(zip(rows, clips, strict=True)):
            origin = Origin(None, name, shard.path, shard.first + number + 1, shard.rows[number])
            if isinstance(row, DataError):
                yield Fault(row, origin)
                continue
            text, language, fields = row
            for other, cells in others.items():
                fields[other] = cells[number] or (fields.get(other) or {}).get("path")
            try:
                source, duration, rate = _embedded(shard, audio, number, clip) if clip else _loose(files.get(number))
                offset, duration = segment_of(fields, duration, rate)
            except DataError as error:
                yield Fault(error, origin)
                continue
            sample_id = f"{shard.name}/{shard.first + number}"
            yield compact(Sample(sample_id, text, language, offset, duration, rate, fields, origin, source))

    def _sizes(self) -> dict[str, list[int]]:
        """For each file, the rows in each of its groups. Remote footers are read once, into an index."""
        files = self.survey.existing("Parquet file", self.shard_files)
        if self.survey.checking or all(map(is_local, files)):
            return {path: self._readable_groups(path) for path in files}
        return dict(zip(files, self._footers.summary["sizes"], strict=True))

    @functools.cached_property
    def _footers(self) -> Index:
        def build(store: Store, work: Path) -> dict[str, Any]:
            return {"sizes": list(concurrently(_group_sizes, self.shard_files))}

        return open_index("row groups", (), self.shard_files, build)

    def _readable_groups(self, path: str) -> list[int]:
        try:
            return _group_sizes(path)
        except DataError as error:
            if not self.survey.checking:
                raise
            self.survey.found(error.reason or "read error", str(error), Origin(manifest=path))
            return []

    def _metadata(self, shard: RowGroup) -> tuple[str, dict[str, int | None], list[_Row]]:
        """The audio column; where it and any attached ones start in the file, if they are plain; and the rows."""
        with open_parquet(shard.path) as file:
            groups = file.num_row_groups
            if groups != len(shard.sizes) or file.metadata.row_group(shard.number).num_rows != len(shard.rows):
                self._footers.path.unlink(missing_ok=True)
                raise StorageError(f"{shard.path} has changed since its footer was indexed: start again")
            column, heavy = self._column(shard.path, file), audio_columns(file)
            light = [name for name in file.schema_arrow.names if name not in heavy]
            wanted = [name for name in heavy if name == column or name in self.survey.attached]
            table = file.read_row_group(shard.number, [*light, *(f"{name}.path" for name in wanted)], use_threads=False)
            rows = [self._row(row, column) for some in table.to_batches(_DECODED_ROWS) for row in some.to_pylist()]
            starts = {name: plain_start(file, shard.number, name) if is_local(shard.path) else None for name in wanted}
            return column, starts, rows

    def _row(self, row: dict[str, Any], column: str) -> _Row:
        name = (row.pop(column) or {}).get("path")
        try:
            text, language, fields = describe_row(row, self.text_column)
        except DataError as error:
            return name, error
        return name, Described(text, language, compact_values(fields))

    def _column(self, path: str, file: Any) -> str:
        if not (found := audio_columns(file)):
            names = listing(file.schema_arrow.names)
            raise ConfigError(f"{path} has no audio column of bytes and path among {names}; arrays are not supported")
        if self.audio_column not in found and (self.audio_column or len(found) > 1):
            raise ConfigError(f"{path} has audio in {listing(found)}: choose one with audio_column=")
        return self.audio_column or found[0]


def _embedded(shard: RowGroup, audio: GroupAudio, number: int, clip: _Clip) -> _Audio:
    at, size, duration, rate = clip
    return Cell(audio, number, size) if at is None else Slice(local_file(shard.path), at, size), duration, rate


def _cells(shard: RowGroup, column: str, start: int | None) -> list[Attachment | None]:
    """The cells of a further audio column, unread."""
    audio = GroupAudio(shard.path, shard.number, column)
    clips = enumerate(_clips(shard, column, audio, start))
    return [Attachment(_embedded(shard, audio, number, clip)[0]) if clip else None for number, clip in clips]


def _loose(file: _Audio | None) -> _Audio:
    if file is None:
        raise DataError("its audio has neither bytes nor a path", reason="text without audio")
    return file


def _loose_files(shard: RowGroup, column: str, names: dict[int, str]) -> dict[int, _Audio]:
    """The audio of the rows that have only a path."""
    if not names:
        return {}
    root = Root(beside(shard.path), search=True)
    locations = [root.locate(name, f"{shard.path} line {shard.first + n + 1}") for n, name in names.items()]
    headers = measure_once(("paths in a row group", shard.number, column), [shard.path], locations)
    return {n: (as_blob(location), *header) for n, location, header in zip(names, locations, headers, strict=True)}


def _clips(shard: RowGroup, column: str, audio: GroupAudio, start: int | None) -> list[_Clip | None]:
    def build(store: Store, work: Path) -> dict[str, Any]:
        if start is None:  # held, since this process is likely to want the audio next
            return {"clips": [blob and (None, blob.size, *probe(blob)) for blob in audio.held]}
        clips, after = list[_Clip | None](), start
        with closing(audio.values()) as values:
            for value in values:
                at = None if value is None else find_value(local_file(shard.path), value, after)
                clips.append(None if value is None else (at, len(value), *probe(BytesBlob(value))))
                after = after if at is None else at + len(value or b"")
        return {"clips": clips}

    return list(open_index(("row group", shard.number, column), (), [shard.path], build).summary["clips"])
