"""Undoing a `Content-Encoding`.

With `gzip` or `deflate`, a reader gets the decoded content. Its size is unknown and it cannot seek, so a tar is a
stream and a segment costs the whole file. `br` and `zstd` are errors.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Generator, Iterator

from asrdata.errors import StorageError

_CHUNK_BYTES = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_NAMES = {"gzip": "gzip", "x-gzip": "gzip", "deflate": "deflate", "br": "br", "zstd": "zstd"}


def encoding_in(header: str) -> str:
    """The compression that the header names, or "". Stores also put `aws-chunked` and character sets there."""
    words = (word.strip() for word in header.lower().split(","))
    return ", ".join(_NAMES[word] for word in words if word in _NAMES)


def decoded(chunks: Iterator[bytes], encoding: str, name: str) -> Generator[bytes, None, None]:
    """The content of a whole stored file, in pieces of bounded size."""
    if encoding not in ("gzip", "deflate"):
        raise StorageError(f"cannot read {name!r}: its Content-Encoding is {encoding}, and not gzip or deflate")
    head = b""
    while len(head) < len(_GZIP_MAGIC) and (chunk := next(chunks, b"")):
        head += chunk
    chunks = itertools.chain([head], chunks)
    if encoding == "gzip" and not head.startswith(_GZIP_MAGIC):  # a plain file that was uploaded with the label
        yield from filter(None, chunks)
        return
    try:
        yield from _inflated(chunks)
    except zlib.error as error:
        raise StorageError(f"cannot read {name!r}: its Content-Encoding {encoding} does not decode: {error}") from error


def _inflated(chunks: Iterator[bytes]) -> Generator[bytes, None, None]:
    """A gzip file may have several members, and zeros after them."""
    member = zlib.decompressobj(_GZIP_OR_ZLIB)
    for chunk in chunks:
        while chunk := chunk.lstrip(b"\0") if member.eof else chunk:
            if member.eof:
                member = zlib.decompressobj(_GZIP_OR_ZLIB)
            if content := member.decompress(chunk, _CHUNK_BYTES):
                yield content
            chunk = member.unused_data if member.eof else member.unconsumed_tail
    if not member.eof:
        raise zlib.error("the data ends early")
