"""What the layouts of loose audio files share."""

from __future__ import annotations

import os
from collections.abc import Iterable

from asrdata.engine.pipeline import Pipeline, from_shards
from asrdata.errors import ConfigError, listing
from asrdata.formats.shared.listing import Listing
from asrdata.formats.shared.loose import ReadTable, TableBlocks
from asrdata.storage.patterns import Paths, expand_distinct


def loose(listings: Iterable[Listing], *listed_with: str | None, integers: tuple[str, ...] = ()) -> Pipeline:
    listings = tuple(listings)
    checksums = tuple(each.audio_checksum() for each in listings)
    files = [file for each in listings for file in each.files]
    without_files = (checksum for each, checksum in zip(listings, checksums, strict=True) if not each.files)
    return from_shards(TableBlocks(listings, checksums), files).then(
        ReadTable(integers, (*listed_with, *without_files))
    )


def local_paths(paths: Paths) -> list[str]:
    """For a layout that has to look into folders."""
    found = expand_distinct(paths)
    if missing := [path for path in found if not os.path.exists(path)]:
        raise ConfigError(f"no such local file or folder: {listing(missing)}")
    return found
