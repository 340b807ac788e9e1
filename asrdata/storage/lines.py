"""Text files, plain or gzipped, read line by line: whole, or in blocks that an earlier pass has found.

Lines end at `\\n` alone, since transcripts may hold other characters that `str.splitlines` breaks at.
"""

from __future__ import annotations

import codecs
import gzip
import io
import zlib
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from asrdata.errors import DataError
from asrdata.storage.blob import Blob, BlobReader, BytesBlob, FileBlob, Slice
from asrdata.storage.files import per_file
from asrdata.storage.scratch import scratch

MAX_LINE_BYTES = 16 << 20
_CHUNK = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"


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


def read_lines(path: str) -> Iterator[Line]:
    return _split(path, _content(path), 1, 0)


def read_rows(path: str, block: Block | None = None) -> Iterator[Line]:
    """The lines that are not blank."""
    if block is None:
        lines = read_lines(path)
    else:
        part = Slice(_seekable(path), block.start, block.end - block.start)
        lines = _split(path, _chunks(part), block.line, block.start)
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
    for number, start, line in read_lines(path):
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
    return LineTable(BytesBlob(content.read()) if content.size <= _CHUNK else content, starts, filled)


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


def _chunks(blob: Blob) -> Iterator[bytes]:
    return (blob.read(start, _CHUNK) for start in range(0, blob.size, _CHUNK))


def _is_gzip(blob: Blob) -> bool:
    return blob.read(0, len(_GZIP_MAGIC)) == _GZIP_MAGIC


def _content(path: str) -> Iterator[bytes]:
    blob = FileBlob(path)
    if not _is_gzip(blob):
        yield from _chunks(blob)
        return
    try:
        with gzip.open(io.BufferedReader(BlobReader(blob), _CHUNK)) as file:
            yield from iter(lambda: file.read(_CHUNK), b"")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(f"{path}: the gzip data is cut or damaged ({error})") from error


@per_file
def _seekable(path: str) -> Blob:
    """The file's text. Gzip cannot seek, so it is unpacked once, into scratch space."""
    blob = FileBlob(path)
    return scratch().store(_content(path)) if _is_gzip(blob) else blob
