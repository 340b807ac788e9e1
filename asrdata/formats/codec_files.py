"""Stored codec codes."""

from __future__ import annotations

import os

from asrdata.engine.pipeline import Pipeline, from_shards
from asrdata.errors import ConfigError
from asrdata.formats.nemo.join import SkipMarked
from asrdata.formats.nemo.plain import ManifestBlocks
from asrdata.stages.codec.files import FileBlocks, ReadCodes
from asrdata.storage.locations import nominal_path
from asrdata.storage.patterns import Paths, expand_distinct
from asrdata.validation import check_number


def codec_files(paths: Paths, *, frame_rate: float | None = None) -> Pipeline:
    """`.npy` files of `(K, T)` codes, or JSON Lines manifests that name them, as YuE's and `export`'s do.

    `frame_rate` gives each sample its duration.
    """
    if frame_rate is not None:
        check_number("frame_rate", frame_rate, above=0)
    files = tuple(
        os.path.join(path, "manifest.jsonl") if os.path.isdir(path) else path for path in expand_distinct(paths)
    )
    if len(kinds := {nominal_path(path).lower().endswith(".npy") for path in files}) > 1:
        raise ConfigError("codec_files takes either .npy files or manifests; chain the two with +")
    blocks = FileBlocks(files) if True in kinds else ManifestBlocks(files)
    return from_shards(blocks, files).then(ReadCodes(frame_rate), SkipMarked())
