"""What a server's answer says, whichever client fetched it."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz

from asrdata.storage.drivers.encodings import encoding_in

_FINAL = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError, 410: FileNotFoundError}
_FIRST_BYTE = re.compile(r"bytes[ =](\d+)")


class Busy(OSError):
    """The server has asked to be left alone for `seconds`."""

    def __init__(self, message: str = "", seconds: float = 0.0) -> None:
        super().__init__(message)
        self.seconds = seconds


@dataclass
class Answer:
    code: int
    reason: str
    headers: Mapping[str, str]
    """Looked up in lower case."""
    body: Iterable[bytes] = ()

    @property
    def is_partial(self) -> bool:
        return self.code == 206

    @property
    def first_byte(self) -> int | None:
        """Where in the file the body starts. A server may ignore the range, and start from 0."""
        if not self.is_partial:
            return 0
        found = _FIRST_BYTE.match(self.headers.get("content-range", ""))
        return int(found[1]) if found else None

    @property
    def stored_size(self) -> int | None:
        """Of the whole file, before any decoding."""
        size = self.headers.get("content-range" if self.is_partial else "content-length", "").rpartition("/")[2]
        return int(size) if size.isdecimal() else None

    @property
    def encoding(self) -> str:
        return encoding_in(self.headers.get("content-encoding", ""))

    @property
    def retry_after(self) -> float | None:
        """In seconds. A date is taken by the server's own clock, where it tells the time."""
        value = self.headers.get("retry-after", "").strip()
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
            return float(value)
        then, now = _timestamp(value), _timestamp(self.headers.get("date", ""))
        return None if then is None else then - (now or time.time())

    def raise_if_failed(self) -> None:
        if self.code < 300:
            return
        message = f"HTTP {self.code} {self.reason}"
        if self.code not in _FINAL and (seconds := self.retry_after) is not None:
            raise Busy(message, seconds)
        raise _FINAL.get(self.code, OSError)(message)


def wait_asked_by(error: BaseException) -> float | None:
    """The `Retry-After` behind a failure, whether a driver raised it or a library that keeps the response."""
    if isinstance(error, Busy):
        return error.seconds
    for each in error, error.__cause__:
        response = getattr(each, "response", None)
        if isinstance(response, dict):  # botocore's
            headers = response.get("ResponseMetadata", {}).get("HTTPHeaders")
        else:
            headers = getattr(each if response is None else response, "headers", None)
        if isinstance(headers, Mapping) and not isinstance(error, PermissionError):
            return Answer(0, "", headers).retry_after
    return None


def _timestamp(date: str) -> float | None:
    try:
        parts = parsedate_tz(date)
        return mktime_tz(parts) if parts else None
    except (ValueError, OverflowError):
        return None
