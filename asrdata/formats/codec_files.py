"""Codes in `.npy` files, listed by pattern or in a manifest. Planning reads only their headers."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from asrdata.codec.yue import STEM_KEYS
from asrdata.engine import Pipeline
from asrdata.errors import ConfigError, DataError, listing
from asrdata.formats.nemo.plain import ManifestBlock, manifest_blocks
from asrdata.formats.shared.rows import parse_row
from asrdata.model.component import FILES
from asrdata.model.registry import SOURCES
from asrdata.model.sample import LazySample, Origin, RowBlock, Sample, Shard, in_blocks
from asrdata.model.source import Fault, Layout, Row
from asrdata.model.timed import with_stored_segments
from asrdata.stages.select import SkipMarked, is_marked
from asrdata.storage.blob import Blob
from asrdata.storage.lines import read_rows
from asrdata.storage.locations import beside, is_local, nominal_path, relative_names
from asrdata.storage.npy import codes_shape, read_codes
from asrdata.storage.patterns import Paths, expand_distinct
from asrdata.storage.sources import as_blob, find_file
from asrdata.storage.table import malformed
from asrdata.validation import check_number

_PATH_KEYS = ("codes_filepath", "path", "codec", *STEM_KEYS)


@SOURCES.add_built_in
def codec_files(paths: Paths, *, frame_rate: float | None = None) -> Pipeline:
    """Read stored codec codes: `.npy` files of shape `(codebooks, frames)`, or manifests that name them.

    It reads what `export` writes in the format `npy`, and YuE's fine-tuning data. Planning reads only the headers of
    the files, and nothing is unpickled.

    A manifest is in JSON Lines. A row names its file under `codes_filepath`, `path` or, as YuE does, `codec`. It may
    have `id`, `text`, `lang`, `duration` and `_skipme`. Other keys go to `fields`. A relative path is looked for beside
    the manifest, then in the working directory, then in the folders above the manifest.

    Args:
        paths: A path, a pattern or a list of them: either `.npy` files or manifests. A folder stands for its
            `manifest.jsonl`.
        frame_rate: The number of frames in a second. It gives each sample its duration, so that the stages that go by
            seconds work too.

    Examples:
        ```python
        import numpy as np

        np.save("a.npy", np.zeros((8, 100), np.int16))
        (sample,) = ad.codec_files("*.npy", frame_rate=50)
        assert (sample.codes.shape, sample.duration) == ((8, 100), 2.0)
        ```
    """
    if frame_rate is not None:
        check_number("frame_rate", frame_rate, above=0)
    files = tuple(
        os.path.join(path, "manifest.jsonl") if os.path.isdir(path) else path for path in expand_distinct(paths)
    )
    if len(set(map(_is_npy, files))) > 1:
        raise ConfigError("codec_files takes either .npy files or manifests; chain the two with +")
    return Pipeline(CodeFiles(files, frame_rate)).then(SkipMarked())


def _is_npy(path: str) -> bool:
    return nominal_path(path).lower().endswith(".npy")


@dataclass(frozen=True)
class FileBlock(RowBlock):
    files: list[tuple[str, str]] = field(repr=False)
    """Each one's location and id."""


@dataclass(frozen=True)
class CodeFiles(Layout):
    shard_files: tuple[str, ...] = field(metadata=FILES)
    frame_rate: float | None = None

    stored_name = "ReadCodes"
    no_text_note = None

    def shards(self) -> Sequence[Shard]:
        if not _is_npy(self.shard_files[0]):
            return manifest_blocks(self.shard_files)
        files = list(zip(self.shard_files, relative_names(self.shard_files), strict=True))
        blocks = in_blocks(range(len(files)))
        return [FileBlock(files[rows[0]][0], rows, files[rows.start : rows.stop]) for rows in blocks]

    def read(self, shard: FileBlock | ManifestBlock) -> Iterator[Row]:
        for row in self._listed(shard) if isinstance(shard, FileBlock) else self._in_manifest(shard):
            try:
                yield self._with_codes(row) if isinstance(row, Sample) and not is_marked(row.fields) else row
            except DataError as error:
                yield Fault(error, row)

    def _listed(self, shard: FileBlock) -> Iterator[Sample]:
        for row, (path, name) in zip(shard.rows, shard.files, strict=True):
            yield Sample(name, origin=Origin(None, path, row=row), source=as_blob(path))

    def _in_manifest(self, shard: ManifestBlock) -> Iterator[Row]:
        for number, (line, _, content) in enumerate(read_rows(shard.path, shard.block), shard.rows.start):
            try:
                row = parse_row(content, (*_PATH_KEYS, "id", "text", "lang"))
                names = {key: row[key] for key in _PATH_KEYS if isinstance(row.get(key), str) and row[key]}
                if "codec" in names and not _is_npy(names["codec"]):
                    del names["codec"]  # the codec's name
                if row.get("offset"):
                    raise malformed("it has an offset, but codes are read whole")
                if not names:
                    raise malformed(
                        f"it names no .npy file under codes_filepath or codec; its keys are {listing(row) or 'none'}"
                    )
            except DataError as error:
                yield Fault(error, Origin(manifest=shard.path, line=line))
                continue
            key, name = next(iter(names.items()))
            origin = Origin(None, name, shard.path, line, number)
            # YuE's paths start at its project's folder, which is some way above the manifest.
            found = {each: find_file(beside(shard.path), path, origin) for each, path in names.items()}
            row = {k: v for k, v in row.items() if k != key} | {k: found[k] for k in STEM_KEYS if k in found}
            seconds = row.pop("duration", row.get("audio_length_in_sec"))
            prefix = shard.id_prefix if is_local(name) else ""
            yield Sample(
                prefix + str(row.pop("id", name)),
                text=row.pop("text") if isinstance(row.get("text"), str) else None,
                language=row.pop("lang", None),
                duration=float(seconds) if type(seconds) in (int, float) and seconds > 0 else None,
                fields=row,
                origin=origin,
                source=as_blob(found[key]),
            )

    def _with_codes(self, sample: Sample) -> Sample:
        assert sample.source is not None
        sample._shape = shape = codes_shape(sample.source)
        if self.frame_rate:
            sample.duration = shape[1] / self.frame_rate
        return LazySample.of(with_stored_segments(sample), functools.partial(_load, sample.source, shape))


def _load(source: Blob, shape: tuple[int, int]) -> dict[str, Any]:
    if (codes := read_codes(source)).shape != shape:
        raise DataError(f"its shape changed from {shape} to {codes.shape} during the epoch", reason="bad codes file")
    return {"codes": torch.from_numpy(codes)}
