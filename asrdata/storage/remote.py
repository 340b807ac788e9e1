"""Reading URLs. A failed read is taken up again at the byte where it stopped."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Callable, Generator
from contextlib import closing
from typing import TypeVar

from asrdata.errors import ConfigError, DataError, StorageError, without_queries
from asrdata.storage.drivers import Driver, FsspecDriver, HttpDriver, Status
from asrdata.storage.locations import is_http, nominal_path
from asrdata.storage.settings import settings

logger = logging.getLogger("asrdata")
_T = TypeVar("_T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0


def download(
    url: str, start: int = 0, end: int | None = None, expected: Status | None = None
) -> Generator[bytes, None, None]:
    driver, failures = _driver(url, expected), 0
    while True:
        try:
            with closing(driver.read(start, end)) as chunks:
                for chunk in chunks:
                    start, failures = start + len(chunk), 0
                    yield chunk
            return
        except Exception as error:
            failures += 1
            _pause_or_raise(url, error, failures, f" at byte {start:,}")


def status(url: str) -> Status:
    return _retried(url, _driver(url).status)


def serves_ranges(url: str) -> bool:
    return not is_http(url) or _retried(url, HttpDriver(url).serves_ranges)


def matching(pattern: str) -> list[str]:
    return _retried(pattern, FsspecDriver(pattern).glob)


def _driver(url: str, expected: Status | None = None) -> Driver:
    return (HttpDriver if is_http(url) else FsspecDriver)(url, expected)


def _retried(url: str, call: Callable[[], _T]) -> _T:
    for failures in itertools.count(1):
        try:
            return call()
        except Exception as error:
            _pause_or_raise(url, error, failures)
    raise AssertionError


def _pause_or_raise(url: str, error: Exception, failures: int, where: str = "") -> None:
    """Drivers each have exceptions of their own, so all are retried but those known to be final."""
    if isinstance(error, ConfigError | DataError):
        raise error
    name = nominal_path(url)  # a query may hold a signature
    if isinstance(error, FileNotFoundError):
        raise DataError(f"cannot read {name!r}: no such file", reason="missing file") from error
    cause = without_queries(f"{type(error).__name__}: {error}")
    if isinstance(error, PermissionError) or failures > settings().retries:
        raise StorageError(f"cannot read {name!r}{where}, after {failures} attempt(s): {cause}") from error
    logger.warning("retrying %s%s: %s", name, where, cause)
    time.sleep(min(_FIRST_PAUSE * 3 ** min(failures - 1, 9), _LONGEST_PAUSE))
