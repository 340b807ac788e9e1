"""Reading URLs, from any thread. A failed read is taken up again at the byte where it stopped.

- The pause before another attempt grows. `retries` counts the failures since the last progress.
- A `Retry-After`, in seconds or as a date, is waited for, and for at least 1 s, without using up `retries`. The limit
  is 10 minutes in all with no progress. A wait that would pass it is an error at once.
- No such file, or a folder, is a `missing file` at once.
- If the server refuses HEAD, as for a URL signed for GET, the size and version come from a GET of one byte.
- A file is compared by its size and ETag from its first read in a window on. It is an error, which names the file and
  is never skipped, if it changes while it is read, or is deleted while it is read by ranges.
"""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import TypeVar

from asrdata.errors import ConfigError, DataError, StorageError, without_queries
from asrdata.storage.drivers import driver_for
from asrdata.storage.drivers.answers import wait_asked_by
from asrdata.storage.drivers.base import Driver, Status
from asrdata.storage.drivers.encodings import decoded
from asrdata.storage.drivers.filesystems import glob
from asrdata.storage.drivers.http import HttpDriver
from asrdata.storage.locations import is_http, nominal_path
from asrdata.storage.settings import settings
from asrdata.storage.tasks import sleep

logger = logging.getLogger("asrdata")
_T = TypeVar("_T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0
_SHORTEST_WAIT, _MOST_WAITING = 1.0, 600.0
"""For `Retry-After`: each time, and in all without progress."""


def download(
    url: str, start: int = 0, end: int | None = None, expected: Status | None = None
) -> Generator[bytes, None, None]:
    """The content from `start` to `end`. With `expected`, a file that differs or is gone is a `StorageError`."""
    if end is not None and end <= start:
        return
    driver, must_exist = driver_for(url, expected), expected is not None
    with closing(_stored(driver, start, end, must_exist)) as chunks:
        first = next(chunks, b"")
        stored = itertools.chain(filter(None, [first]), chunks)
        if not driver.encoding:
            yield from stored
            return
        if not start and end is None:
            yield from decoded(stored, driver.encoding, nominal_path(url))
            return
    with closing(_stored(driver, 0, None, must_exist)) as chunks:  # a part cannot be decoded without what precedes it
        yield from _between(decoded(chunks, driver.encoding, nominal_path(url)), start, end)


def status(url: str) -> Status:
    return _retried(url, driver_for(url).status)


def serves_ranges(url: str) -> bool:
    return not is_http(url) or _retried(url, HttpDriver(url).serves_ranges)


def matching(pattern: str) -> list[str]:
    return _retried(pattern, lambda: glob(pattern))


def _stored(driver: Driver, start: int, end: int | None, must_exist: bool) -> Generator[bytes, None, None]:
    attempts = _Attempts(driver.url, must_exist)
    while end is None or start < end:
        try:
            with closing(driver.read(start, end)) as chunks:
                for chunk in chunks:
                    start += len(chunk)
                    attempts.reset()
                    yield chunk
            return
        except Exception as error:
            attempts.pause_or_raise(error, f" at byte {start:,}")


def _between(chunks: Iterator[bytes], start: int, end: int | None) -> Iterator[bytes]:
    position = 0
    for chunk in chunks:
        if wanted := chunk[max(start - position, 0) : None if end is None else end - position]:
            yield wanted
        position += len(chunk)
        if end is not None and position >= end:
            return


def _retried(url: str, call: Callable[[], _T]) -> _T:
    attempts = _Attempts(url)
    while True:
        try:
            return call()
        except Exception as error:
            attempts.pause_or_raise(error)


class _Attempts:
    """Counts the failures since the last progress, and decides whether to try again."""

    def __init__(self, url: str, must_exist: bool = False) -> None:
        self._name, self._must_exist = nominal_path(url), must_exist  # a query may hold a signature
        self.reset()

    def reset(self) -> None:
        self._failures, self._waited = 0, 0.0

    def pause_or_raise(self, error: Exception, where: str = "") -> None:
        """Drivers each have exceptions of their own, so all are retried but those known to be final."""
        if isinstance(error, ConfigError | DataError):
            raise error
        if isinstance(error, FileNotFoundError | IsADirectoryError):
            raise self._absent(error) from error
        cause, failed = without_queries(f"{type(error).__name__}: {error}"), f"cannot read {self._name!r}{where}"
        if (seconds := wait_asked_by(error)) is not None:
            pause = max(seconds, _SHORTEST_WAIT)
            self._waited += pause
            if self._waited > _MOST_WAITING:
                asked = f"Retry-After asks for {self._waited:,.0f} s in all, and the limit is {_MOST_WAITING:,.0f} s"
                raise StorageError(f"{failed}: {asked}: {cause}") from error
        else:
            pause = min(_FIRST_PAUSE * 3 ** min(self._failures, 9), _LONGEST_PAUSE)
            self._failures += 1
            if isinstance(error, PermissionError) or self._failures > settings().retries:
                raise StorageError(f"{failed}, after {self._failures} attempt(s): {cause}") from error
        logger.warning("retrying %s%s in %.1f s: %s", self._name, where, pause, cause)
        sleep(pause)

    def _absent(self, error: OSError) -> DataError:
        if self._must_exist:
            return StorageError(f"{self._name} changed or was deleted while it was being read")
        problem = "it is a folder" if isinstance(error, IsADirectoryError) else "no such file"
        return DataError(f"cannot read {self._name!r}: {problem}", reason="missing file")
