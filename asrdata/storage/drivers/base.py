"""What all drivers have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import Any, NamedTuple

from asrdata.errors import StorageError
from asrdata.storage.locations import nominal_path, protocol
from asrdata.storage.settings import settings

EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf"}
MOST_CONNECTIONS = 256
"""To one host, in one process."""


class Status(NamedTuple):
    size: int | None
    """Of the content. None if the server does not tell, as for a file with a `Content-Encoding`."""
    version: str
    """Changes when the file does, as far as the server tells."""


class Driver(ABC):
    """Serves one download in one thread, and notices if the file is not as expected or changes meanwhile."""

    def __init__(self, url: str, expected: Status | None = None) -> None:
        self.url, self._seen = url, expected
        self.encoding: str | None = None
        """The `Content-Encoding` of what `read` gives: "" for none, and None until the server has told."""

    @abstractmethod
    def status(self) -> Status: ...

    @abstractmethod
    def read(self, start: int, end: int | None) -> Generator[bytes, None, None]:
        """The bytes as they are stored. Ends without an exception only at `end`, or at the true end of the file.

        A first read that is of a range, and finds an `encoding`, gives nothing.
        """

    def _require_unchanged(self, now: Status) -> None:
        before = self._seen or now
        resized = before.size is not None and now.size is not None and before.size != now.size
        if resized or (before.version and now.version and before.version != now.version):
            raise self._changed()
        self._seen = Status(before.size if now.size is None else now.size, now.version or before.version)

    def _changed(self) -> StorageError:
        return StorageError(f"{nominal_path(self.url)} changed while it was being read")


def options_for(url: str) -> dict[str, Any]:
    """The URL's share of `storage_options`, which holds a driver's arguments or one set of them for each protocol."""
    options, own = settings().storage_options, protocol(url) or ""
    by_protocol = any(key in (*EXTRAS, "http", "https", own) for key in options)
    return dict(options.get(own, {}) if by_protocol else options)
