"""Reading parts of remote files, with neighbouring parts merged into one request."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from asrdata.storage.blob import Blob, BytesBlob, Slice
from asrdata.storage.drivers.base import Status
from asrdata.storage.remote import download
from asrdata.storage.replies import Replies, replies
from asrdata.storage.settings import StorageSettings, settings
from asrdata.storage.tasks import concurrently

_MAX_GAP = 4096
"""Enough for the headers and padding between two members of a tar."""
_MAX_REQUEST = 8 << 20
_WHOLE_BYTES = 4 << 20
"""Of a larger member, a segment is left for its decoder to seek to."""


@dataclass(frozen=True, slots=True)
class Ranges(Blob):
    """A remote file, of which each read is a request. If it is no longer as `status` says, that is an error."""

    url: str
    status: Status
    made_under: StorageSettings = field(default_factory=settings, repr=False, compare=False)

    is_remote = True

    @property
    def size(self) -> int:
        return self.status.size or 0

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        end = self.size if size is None else min(start + size, self.size)
        return replies().span(self.url, start, end, self._download) if start < end else b""

    def _download(self, start: int, end: int) -> bytes:
        with self.made_under.in_force():
            return b"".join(download(self.url, start, end, self.status))


class Range(NamedTuple):
    file: Ranges
    start: int
    length: int

    def read(self) -> bytes:
        return Slice(*self).read()


class Fetched(BytesBlob):
    """The bytes of a range, which remember where they lie."""

    def __init__(self, place: Range) -> None:
        super().__init__(place.read())
        self.place = place

    def __reduce__(self) -> tuple[Any, ...]:
        return BytesBlob, (self.data,)


class Read(NamedTuple):
    """A call that reads remote audio, to be made ahead of time."""

    call: Callable[[], object]
    size: int
    """About how many bytes it will leave in memory."""


def remote_range(blob: object) -> Range | None:
    is_remote = isinstance(blob, Slice) and isinstance(blob.whole, Ranges)
    return Range(blob.whole, blob.start, blob.length) if is_remote else None  # type: ignore[attr-defined]


def whole_member(blob: object, *, is_segment: bool) -> Range | None:
    """The range of a remote tar's member, if it is best fetched whole."""
    found = remote_range(blob)
    return found if found and (not is_segment or found.length <= _WHOLE_BYTES) else None


def merged(ranges: Iterable[Range]) -> dict[Range, Range]:
    """For each range, the request that holds it. Neighbours share one, so that next to nothing else is read."""
    runs: list[list[Range]] = []
    ends: list[int] = []
    for each in sorted(set(ranges), key=lambda each: (each.file.url, each.start, each.length)):
        end = each.start + each.length
        first = runs[-1][0] if runs else None
        if (
            first
            and first.file == each.file
            and each.start <= ends[-1] + _MAX_GAP
            and end <= first.start + _MAX_REQUEST
        ):
            runs[-1].append(each)
            ends[-1] = max(ends[-1], end)
        else:
            runs.append([each])
            ends.append(end)
    requests = (run[0]._replace(length=end - run[0].start) for run, end in zip(runs, ends, strict=True))
    return {each: request for run, request in zip(runs, requests, strict=True) for each in run}


def fetch(ranges: Iterable[Range]) -> dict[Range, bytes]:
    """The bytes of each range, in merged requests that run at once."""
    requests = merged(ranges)
    with Replies().in_force():
        list(concurrently(Range.read, set(requests.values())))
        return {each: each.read() for each in requests}
