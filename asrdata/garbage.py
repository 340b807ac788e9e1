"""Keeping the garbage collector from work that would find nothing."""

from __future__ import annotations

import functools
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY = 10_000
"""New objects."""


@contextmanager
def without_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if gc.get_count()[0] > _MANY:
                gc.collect(1)  # one look takes them to the oldest generation, where the collector would need two
            gc.enable()


@functools.cache
def freeze_once(pid: int) -> None:
    """Leave all that a new worker holds out of later collections, each of which would stall it for 0.2 s."""
    gc.freeze()
