"""Any other fsspec URL."""

from __future__ import annotations

import asyncio
from collections.abc import Generator
from concurrent.futures import Future

from asrdata.errors import StorageError
from asrdata.storage.drivers.base import Driver, Status
from asrdata.storage.drivers.filesystems import open_url
from asrdata.storage.settings import settings

_REQUEST_BYTES = 8 << 20
_NO_READ_AHEAD = {"cache_type": "none", "block_size": 32 << 10}  # for the file that `cat_file` opens; some heed one
_VERSION_KEYS = (
    *("ETag", "etag", "generation", "blob_id", "mtime", "LastModified", "created"),
    *("last_modified", "modify", "modificationTime"),
)


class BlockDriver(Driver):
    """Makes a ranged request for each block, and asks before giving out the last whether the file has changed."""

    def __init__(self, url: str, expected: Status | None = None) -> None:
        super().__init__(url, expected)
        self._files, self._path = open_url(url)
        self._timeout = settings().timeout_seconds

    def status(self) -> Status:
        self._files.invalidate_cache(self._path)  # not all heed use_listings_cache
        info = self._files.info(self._path, **({"timeout": self._timeout} if self._files.async_impl else {}))
        if info.get("type") == "directory":
            raise IsADirectoryError
        return Status(info["size"], next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), ""))

    def read(self, start: int, end: int | None) -> Generator[bytes, None, None]:
        size = self._seen and self._seen.size
        if size is None or start >= size:
            self._require_unchanged(status := self.status())
            if (size := status.size) is None:
                raise StorageError(f"cannot read {self.url!r}: its driver does not tell its size")
        end = size if end is None else min(end, size)
        ahead: Future[bytes] | None = None
        try:
            while start < end:
                block = self._block(start, end, ahead)
                start += len(block)
                if start == end:
                    self._require_unchanged(self.status())
                elif self._files.async_impl:  # the others cannot be used from two threads
                    call = self._files._cat_file(self._path, start=start, end=min(start + _REQUEST_BYTES, end))
                    ahead = asyncio.run_coroutine_threadsafe(call, self._files.loop)
                yield block
        finally:
            if ahead:
                ahead.cancel()

    def _block(self, start: int, end: int, ahead: Future[bytes] | None) -> bytes:
        stop = min(start + _REQUEST_BYTES, end)
        options = {"timeout": self._timeout} if self._files.async_impl else _NO_READ_AHEAD
        try:
            if ahead:
                block = ahead.result(self._timeout)
            else:
                block = self._files.cat_file(self._path, start=start, end=stop, **options)
            if not 0 < len(block) <= stop - start:
                raise OSError(f"asked for {stop - start:,} bytes and got {len(block):,}")
        except Exception:
            self._require_unchanged(self.status())  # the better explanation, if it has shrunk
            raise
        return block
