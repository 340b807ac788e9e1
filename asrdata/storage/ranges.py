"""Reading parts of remote files, with neighbouring parts merged into one request."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from asrdata.storage.blob import Blob, Slice
from asrdata.storage.drivers import Status
from asrdata.storage.remote import download
from asrdata.storage.settings import StorageSettings, settings

_MAX_GAP = 4096
"""Enough for the headers and padding between two members of a tar."""
_MAX_REQUEST = 8 << 20
_CONNECTIONS = 16


@dataclass(frozen=True, slots=True)
class Ranges(Blob):
    """A remote file, of which each read is a request. If it is no longer as `status` says, that is an error."""

    url: str
    status: Status
    made_under: StorageSettings = field(default_factory=settings, repr=False, compare=False)

    @property
    def size(self) -> int:
        return self.status.size or 0

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        end = self.size if size is None else min(start + size, self.size)
        with self.made_under.in_force():
            return b"".join(download(self.url, start, end, self.status)) if start < end else b""


class Range(NamedTuple):
    file: Ranges
    start: int
    length: int


def remote_range(blob: object) -> Range | None:
    is_remote = isinstance(blob, Slice) and isinstance(blob.whole, Ranges)
    return Range(blob.whole, blob.start, blob.length) if is_remote else None  # type: ignore[attr-defined]


def fetch(ranges: Iterable[Range]) -> dict[Range, bytes]:
    """In as few requests as read next to nothing else, several at a time."""
    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        return {each: data for fetched in pool.map(_fetch_run, _runs(ranges)) for each, data in fetched}


def _runs(ranges: Iterable[Range]) -> Iterator[list[Range]]:
    run: list[Range] = []
    for each in sorted(set(ranges), key=lambda each: (each.file.url, each.start, each.length)):
        if run and (
            each.file != run[-1].file
            or each.start > run[-1].start + run[-1].length + _MAX_GAP
            or each.start + each.length > run[0].start + _MAX_REQUEST
        ):
            yield run
            run = []
        run.append(each)
    yield from filter(None, [run])


def _fetch_run(run: list[Range]) -> list[tuple[Range, bytes]]:
    file, first, _ = run[0]
    data = Slice(file, first, max(each.start + each.length for each in run) - first).read()
    return [(each, data[each.start - first : each.start - first + each.length]) for each in run]
