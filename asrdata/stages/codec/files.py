"""Reading codes from `.npy` files, listed by pattern or in a manifest. Planning reads only their headers."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from asrdata.errors import DataError, listing
from asrdata.formats.nemo.plain import ManifestBlock
from asrdata.formats.nemo.rows import is_marked, parse_row
from asrdata.model.context import current
from asrdata.model.sample import LazySample, Origin, RowBlock, Sample, Shard, in_blocks
from asrdata.model.stage import BlockReader
from asrdata.storage.blob import Blob
from asrdata.storage.lines import read_rows
from asrdata.storage.locations import beside, is_local, nominal_path, relative_folders
from asrdata.storage.npy import codes_shape, read_codes
from asrdata.storage.sources import as_blob, find_file
from asrdata.storage.table import malformed

STEM_KEYS = ("vocals_codec", "instrumental_codec")
_PATH_KEYS = ("codes_filepath", "path", "codec", *STEM_KEYS)


@dataclass(frozen=True)
class FileBlock(RowBlock):
    files: list[tuple[str, str]] = field(repr=False)
    """Each one's location and id."""


@dataclass(frozen=True)
class FileBlocks:
    paths: tuple[str, ...]

    def __call__(self) -> list[Shard]:
        files = [
            (path, folder + nominal_path(path).rpartition("/")[2])
            for path, folder in relative_folders(self.paths).items()
        ]
        return [
            FileBlock(files[rows[0]][0], rows, files[rows.start : rows.stop]) for rows in in_blocks(range(len(files)))
        ]


@dataclass(frozen=True)
class ReadCodes(BlockReader):
    frame_rate: float | None = None

    def __call__(self, items: Iterable[FileBlock | ManifestBlock]) -> Iterator[Sample]:
        for shard in items:
            for sample in self._listed(shard) if isinstance(shard, FileBlock) else self._in_manifest(shard):
                try:
                    yield sample if is_marked(sample.fields) else self._with_codes(sample)
                except DataError as error:
                    current().fail(error, sample)

    def _listed(self, shard: FileBlock) -> Iterator[Sample]:
        for row, (path, name) in zip(shard.rows, shard.files, strict=True):
            yield Sample(name, origin=Origin(None, path, row=row), source=as_blob(path))

    def _in_manifest(self, shard: ManifestBlock) -> Iterator[Sample]:
        for number, (line, _, content) in enumerate(read_rows(shard.path, shard.block), shard.rows.start):
            try:
                row = parse_row(content, (*_PATH_KEYS, "id", "text", "lang"))
                names = {key: row[key] for key in _PATH_KEYS if isinstance(row.get(key), str) and row[key]}
                if "codec" in names and not nominal_path(names["codec"]).lower().endswith(".npy"):
                    del names["codec"]  # the codec's name
                if row.get("offset"):
                    raise malformed("it has an offset, but codes are read whole")
                if not names:
                    raise malformed(
                        f"it names no .npy file under codes_filepath or codec; its keys are {listing(row) or 'none'}"
                    )
            except DataError as error:
                current().fail(error, Origin(manifest=shard.path, line=line))
                continue
            key, name = next(iter(names.items()))
            origin = Origin(None, name, shard.path, line, number)
            # YuE's paths start at its project's folder, which is some way above the manifest.
            found = {each: find_file(beside(shard.path), path, origin) for each, path in names.items()}
            row = {k: v for k, v in row.items() if k != key} | {k: found[k] for k in STEM_KEYS if k in found}
            seconds = row.pop("duration", row.get("audio_length_in_sec"))
            yield Sample(
                shard.id_prefix * is_local(name) + str(row.pop("id", name)),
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
        return LazySample.of(sample, functools.partial(_load, sample.source, shape))


def _load(source: Blob, shape: tuple[int, int]) -> dict[str, Any]:
    if (codes := read_codes(source)).shape != shape:
        raise DataError(f"its shape changed from {shape} to {codes.shape} during the epoch", reason="bad codes file")
    return {"codes": torch.from_numpy(codes)}
