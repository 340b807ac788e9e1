"""The options that govern reading. The engine puts them in force around everything that it runs."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from asrdata.errors import ConfigError
from asrdata.validation import check_flag, check_integer, check_number


@dataclass(frozen=True)
class StorageSettings:
    buffer_bytes: float = 1 << 30
    cache_dir: str | os.PathLike[str] | None = None
    cache_bytes: float = 100e9
    retries: int = 5
    timeout_seconds: float = 60.0
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    allow_pipes: bool = False
    since: float = field(default_factory=time.monotonic, init=False, compare=False, repr=False)
    """When the iteration began. What was learnt from a file before then is checked again."""

    def __post_init__(self) -> None:
        check_number("buffer_bytes", self.buffer_bytes, least=0)
        if not isinstance(self.cache_dir, str | os.PathLike | None) or self.cache_dir == "":
            raise ConfigError(f"cache_dir must be a folder, not {self.cache_dir!r}")
        check_number("cache_bytes", self.cache_bytes, above=0)
        check_integer("retries", self.retries, least=0)
        check_number("timeout_seconds", self.timeout_seconds, above=0, most=86_400)
        if not isinstance(self.storage_options, Mapping):
            raise ConfigError("storage_options must map names to values")
        check_flag("allow_pipes", self.allow_pipes)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[StorageSettings | None] = ContextVar("asrdata_storage", default=None)


def settings_in_force() -> StorageSettings | None:
    return _current.get()


def settings() -> StorageSettings:
    return _current.get() or StorageSettings()
