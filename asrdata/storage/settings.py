"""The options that govern reading. The engine puts them in force around everything that it runs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Annotated, Any

from msgspec import Meta

from asrdata.errors import ConfigError
from asrdata.validation import Checked, Flag, Positive


class _Seen(dict[object, Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        return _Seen, ()


@dataclass(frozen=True)
class StorageSettings(Checked):
    buffer_bytes: Annotated[float, Meta(ge=0)] = 1 << 30
    cache_dir: str | os.PathLike[str] | None = None
    cache_bytes: Positive = 100e9
    retries: Annotated[int, Meta(ge=0)] = 5
    timeout_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 60.0
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    allow_pipes: Flag = False
    seen: _Seen = field(default_factory=_Seen, init=False, compare=False, repr=False)
    """What this iteration has learnt about files. The next one looks at them afresh."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.cache_dir, str | os.PathLike | None) or self.cache_dir == "":
            raise ConfigError(f"cache_dir must be a folder, not {self.cache_dir!r}")
        if not isinstance(self.storage_options, Mapping):
            raise ConfigError("storage_options must map names to values")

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
