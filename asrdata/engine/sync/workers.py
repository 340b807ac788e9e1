"""Running a DataLoader, and replacing its persistent workers when they can no longer be relied on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader


class Workers:
    """DataLoader would go on asking a persistent worker that has died or is stuck, and fail each time."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader = loader

    def start(self) -> Iterator[Any]:
        """Begin an iteration, on new workers if the last one failed or a worker has died since."""
        kept: Any = getattr(self._loader, "_iterator", None)
        # A death is raised from a signal handler, so perhaps in the trainer's code and not in ours.
        if kept is not None and not all(worker.is_alive() for worker in kept._workers):
            self._stop(kept)
        try:
            return self._watched(iter(self._loader))
        except (Exception, KeyboardInterrupt):
            self._stop(kept)
            raise

    def _watched(self, items: Iterator[Any]) -> Iterator[Any]:
        try:
            yield from items
        except (Exception, KeyboardInterrupt):
            self._stop(items)
            raise

    def _stop(self, iterator: Any) -> None:
        """End its workers now. Left to the garbage collector, that would later stall the trainer for seconds."""
        self._loader._iterator = None
        if hasattr(iterator, "_shutdown_workers"):
            with contextlib.suppress(RuntimeError):  # the news of another worker's death
                iterator._shutdown_workers()
