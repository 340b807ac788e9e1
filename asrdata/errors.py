"""The library's exceptions, and the wording that their messages share."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

_QUERY = re.compile(r"(?<=\w)\?[\w%-]+=[^\s'\"]*[^\s'\",:.)]")


class ConfigError(ValueError):
    """The pipeline, its options or its recipe are wrong. It is a `ValueError`, and is never skipped."""


class DataError(ValueError):
    """The data is wrong. It is a `ValueError`, and the engine adds the shard, the member and the line to its message.

    Args:
        message: The cause.
        reason: The short label under which `on_error="skip"` counts it. It is absent after DataLoader has rebuilt a
            worker's exception, which it does from the message alone.
        line: For an error that a `Source` yields: the line of its shard, from 1.
    """

    def __init__(self, message: str = "", *, reason: str | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.reason, self.line = reason, line

    def __str__(self) -> str:
        return without_queries(super().__str__())


class StorageError(DataError):
    """A read failed in a way that other workers might not see, so skipping it could split their plans."""


def without_queries(message: str) -> str:
    """The query of a URL may hold a signature, which does not belong in a log."""
    return _QUERY.sub("?...", message)


def encodable(message: str) -> str:
    """For storing. A file's name need not be valid Unicode."""
    return without_queries(message).encode(errors="backslashreplace").decode()


def add_note(error: BaseException, note: str) -> None:
    """The note is shown under the traceback from Python 3.11 on."""
    error.__dict__.setdefault("__notes__", []).append(note)


def unknown(kind: str, name: object, valid: Iterable[str]) -> ConfigError:
    """The error for a misspelt name, with the nearest valid one."""
    names = sorted(valid)
    if not names:
        return ConfigError(f"unknown {kind} {name!r}; none is accepted here")
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]!r}? " if nearest else ""
    return ConfigError(f"unknown {kind} {name!r}; {hint}(valid: {', '.join(names)})")


def listing(items: Iterable[object], most: int = 10) -> str:
    """The first few of `items`, for a message."""
    shown = [repr(item) for item in items]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
