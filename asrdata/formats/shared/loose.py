"""Layouts whose rows name loose audio files. Their shards are blocks of a stored index, which has the durations."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
from cytoolz import partition_all

from asrdata.errors import DataError
from asrdata.formats.shared.listing import BadRow, FolderListing, Listing, Lookup, Note, Utterance
from asrdata.model.context import current
from asrdata.model.sample import BLOCK_ROWS, Origin, RowBlock, Sample, Shard, in_blocks
from asrdata.model.stage import BlockReader
from asrdata.progress import tracked
from asrdata.stages.duration import probe
from asrdata.storage.files import require_files
from asrdata.storage.folders import local_size
from asrdata.storage.index import Index, Store, open_index, scratch_database
from asrdata.storage.locations import is_local, is_pipe, relative_folders
from asrdata.storage.sources import as_blob


@dataclass(frozen=True)
class TableBlock(RowBlock):
    listing: Listing = field(repr=False)
    index: Index = field(repr=False)
    number: int
    id_prefix: str

    def _version(self) -> object:
        return self.index.path.name, self.index.signature


@dataclass(frozen=True)
class TableBlocks:
    listings: tuple[Listing, ...]
    audio_checksums: tuple[int, ...]

    def __call__(self) -> list[Shard]:
        require_files("table", (file for listing in self.listings for file in listing.files))
        places = [each.folder + "_" if isinstance(each, FolderListing) else each.path for each in self.listings]
        prefixes, shards, first = relative_folders(places), list[Shard](), 0
        for listing, place, checksum in zip(self.listings, places, self.audio_checksums, strict=True):
            index = _index(listing, checksum)
            if not index.summary["rows"] and index.summary["notes"]:  # no block is there to tell them
                raise DataError(f"{listing.path} has no rows, but {_told(index, index.summary['notes'][0])}")
            rows = range(first, first := first + index.summary["rows"])
            for number, block in enumerate(in_blocks(rows)):
                shards.append(TableBlock(listing.path, block, listing, index, number, prefixes[place]))
        return shards


@dataclass(frozen=True)
class ReadTable(BlockReader):
    integers: tuple[str, ...] = ()
    """Fields that hold whole numbers."""
    listed_with: tuple[object, ...] = ("utf-8",)
    """The encoding and other arguments of the listings, since a fingerprint sees only files and stages."""

    def __call__(self, items: Iterable[TableBlock]) -> Iterator[Sample]:
        for shard in items:
            files, root = shard.listing.files, shard.listing.root()
            _account(shard, files)
            for number, (stored, *size) in zip(shard.rows, shard.index.block(shard.number), strict=True):
                if not size:
                    _fail(BadRow(*stored), files)
                    continue
                line, sample_id, name, text, fields, language, offset, duration, rate, file = stored
                origin = Origin(None, name, files[file] if files else None, line, number)
                source = as_blob(location := root.locate(name, origin))
                if size[0] is not None and size[0] != local_size(
                    location
                ):  # the audio has changed since it was indexed
                    duration, rate = _measure(location, offset)
                for key in self.integers:
                    if fields.get(key, "").strip().isdecimal():
                        fields[key] = int(fields[key])
                if shard.id_prefix and sample_id[0] != "/" and is_local(sample_id):
                    sample_id = shard.id_prefix + sample_id
                yield Sample(sample_id, text, language, offset, duration, rate, fields, origin, source)


def _account(shard: TableBlock, files: tuple[str, ...]) -> None:
    """A bad row is raised at once, wherever it is, and not hours into the epoch. The first block tells the notes."""
    context, summary = current(), shard.index.summary
    if summary["first bad row"] and not context.skip_errors:
        _fail(BadRow(*summary["first bad row"]), files)
    for reason in summary["notes"] if shard.number == 0 else ():
        context.report.notes[reason] += summary["losses"][reason][0]
        context.warnings.append(f"{shard.path}: {_told(shard.index, reason)}")


def _told(index: Index, reason: str) -> str:
    count, (example,) = index.summary["losses"][reason]
    return f"{count:,} x {reason}, such as {example}"


def _fail(row: BadRow, files: tuple[str, ...]) -> None:
    place = Origin(manifest=files[row.file], line=row.line) if files else None
    current().fail(DataError(row.cause, reason=row.reason), place)


def _index(listing: Listing, audio_checksum: int) -> Index:
    def build(store: Store, work: Path) -> dict[str, Any]:
        with scratch_database(work) as database:
            indexer = _Indexer(listing, database)
            for block in partition_all(BLOCK_ROWS, tracked(indexer.rows(), "indexing rows")):
                store(block)
            return indexer.summary

    settings = replace(listing, path=os.path.abspath(listing.path) if is_local(listing.path) else listing.path)
    return open_index(("loose files", settings, audio_checksum), listing.files, (), build)


class _Indexer:
    """A stored row is a `BadRow` alone, or an `Utterance` and, if its header was read, the size of its file."""

    def __init__(self, listing: Listing, database: sqlite3.Connection) -> None:
        self._listing, self._database, self._root = listing, database, listing.root()
        self._ids, self._named = Lookup(database), Lookup(database)
        self._wants_names = listing.audio_folder is not None
        self.summary: dict[str, Any] = dict.fromkeys(("rows", "samples", "seconds", "first bad row"), 0)
        self.summary |= {"losses": {}, "notes": []}

    def rows(self) -> Iterator[object]:
        for row in self._listing.rows(self._database):
            if isinstance(row, Note):
                self._note(*row)
                continue
            self.summary["rows"] += 1
            yield self._bad(row) if isinstance(row, BadRow) else self._good(row)
        folder = self._listing.audio_folder or ""
        for name in self._listing.audio_files():
            if not self._named.get(os.path.abspath(os.path.join(folder, name))):
                self._note("audio without a row", repr(name))

    def _good(self, row: Utterance) -> object:
        try:
            msgspec.msgpack.encode(row)
        except (UnicodeError, OverflowError, TypeError, RecursionError) as error:
            return self._bad(
                BadRow(row.line, f"{row.id!r} holds a value that cannot be stored: {error}", file=row.file)
            )
        size = None
        if not is_pipe(row.name):  # not run until it is known to be allowed
            location = self._root.locate(row.name, None)
            if self._wants_names:
                self._named.add(os.path.abspath(location))
            if row.duration is None:
                size, (duration, rate) = local_size(location), _measure(location, row.offset)
                row = row._replace(duration=duration, sample_rate=rate)
        if (count := self._ids.count(row.id)) > 1:
            row = row._replace(id=f"{row.id}#{count}")
        self.summary["samples"] += 1
        self.summary["seconds"] += row.duration or 0
        return row, size

    def _bad(self, row: BadRow) -> object:
        self.summary["first bad row"] = self.summary["first bad row"] or row
        self._count(row.reason, f"line {row.line}: {row.cause}" if row.line else row.cause)
        return (row,)

    def _note(self, reason: str, place: str) -> None:
        if reason not in self.summary["notes"]:
            self.summary["notes"].append(reason)
        self._count(reason, place)

    def _count(self, reason: str, example: str) -> None:
        self.summary["losses"].setdefault(reason, [0, [example]])[0] += 1


def _measure(location: str, offset: float | None) -> tuple[float | None, int | None]:
    seconds, rate = probe(as_blob(location))
    return seconds - (offset or 0) if seconds and seconds > (offset or 0) else None, rate
