"""The tar format: ustar, GNU and pax.

`tarfile` is several times slower at finding members, and ends quietly when an archive is cut at a header.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Protocol

from asrdata.errors import DataError
from asrdata.storage.blob import Blob

MAX_HEADER_BYTES = 1 << 20
_BLOCK = 512
_ZEROS = bytes(_BLOCK)
_FILE_TYPES = (b"0", b"\0", b"7")
_HARD_LINK, _SPARSE = b"1", b"S"
_EXTENSIONS = (b"x", b"g", b"L", b"K")
_NO_DATA = (b"1", b"2", b"3", b"4", b"5", b"6")


class TarError(DataError):
    """The archive cannot be read further. `member` is the one that was cut, if the cut is inside one."""

    def __init__(self, message: str = "", member: str | None = None) -> None:
        super().__init__(message, reason="damaged tar")
        self.member = member


class Archive(Protocol):
    """The bytes of a tar, taken in order. Each call gives less than asked only at their end."""

    position: int

    def read(self, size: int) -> bytes: ...

    def take(self, size: int) -> Blob: ...

    def skip(self, size: int) -> None: ...


def member_name(name: str) -> str:
    while name.startswith("./"):
        name = name[2:]
    return name


def scan(archive: Archive) -> Iterator[tuple[str, Blob]]:
    """The files in order, without `./`, and without the `._` files that macOS adds."""
    files: dict[str, Blob] = {}
    extended: dict[bytes, bytes] = {}
    name = None
    while (header := archive.read(_BLOCK)) != _ZEROS:
        if len(header) < _BLOCK:
            raise TarError(f"the tar is cut at byte {archive.position}, {_after(name)}: it has no end marker")
        position = archive.position - _BLOCK
        try:
            kind, size = _parse_header(header)
            if kind in _EXTENSIONS:
                if size > MAX_HEADER_BYTES:
                    raise ValueError(f"it is longer than the limit of {MAX_HEADER_BYTES >> 20} MiB")
                if len(data := archive.read(size + -size % _BLOCK)) >= size:  # else the next turn finds the cut
                    extended |= _parse_extension(kind, data[:size])
                continue
            size = 0 if kind in _NO_DATA else _not_negative(int(extended.get(b"size", size)))
        except DataError:
            raise
        except ValueError as error:
            what = "this is not a tar, or its first" if position == 0 else f"{_after(name)}, the tar"
            raise TarError(f"{what} header at byte {position} is damaged: {error}") from None
        name = _decode(extended.get(b"path") or _name(header))
        if kind == _SPARSE or b"GNU.sparse.major" in extended or b"GNU.sparse.size" in extended:
            raise TarError(f"{name!r} is stored sparse, which is not supported; tar it without -S", name)
        if (content := archive.take(size)).size < size:
            raise TarError(f"the tar is cut at byte {archive.position}, inside member {name!r}", name)
        found = content if kind in _FILE_TYPES and not name.endswith("/") else None
        if kind == _HARD_LINK:
            found = files.get(_decode(extended.get(b"linkpath") or _text(header[157:257])))
        if found is not None and not name.rpartition("/")[2].startswith("._"):
            files[name] = found
            yield name, found
        archive.skip(-size % _BLOCK)
        extended = {}
    _check_end(archive, name)


def _parse_header(header: bytes) -> tuple[bytes, int]:
    """The member's type and size."""
    # The checksum adds the bytes, with spaces in its own place. Adler-32 gives that sum modulo 65521, in C.
    total = (zlib.adler32(header) & 0xFFFF) - 1 - sum(header[148:156]) + 8 * ord(" ")
    stored = header[148:156].strip(b"\0 ")
    if not stored.isdigit() or (total - int(stored, 8)) % 65521:
        raise ValueError("wrong checksum")
    size = header[124:136]
    if size[0] == 0x80:  # GNU's base 256, for 8 GiB and more
        return header[156:157], int.from_bytes(size[1:], "big")
    return header[156:157], _not_negative(int(size.strip(b"\0 ") or b"0", 8))


def _parse_extension(kind: bytes, data: bytes) -> dict[bytes, bytes]:
    """What a GNU long name or a pax header says about the next member."""
    if kind != b"x":
        return {} if kind == b"g" else {b"path" if kind == b"L" else b"linkpath": _text(data)}
    records, start = {}, 0
    while start < len(data) and data[start]:  # each is "<length> <key>=<value>\n"
        space = data.index(b" ", start)
        end = start + int(data[start:space])
        if not space < end <= len(data):
            raise ValueError("a pax record has a wrong length")
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        records[key], start = value, end
    return records


def _check_end(archive: Archive, last: str | None) -> None:
    start, tail = archive.position - _BLOCK, archive.read(MAX_HEADER_BYTES)
    if len(tail) < _BLOCK:
        raise TarError(f"the tar is cut at byte {archive.position}, {_after(last)}, in its end marker")
    if tail.count(0) < len(tail):
        raise TarError(
            f"{_after(last)}, data follows the end marker at byte {start}: "
            "the tar has a hole, or is several archives joined"
        )


def _name(header: bytes) -> bytes:
    name = _text(header[:100])
    return _text(header[345:500]) + b"/" + name if header[345] and header[257:263] == b"ustar\0" else name


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _decode(name: bytes) -> str:
    return member_name(name.decode(errors="surrogateescape"))


def _not_negative(size: int) -> int:
    if size < 0:
        raise ValueError("negative size")
    return size


def _after(name: str | None) -> str:
    return "before its first member" if name is None else f"after member {name!r}"
