"""Text files, plain or compressed, read line by line: whole, or in blocks that an earlier pass has found.

Lines end at `\\n` alone, since transcripts may hold other characters that `str.splitlines` breaks at.
"""

from __future__ import annotations

import codecs
from array import array
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from asrdata.errors import DataError
from asrdata.storage.blob import Blob, BytesBlob, FileBlob, Slice
from asrdata.storage.cache import CachedFile
from asrdata.storage.files import per_file
from asrdata.storage.locations import is_local
from asrdata.storage.scratch import scratch
from asrdata.storage.settings import settings
from asrdata.storage.stream import CHUNK_BYTES, MAGIC_BYTES, Chunks, blob_chunks, content_chunks, is_compressed

MAX_LINE_BYTES = 16 << 20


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


def read_lines(path: str, *, again: bool = False) -> Iterator[Line]:
    """`again` says that blocks of the file will be read later, so a stream is kept and not fetched twice."""
    with closing(blob_chunks(_seekable(path)) if again else text_chunks(path)) as chunks:
        yield from _split(path, chunks, 1, 0)


def read_rows(path: str, block: Block | None = None, *, again: bool = False) -> Iterator[Line]:
    """The lines that are not blank."""
    if block is None:
        lines = read_lines(path, again=again)
    else:
        part = Slice(_seekable(path), block.start, block.end - block.start)
        lines = _split(path, blob_chunks(part), block.line, block.start)
    return (line for line in lines if line[2] and not line[2].isspace())


@per_file
def count_rows(path: str) -> int:
    return sum(1 for _ in read_rows(path))


@dataclass(frozen=True)
class LineTable:
    """The stripped lines of a UTF-8 file by number, from 0. It costs 16 bytes a line, not their text."""

    content: Blob
    starts: array[int]
    filled: array[int]
    """The numbers of the lines that are not blank."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, number: int) -> str:
        start, end = self.starts[number], self.starts[number + 1]
        return self.content.read(start, end - start).decode().strip()


@per_file
def line_table(path: str) -> LineTable:
    starts, filled = array("q"), array("q")
    for number, start, line in read_lines(path, again=True):
        try:
            text = line.decode().strip()
        except UnicodeDecodeError as error:
            raise DataError(f"{path} line {number}: not UTF-8 text ({error.reason})") from None
        if "\r" in text:
            raise DataError(f"{path} line {number}: it holds a bare CR; save the file with LF or CRLF ends")
        if text:
            filled.append(len(starts))
        starts.append(start)
    content = _seekable(path)
    starts.append(content.size)
    return LineTable(BytesBlob(content.read()) if content.size <= CHUNK_BYTES else content, starts, filled)


def _split(path: str, chunks: Iterator[bytes], number: int, offset: int) -> Iterator[Line]:
    rest = b""
    for chunk in chunks:
        if offset == 0 and not rest and chunk.startswith(codecs.BOM_UTF8):
            chunk, offset = chunk[len(codecs.BOM_UTF8) :], len(codecs.BOM_UTF8)
        lines = (rest + chunk).split(b"\n")
        if len(lines[0]) > MAX_LINE_BYTES:
            raise DataError(f"{path} line {number}: longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
        rest = lines.pop()
        for line in lines:
            yield number, offset, line
            number, offset = number + 1, offset + len(line) + 1
    if rest:
        yield number, offset, rest


@per_file
def _seekable(location: str) -> Blob:
    """The file's text. What cannot seek is read once, into scratch space."""
    if is_local(location) and not is_compressed(FileBlob(location).read(0, MAGIC_BYTES)):
        return FileBlob(location)
    return scratch().store_once(text_chunks(location))


def text_chunks(location: str) -> Chunks:
    cached = settings().cache_dir and not is_local(location)
    return blob_chunks(CachedFile(location)) if cached else content_chunks(location)
