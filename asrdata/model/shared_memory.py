"""The memory in which a worker pads a batch, and which its main process then reads without a copy.

New shared memory costs several times more than decoding WAV into it, so a worker keeps a few segments and reuses them.
Each tensor has a descriptor of its own with a lock on its segment. torch passes that descriptor on, and the kernel
frees the lock when the last process lets go of the tensor.
"""

from __future__ import annotations

import fcntl
import functools
import mmap
import os
import weakref
from collections import deque
from contextlib import suppress
from typing import Any, cast

import torch
from torch.utils.data import get_worker_info

SMALL_BYTES = 64 << 10
"""Below this, a tensor is quicker to pickle than to share."""
_SEGMENTS = 12


def allocate(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """An empty tensor, and a view of it that is quicker to write to. The view must not be kept."""
    size = torch.Size(shape).numel() * dtype.itemsize
    if get_worker_info() is None or device.type != "cpu" or size < SMALL_BYTES:
        return (tensor := torch.empty(shape, dtype=dtype, device=device)), tensor
    if hasattr(os, "memfd_create") and torch.multiprocessing.get_sharing_strategy() == "file_descriptor":
        with suppress(OSError):  # a sandbox may lack /proc
            segment = _free_segment(size)
            return _shaped(segment.lend(size), shape, dtype), segment.memory[:size].view(dtype).view(shape)
    return (tensor := _shaped(torch.UntypedStorage._new_shared(size), shape, dtype)), tensor


class _Segment:
    def __init__(self, size: int) -> None:
        self._descriptor = os.memfd_create("asrdata-batch")
        weakref.finalize(self, os.close, self._descriptor)
        os.ftruncate(self._descriptor, size)
        self.memory = torch.frombuffer(mmap.mmap(self._descriptor, size), dtype=torch.uint8)

    def is_free(self) -> bool:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        return True

    def lend(self, size: int) -> torch.UntypedStorage:
        with open(f"/proc/self/fd/{self._descriptor}", "r+b", buffering=0) as file:  # a duplicate would share our lock
            fcntl.flock(file, fcntl.LOCK_SH)
            if self.is_free():
                raise OSError("locks have no effect here")
            storage: torch.UntypedStorage = cast("Any", torch.UntypedStorage)._new_shared_fd_cpu(file.fileno(), size)
            return storage


def _free_segment(size: int) -> _Segment:
    """A much larger one is passed over, since whoever keeps the tensor keeps all of it."""
    segments = _segments_of(os.getpid())
    fitting = (each for each in segments if size <= len(each.memory) <= 3 * size and each.is_free())
    if (segment := next(fitting, None)) is None:
        segment = _Segment(size + size // 4)
    else:
        segments.remove(segment)
    segments.appendleft(segment)
    return segment


@functools.cache
def _segments_of(pid: int) -> deque[_Segment]:
    return deque(maxlen=_SEGMENTS)


def _shaped(storage: torch.UntypedStorage, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(0, dtype=dtype).set_(storage).view(shape)
