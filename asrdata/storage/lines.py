"""Text files, plain or compressed, read line by line: whole, or in blocks that an earlier pass has found.

Lines end at `\\n` alone, since transcripts may hold other characters that `str.splitlines` breaks at.
"""

from __future__ import annotations

import codecs
import itertools
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from asrdata.errors import DataError
from asrdata.storage.blob import Blob, Slice
from asrdata.storage.cache import CachedFile
from asrdata.storage.files import per_file
from asrdata.storage.index import Index, Store, open_index
from asrdata.storage.locations import is_local
from asrdata.storage.settings import settings
from asrdata.storage.stream import MAGIC_BYTES, Chunks, as_file, blob_chunks, content_chunks, is_compressed
from asrdata.storage.watched import local_file

MAX_LINE_BYTES = 16 << 20
_PAGE_BYTES = 128 << 10


class LineTooLong(DataError):
    """A line is longer than `MAX_LINE_BYTES`."""


class Block(NamedTuple):
    """Consecutive lines of a file. A row is a line that is not blank."""

    start: int
    end: int
    line: int
    """The number of the first line, from 1."""
    row: int
    """The number of the first row, from 0."""


Line = tuple[int, int, bytes]
"""A line's number, its byte offset, and its content without the `\\n`."""


def read_lines(path: str, block: Block | None = None, *, again: bool = False) -> Iterator[Line]:
    """`again` says that blocks of the file will be read later, so a stream is kept and not fetched twice."""
    for number, offset, lines in _runs(path, block, again):
        offsets = itertools.accumulate((len(line) + 1 for line in lines), initial=offset)
        yield from zip(itertools.count(number), offsets, lines)


def read_rows(path: str, block: Block | None = None, *, again: bool = False) -> Iterator[Line]:
    """The lines that are not blank."""
    return (line for line in read_lines(path, block, again=again) if line[2] and not line[2].isspace())


def row_runs(path: str, block: Block | None = None) -> Iterator[tuple[int, list[int], list[bytes]]]:
    """As `read_rows`, but many at a time, which is faster: the first row's number, the line numbers, the contents."""
    row = block.row if block else 0
    for number, _, lines in _runs(path, block, again=False):
        filled = list(map(bytes.strip, lines))
        contents = list(itertools.compress(lines, filled))
        yield row, list(itertools.compress(itertools.count(number), filled)), contents
        row += len(contents)


def text_chunks(location: str) -> Chunks:
    """A file's unpacked content, through the shard cache if it is remote and there is one.

    A file with an over-long line is streamed, not cached. Its reader then refuses it or, as for a JSON array, does not.
    """
    if settings().cache_dir and not is_local(location):
        return _cached_chunks(CachedFile(location, check=with_line_limit), location)
    return content_chunks(location)


def _cached_chunks(file: CachedFile, location: str) -> Chunks:
    try:
        yield from blob_chunks(file)
    except LineTooLong:  # before the first chunk, since the file is stored first
        yield from content_chunks(location)


def line_too_long(location: str, number: int) -> DataError:
    return LineTooLong(f"{location} line {number}: longer than the limit of {MAX_LINE_BYTES >> 20} MiB")


def with_line_limit(location: str, chunks: Chunks) -> Chunks:
    """The same chunks, up to a line that is too long. They are checked before they take up room on a disk."""
    number, length = 1, 0
    with closing(chunks):
        for chunk in chunks:
            first_end = chunk.find(b"\n")
            if (length := length + (len(chunk) if first_end < 0 else first_end)) > MAX_LINE_BYTES:
                raise line_too_long(location, number)
            if first_end >= 0:
                number, length = number + chunk.count(b"\n"), len(chunk) - chunk.rfind(b"\n") - 1
            yield chunk


def _runs(path: str, block: Block | None, again: bool) -> Iterator[tuple[int, int, list[bytes]]]:
    """Runs of lines, with the number and the offset of the first."""
    if block:
        chunks = blob_chunks(Slice(_seekable(path), block.start, block.end - block.start))
    else:
        chunks = blob_chunks(_seekable(path)) if again else text_chunks(path)
    number, offset, rest = block.line if block else 1, block.start if block else 0, b""
    with closing(chunks):
        for chunk in chunks:
            if offset == 0 and not rest and chunk.startswith(codecs.BOM_UTF8):
                chunk, offset = chunk[len(codecs.BOM_UTF8) :], len(codecs.BOM_UTF8)
            lines = (text := rest + chunk).split(b"\n")
            if len(lines[0]) > MAX_LINE_BYTES:
                raise line_too_long(path, number)
            rest = lines.pop()
            yield number, offset, lines
            number, offset = number + len(lines), offset + len(text) - len(rest)
    if rest:
        yield number, offset, [rest]


@per_file
def _seekable(location: str) -> Blob:
    """The file's text. What cannot seek is unpacked once, into an index."""
    if is_local(location) and not is_compressed(local_file(location).read(0, MAGIC_BYTES)):
        return local_file(location)

    def build(store: Store, work: Path) -> dict[str, Any]:
        size = 0
        with closing(with_line_limit(location, text_chunks(location))) as chunks, as_file(chunks) as file:
            while page := file.read(_PAGE_BYTES):
                store(page)
                size += len(page)
        return {"bytes": size}

    return _Pages(open_index("text", [location], (), build))


@dataclass
class _Pages(Blob):
    index: Index

    @property
    def size(self) -> int:
        return int(self.index.summary["bytes"])

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        end = self.size if size is None else min(start + size, self.size)
        pages = self.index.blocks(range(start // _PAGE_BYTES, -(-end // _PAGE_BYTES)))
        return b"".join(pages)[start % _PAGE_BYTES :][: max(end - start, 0)]
