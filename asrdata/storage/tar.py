"""The members of a tar: byte ranges where storage can seek, and held bytes where it cannot.

Where they lie is stored in an index, on first use. A remote tar has one only after `index_tar`.
"""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, cast

from asrdata.storage.archives import Seeking, Streaming
from asrdata.storage.blob import Blob, FileBlob, Slice, read_at, read_error
from asrdata.storage.buffer import hold
from asrdata.storage.cache import CachedFile
from asrdata.storage.drivers.signatures import unsigned
from asrdata.storage.index import Build, CannotStore, Index, Slot, Store
from asrdata.storage.locations import is_local, is_pipe
from asrdata.storage.ranges import Ranges
from asrdata.storage.remote import download, serves_ranges, status
from asrdata.storage.settings import settings
from asrdata.storage.stream import (
    MAGIC_BYTES,
    CompressionError,
    content_chunks,
    drain,
    is_compressed,
)
from asrdata.storage.tar_format import TarError, scan
from asrdata.storage.watched import local_file, watch

Members = Iterator[tuple[str, Blob]]


def read_members(location: str, *, whole: bool = False) -> Members:
    """`whole` says that every member will be read now, which a request for each would make slow."""
    watch([location])
    if is_local(location) and not is_compressed(local_file(location).read(0, MAGIC_BYTES)):
        return _indexed(local_file(location), _file_slot(location), lambda: _from_file(location))
    if settings().cache_dir:
        return _from_cache(location)
    return (None if whole else _by_ranges(location)) or _from_stream(location)


def index_tar(location: str) -> Index | None:
    """Its index, built now unless it is current. None if it can only be streamed. A remote tar is read once."""
    if is_pipe(location):
        return None
    if is_local(location):
        if is_compressed(FileBlob(location).read(0, MAGIC_BYTES)):
            return None
        return _file_slot(location).open(_listing(lambda: _from_file(location)))
    whole = Ranges(location, status(location))
    if not all(whole.status) or not serves_ranges(location) or is_compressed(whole.read(0, MAGIC_BYTES)):
        return None
    return Slot("members", [unsigned(location)], lambda: tuple(whole.status)).open(
        _listing(lambda: _passed_over(whole))
    )


def is_read_by_ranges(location: str) -> bool:
    return _by_ranges(location) is not None


def tar_version(path: str) -> object:
    """Of a local tar. It has the inode's time, since tars are padded to like sizes and copied with their dates."""
    try:
        return (found := os.stat(path)).st_size, found.st_mtime_ns, found.st_ctime_ns
    except OSError as error:
        raise read_error(path, error) from error


def _file_slot(path: str) -> Slot:
    return Slot("members", [path], lambda: tar_version(path))


def _indexed(whole: Blob, slot: Slot, scan_now: Callable[[], Members]) -> Members:
    """A damaged tar gets no index, and is scanned again for the members before the damage."""
    with suppress(TarError, CannotStore):
        return _listed(whole, slot.open(_listing(scan_now)))
    return scan_now()


def _listing(scan_now: Callable[[], Iterable[tuple[str, Blob]]]) -> Build:
    def build(store: Store, work: Path) -> dict[str, Any]:
        names, starts, sizes = [], [], []
        for name, member in cast("Iterable[tuple[str, Slice]]", scan_now()):
            names.append(name.encode(errors="surrogateescape"))
            starts.append(member.start)
            sizes.append(member.length)
        return {"names": names, "starts": starts, "sizes": sizes}

    return build


def _listed(whole: Blob, index: Index) -> Members:
    names = [name.decode(errors="surrogateescape") for name in index.summary["names"]]
    return zip(names, map(Slice, itertools.repeat(whole), index.summary["starts"], index.summary["sizes"]), strict=True)


def _by_ranges(location: str) -> Members | None:
    if is_local(location) or is_pipe(location):
        return None
    asked = functools.cache(lambda: status(location))  # only if there is an index
    index = Slot("members", [unsigned(location)], lambda: tuple(asked())).find()
    return _listed(Ranges(location, asked()), index) if index else None


def _from_file(path: str) -> Members:
    try:
        with open(path, "rb", buffering=0) as file:
            fd = file.fileno()
            yield from scan(Seeking(local_file(path), os.fstat(fd).st_size, lambda at, size: read_at(fd, at, size)))
    except OSError as error:
        raise read_error(path, error) from error


def _from_cache(location: str) -> Members:
    whole = CachedFile(location)
    try:
        size = whole.size
    except CompressionError:  # not cached, but some members may be saved
        yield from _from_stream(location)
        return

    def scan_now() -> Members:
        return scan(Seeking(whole, size, whole.read))

    try:
        slot = Slot("cached members", [unsigned(location)], lambda: (whole.name, size))
        yield from scan_now() if is_pipe(location) else _indexed(whole, slot, scan_now)
    except TarError:
        whole.forget()  # the fault may have been the download's
        raise


def _from_stream(location: str) -> Members:
    """No member is given out before the end, where a command's status and a checksum vouch for them all."""
    members: list[tuple[str, Blob]] = []
    damage = None
    with closing(content_chunks(location)) as chunks:
        try:
            try:
                members.extend(scan(Streaming(chunks, lambda start, content: hold(content))))
            except TarError as error:
                damage = error
            drain(chunks)
        except CompressionError as error:
            damage = TarError(str(error).removeprefix(f"{location}: "))
            members = members if error.cut else []
    yield from members
    if damage:
        raise damage


def _passed_over(whole: Ranges) -> Members:
    """One request for all of it is faster than one for each header."""
    with closing(download(whole.url, expected=whole.status)) as chunks:
        yield from scan(Streaming(chunks, lambda start, content: Slice(whole, start, sum(map(len, content)))))
