"""A value that a main process sets for its workers."""

from __future__ import annotations

from typing import Generic, TypeVar

from torch.utils.data import get_worker_info

from asrdata.engine.sync.shared_cells import SharedCells

_T = TypeVar("_T")
_LATEST, _CHOSEN = 0, 1
"""The cells: the last two values that were set, and which of them this iteration uses."""


class SharedValue(Generic[_T]):
    """A value that the main process sets for the next iteration, and that reaches persistent workers too."""

    def __init__(self, value: _T) -> None:
        self.value, self.changes = value, 0
        self._cells, self._iterations = SharedCells(), 0

    def set(self, value: _T) -> None:
        self.value, self.changes = value, self.changes + 1
        self._cells.update(_LATEST, lambda old: (old[-1:] if old else []) + [(self.changes, value)])

    def take(self) -> _T:
        """The value for the iteration that starts now. A new worker keeps the one that it was started with."""
        if (info := get_worker_info()) is None:
            return self.value
        self._iterations += 1
        if self._iterations > 1 and (posted := self._cells.get(_LATEST)):
            # Workers start at different moments. So that a change in between cannot split them, the first decides.
            iteration = info.seed - info.id, self._iterations
            latest = posted[-1][0]
            _, chosen = self._cells.update(
                _CHOSEN, lambda old: old if old and old[0] == iteration else (iteration, latest)
            )
            self.value = dict(self._cells.get(_LATEST)).get(chosen, posted[-1][1])
        return self.value
