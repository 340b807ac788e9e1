"""Layouts whose rows name loose audio files. Their shards are blocks of a stored index, which has the durations."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from cytoolz import partition_all

from asrdata.engine import Pipeline
from asrdata.errors import DataError
from asrdata.formats.shared.listing import FolderListing, Listing, Lookup, Utterance
from asrdata.formats.shared.long_rows import Apart, stored_form, with_stored_parts
from asrdata.formats.shared.rows import prefixed
from asrdata.formats.shared.table import BadRow
from asrdata.model.compact import compact
from asrdata.model.component import FILES, StoredRepr
from asrdata.model.ids import numbered
from asrdata.model.sample import Origin, RowBlock, Sample, in_blocks
from asrdata.model.source import Counted, EarlyFault, Fault, Layout, Note, Row
from asrdata.progress import tracked
from asrdata.stages.duration import measure
from asrdata.storage.files import require_files
from asrdata.storage.folders import local_size
from asrdata.storage.index import Index, Store, named, open_index, scratch_database
from asrdata.storage.line_index import BLOCK_ROWS
from asrdata.storage.locations import is_local, is_pipe, relative_folders
from asrdata.storage.sources import as_blob
from asrdata.storage.tasks import concurrently

_VERSION = 3
"""Of the index. It rises when a correction changes the rows that a listing gives, so that they are read again."""

_Headers = dict[tuple[str, float | None], tuple[float | None, int | None]]
"""The duration and the sample rate, by location and offset."""


def loose(listings: Iterable[Listing], *listed_with: object, integers: tuple[str, ...] = ()) -> Pipeline:
    """The pipeline of some listings. `listed_with` are the arguments that they were made with."""
    listings = tuple(listings)
    return Pipeline(LooseFiles(listings, tuple(each.audio_checksum() for each in listings), integers, listed_with))


@dataclass(frozen=True)
class TableBlock(RowBlock):
    listing: Listing = field(repr=False)
    index: Index = field(repr=False)
    number: int
    id_prefix: str


@dataclass(frozen=True)
class LooseFiles(Layout):
    listings: tuple[Listing, ...] = field(metadata=FILES)
    audio_checksums: tuple[int, ...] = field(metadata=FILES)
    integers: tuple[str, ...] = ()
    """Fields that hold whole numbers."""
    listed_with: tuple[object, ...] = ("utf-8",)
    """The encoding and other arguments of the listings, for a saved state."""

    stored_name = "ReadTable"
    revision = 1

    def shards(self) -> list[TableBlock]:
        require_files("table", self.shard_files)
        places = [each.folder + "_" if isinstance(each, FolderListing) else each.path for each in self.listings]
        prefixes, shards, first = relative_folders(places), list[TableBlock](), 0
        for listing, folder, checksum in zip(self.listings, places, self.audio_checksums, strict=True):
            index = _index(listing, checksum)
            if not index.summary["rows"] and index.summary["notes"]:  # notes are reported with the first block
                raise DataError(f"{listing.path} has no rows, but {_describe_note(index, index.summary['notes'][0])}")
            rows = range(first, first + index.summary["rows"])
            first = rows.stop
            for number, block in enumerate(in_blocks(rows)):
                shards.append(TableBlock(listing.path, block, listing, index, number, prefixes[folder]))
        return shards

    def read(self, shard: TableBlock) -> Iterator[Row]:
        files, root, summary = shard.listing.files, shard.listing.root(), shard.index.summary
        if summary["first bad row"]:
            yield EarlyFault(*_fault(BadRow(*summary["first bad row"]), files))
        for reason in summary["notes"] if shard.number == 0 else ():
            yield Counted(reason, summary["losses"][reason][0], f"{shard.path}: {_describe_note(shard.index, reason)}")
        for number, (stored, *more) in zip(shard.rows, shard.index.block(named("rows", shard.number)), strict=True):
            if not more:
                yield Fault(*_fault(BadRow(*stored), files))
                continue
            line, sample_id, name, text, fields, language, offset, duration, rate, file, detail, segments = stored
            size, apart = more
            origin, source = Origin(None, name or None, files[file] if files else None, line, number), None
            if name:
                source = as_blob(location := root.locate(name, origin))
                if size is not None and size != local_size(location):  # the audio has changed
                    duration, rate = measure(location, offset)
            for key in self.integers:
                if fields.get(key, "").strip().isdecimal():
                    fields[key] = int(fields[key])
            sample_id = prefixed(shard.id_prefix, sample_id)
            sample = Sample(sample_id, text, language, offset, duration, rate, fields, origin, source)
            if detail:
                sample = shard.listing.complete(sample, detail) if name else shard.listing.combine(sample, detail, root)
            yield with_stored_parts(sample, shard.index, segments, apart) if segments or apart else compact(sample)

    @property
    def shard_files(self) -> tuple[str, ...]:
        return tuple(file for listing in self.listings for file in listing.files)

    @property
    def described_as(self) -> LooseFiles:
        """A folder that has no table is known by the names of its audio files."""
        bare = (checksum for each, checksum in zip(self.listings, self.audio_checksums, strict=True) if not each.files)
        return replace(self, listed_with=(*self.listed_with, *bare))

    def as_first_released(self) -> LooseFiles:
        return replace(self, audio_checksums=tuple(each.audio_checksum(with_rare=False) for each in self.listings))

    def row_indexes(self) -> list[Index]:
        return list({shard.index.path: shard.index for shard in cast("list[TableBlock]", self.listed)}.values())

    def versions(self) -> list[object]:
        return [(index.path.name, index.signature) for index in self.row_indexes()]


def _describe_note(index: Index, reason: str) -> str:
    count, (example,) = index.summary["losses"][reason]
    return f"{count:,} x {reason}, such as {example}"


def _fault(row: BadRow, files: tuple[str, ...]) -> tuple[DataError, Origin | None]:
    return DataError(row.cause, reason=row.reason), Origin(manifest=files[row.file], line=row.line) if files else None


def _index(listing: Listing, audio_checksum: int) -> Index:
    def build(store: Store, work: Path) -> dict[str, Any]:
        with scratch_database(work) as database:
            indexer = _Indexer(listing, database, store)
            for number, block in enumerate(partition_all(BLOCK_ROWS, tracked(indexer.rows(), "indexing rows"))):
                store(block, named("rows", number))  # the plain numbers are for what is stored apart
            return indexer.summary

    settings = replace(listing, path=os.path.abspath(listing.path) if is_local(listing.path) else listing.path)
    key = "loose files", _VERSION, StoredRepr(settings), audio_checksum
    return open_index(key, listing.files, listing.archives(), build)


class _Indexer:
    """Makes the rows of an index: `(BadRow,)`, or `(Utterance, size, Apart)`. A file that was not read has no size."""

    def __init__(self, listing: Listing, database: sqlite3.Connection, store: Store) -> None:
        self._listing, self._database, self._root, self._store = listing, database, listing.root(), store
        self._ids, self._named = Lookup(database), Lookup(database)
        self.summary: dict[str, Any] = dict.fromkeys(("rows", "samples", "seconds", "first bad row"), 0)
        self.summary |= {"losses": {}, "notes": []}

    def rows(self) -> Iterator[object]:
        for rows in partition_all(BLOCK_ROWS, map(self._stored, self._listing.rows(self._database))):
            headers = self._remote_headers(row for row, _ in rows)
            for row, apart in rows:
                if isinstance(row, Note):
                    self._note(row.kind, str(row.where))
                    continue
                self.summary["rows"] += 1
                yield self._bad(row) if isinstance(row, BadRow) else (*self._good(row, headers), apart)
        folder = self._listing.folder
        for name in self._listing.audio_files():
            if self._named.get(os.path.abspath(os.path.join(folder, name))) is None:
                self._note("audio without a row", repr(name))

    def _stored(self, row: Utterance | BadRow | Note) -> tuple[Utterance | BadRow | Note, Apart | None]:
        if not isinstance(row, Utterance):
            return row, None
        try:
            return stored_form(row, self._store)
        except (UnicodeError, OverflowError, TypeError, RecursionError) as error:
            return BadRow(row.line, f"{row.id!r} holds a value that cannot be stored: {error}", file=row.file), None

    def _remote_headers(self, rows: Iterable[object]) -> _Headers:
        """Measure the remote files of the rows that have no duration, many at a time."""
        unmeasured = (row for row in rows if isinstance(row, Utterance) and row.duration is None)
        spans = {(self._root.locate(row.name, None), row.offset) for row in unmeasured if not is_pipe(row.name)}
        remote = [each for each in spans if not is_local(each[0])]
        return dict(zip(remote, concurrently(lambda each: measure(*each), remote), strict=True))

    def _good(self, row: Utterance, headers: _Headers) -> tuple[Utterance, int | None]:
        size = None
        if row.name and not is_pipe(row.name):  # not run until it is known to be allowed
            location = self._root.locate(row.name, None)
            if self._listing.covers_folder:
                self._named.add(os.path.abspath(location))
            if row.duration is None:
                size = local_size(location)
                duration, rate = headers.get((location, row.offset)) or measure(location, row.offset)
                row = row._replace(duration=duration, sample_rate=rate)
        if (count := self._ids.count(row.id)) > 1:
            row = row._replace(id=numbered(row.id, count))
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
