"""One attempt at reading a URL. A driver serves one download, and notices if the file changes during it."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Generator
from typing import Any, NamedTuple, Protocol

from asrdata.errors import ConfigError, StorageError
from asrdata.extras import missing_extra
from asrdata.storage.locations import nominal_path, protocol
from asrdata.storage.settings import settings

_HTTP_READ_BYTES = 1 << 20
_REQUEST_BYTES = 8 << 20
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf"}
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "mtime", "LastModified", "created")


class Status(NamedTuple):
    size: int | None
    version: str
    """Changes when the file does, as far as the server tells."""


class Driver(Protocol):
    def status(self) -> Status: ...

    def read(self, start: int, end: int | None) -> Generator[bytes, None, None]:
        """Ends without an exception only at `end`, or at the true end of the file."""


class HttpDriver:
    """One streaming request, through `requests`. fsspec's driver would lose a whole block at each failure."""

    def __init__(self, url: str, expected: Status | None = None) -> None:
        self._url, self._options, self._seen = url, _options(url), expected

    def serves_ranges(self) -> bool:
        with self._request("GET", {"Range": "bytes=0-0"}) as response:
            self._status(response)
            return bool(response.status_code == 206)

    def status(self) -> Status:
        with self._request("HEAD", {}) as response:
            if 400 <= response.status_code < 408 or response.status_code == 501:  # signed URLs allow only GET
                return Status(None, "")
            return self._status(response)

    def read(self, start: int, end: int | None) -> Generator[bytes, None, None]:
        span = {"Range": f"bytes={start}-{'' if end is None else end - 1}"} if start or end else {}
        with self._request("GET", span) as response:
            size = self._seen and self._seen.size
            if response.status_code == 416 and (size is None or start >= size):
                return
            status = Status(-1, "") if response.status_code == 416 else self._status(response)  # it has shrunk
            self._seen = _unchanged(self._url, self._seen, status)
            partial = response.status_code == 206  # a server may ignore the range, and start from 0
            position = int(response.headers["Content-Range"].split()[1].partition("-")[0]) if partial else 0
            if position > start:
                raise OSError(f"the server answered from byte {position}")
            while (end is None or position < end) and (chunk := response.raw.read1(_HTTP_READ_BYTES)):
                wanted = chunk[max(start - position, 0) : None if end is None else end - position]
                position += len(chunk)
                if wanted:
                    yield wanted
            closed_cleanly = "chunked" in response.headers.get("Transfer-Encoding", "")
        if end is not None and position >= end:
            return
        if status.size is not None and position < status.size:
            raise ConnectionError(f"the response ended at byte {position:,} of {status.size:,}")
        if position < start:
            raise ConnectionError(f"the response ended at byte {position:,}, sooner than an earlier one")
        if status.size is None and not closed_cleanly and position > start:
            yield from self.read(position, end)  # with no length, only asking again tells an end from a cut

    def _request(self, method: str, headers: dict[str, str]) -> Any:
        options = {"timeout": settings().timeout_seconds, **self._options}
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity", **headers}
        return _session(os.getpid(), threading.get_ident()).request(method, self._url, stream=True, **options)

    def _status(self, response: Any) -> Status:
        code, headers = response.status_code, response.headers
        if code >= 300:
            final = {404: FileNotFoundError, 410: FileNotFoundError, 401: PermissionError, 403: PermissionError}
            raise final.get(code, OSError)(f"HTTP {code} {response.reason}")
        size = headers.get("Content-Range", "").rpartition("/")[2] if code == 206 else headers.get("Content-Length", "")
        return Status(int(size) if size.isdecimal() else None, headers.get("ETag") or headers.get("Last-Modified", ""))


class FsspecDriver:
    """A ranged request for each block."""

    def __init__(self, url: str, expected: Status | None = None) -> None:
        import fsspec

        self._url, self._seen = url, expected
        self._protocol = protocol(url) or ""
        try:
            self._files, self._path = fsspec.core.url_to_fs(url, use_listings_cache=False, **_options(url))
        except ImportError as error:
            if self._protocol in _EXTRAS:
                raise missing_extra(_EXTRAS[self._protocol], f"{self._protocol}://") from error
            raise ConfigError(f"{self._protocol}:// needs a driver: {error}") from error
        except (ValueError, TypeError) as error:
            raise ConfigError(f"cannot open {url!r}: {error}") from error
        self._limit = {"timeout": settings().timeout_seconds} if self._files.async_impl else {}

    def status(self) -> Status:
        info = self._files.info(self._path, **self._limit)
        return Status(info["size"], next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), ""))

    def glob(self) -> list[str]:
        return [f"{self._protocol}://{path}" for path in self._files.glob(self._path)]

    def read(self, start: int, end: int | None) -> Generator[bytes, None, None]:
        first, status = start, self.status()
        self._seen = _unchanged(self._url, self._seen, status)
        if status.size is None:
            raise StorageError(f"cannot read {self._url!r}: its driver does not tell its size")
        end = status.size if end is None else min(end, status.size)
        while start < end:
            stop = min(start + _REQUEST_BYTES, end)
            block = self._files.cat_file(self._path, start=start, end=stop, **self._limit)
            if not 0 < len(block) <= stop - start:
                raise OSError(f"asked for {stop - start:,} bytes and got {len(block):,}")
            if start > first and start + len(block) == end:  # several requests must have read one file
                _unchanged(self._url, status, self.status())
            start += len(block)
            yield block


def _options(url: str) -> dict[str, Any]:
    """`storage_options` holds a driver's arguments, or one set of them for each protocol."""
    options = settings().storage_options
    by_protocol = any(key in (*_EXTRAS, "http", "https", protocol(url)) for key in options)
    return dict(options.get(protocol(url) or "", {}) if by_protocol else options)


def _unchanged(url: str, before: Status | None, now: Status) -> Status:
    if before and any(old and new and old != new for old, new in zip(before, now, strict=True)):
        raise StorageError(f"{nominal_path(url)} changed while it was being read")
    return now


@functools.lru_cache(maxsize=64)
def _session(pid: int, thread: int) -> Any:
    """Connections are kept for the next request, but never shared with a forked worker."""
    import requests

    return requests.Session()
