"""Notes between ranks, through the process group's key-value store.

Unlike a collective, nothing here waits for another rank, so no use of it can hang a job.
"""

from __future__ import annotations

import os
from typing import Any

import torch.distributed as dist
from torch.utils.data import get_worker_info


def is_open() -> bool:
    """A forked worker inherits the store's connection, and must leave it alone."""
    return dist.is_available() and dist.is_initialized() and get_worker_info() is None


def first_posted(key: str, value: str) -> str:
    """Post `value` unless some rank has been before us, and return the one that stands."""
    return bytes(_store().compare_set(_key(key), "", value)).decode()


def post(key: str, value: str) -> None:
    _store().set(_key(key), value)


def posted(key: str) -> str | None:
    return bytes(_store().get(_key(key))).decode() if _store().check([_key(key)]) else None


def _store() -> Any:
    return dist.distributed_c10d._get_default_store()


def _key(key: str) -> str:
    """torchrun's store outlives a restart of its ranks."""
    return f"asrdata/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{key}"
