"""PyTorch Lightning."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from asrdata.engine import Loader, Pipeline, Position
from asrdata.errors import ConfigError
from asrdata.model.batch import Batch


class LightningLoader(Loader):
    """A `Loader` that stands where a Lightning trainer has got to, however far that has read ahead.

    For validation, testing and prediction, it starts from the beginning each time.
    """

    def __init__(self, trainer: Any, pipeline: Pipeline, num_workers: int = 0, **options: Any) -> None:
        if not hasattr(trainer, "fit_loop"):
            raise ConfigError(
                f"LightningLoader takes the Trainer first, not {type(trainer).__name__}. "
                "In a hook such as train_dataloader, that is self.trainer"
            )
        super().__init__(pipeline, num_workers, **options)
        self._trainer = trainer
        self._tracker: _Tracker | None = None
        self._is_loaded = False

    def state_dict(self, after: Batch | None = None) -> dict[str, Any]:
        """The position after the last optimiser step. A checkpoint holds no gradients of the batches since."""
        if after is None and self._tracker:
            return self._state_at(self._tracker.caught_up().stepped)
        return super().state_dict(after)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._tracker, self._is_loaded = None, True

    def __iter__(self) -> Iterator[Any]:
        """A generator, as Lightning also calls `iter` just to see whether it can, which would start the workers."""
        if self._trainer.state.status != "running":
            raise ConfigError("a LightningLoader works only within the trainer that it was given, which is not running")
        validation = self._trainer.fit_loop.epoch_loop.val_loop._combined_loader  # opened in training, on resuming
        if self._trainer.training and (validation is None or self not in validation.flattened):
            yield from self._train()
        else:
            self._restart()
            yield from map(_without_position, self._rest_of_epoch())

    def _train(self) -> Iterator[Any]:
        trainer = self._trainer
        if trainer.train_dataloader is not self:
            raise ConfigError(
                "a LightningLoader must be the only training loader: join several corpora with + or asrdata.mix"
            )
        if self._tracker and self._tracker.is_undone():
            self._restart()
            self._start_where_trainer_is(trainer.fit_loop)
        elif self._tracker:  # Lightning has thrown away what it had read ahead
            self.load_state_dict(self._state_at(self._tracker.caught_up().trained))
        elif not self._is_loaded:
            self._start_where_trainer_is(trainer.fit_loop)
        self._tracker = tracker = _Tracker(trainer, self._position())
        is_new_epoch = not trainer.fit_loop.epoch_loop.batch_progress.current.processed
        for item in self._rest_or_next_epoch() if is_new_epoch else self._rest_of_epoch():
            tracker.caught_up().ahead.append(self._position())
            yield _without_position(item)
        tracker.end_at(self._position())

    def _start_where_trainer_is(self, loop: Any) -> None:
        """Take the trainer's epoch, or the state that it left unloaded.

        Lightning does not load the state from a checkpoint made at its epoch's end, where ours may be part-way.
        """
        if loop._combined_loader_states_to_load and not self._trainer.reload_dataloaders_every_n_epochs:
            self.load_state_dict(loop._combined_loader_states_to_load.pop())
        elif epoch := loop.epoch_progress.current.processed:
            self.set_epoch(epoch)


class _Tracker:
    """Matches the batches handed out with Lightning's count of those that it has trained on."""

    def __init__(self, trainer: Any, start: Position) -> None:
        self._trainer = trainer
        self.ahead: deque[Position] = deque()
        self.trained = self.stepped = start
        self._batches, self._steps = self._counts()
        # Such a step fetches its own batches, as many as it likes, and nothing reads ahead of it.
        self._step_fetches = "dataloader_iter" in inspect.signature(trainer.lightning_module.training_step).parameters

    def caught_up(self) -> _Tracker:
        batches, steps = self._counts()
        if batches > self._batches:
            for _ in range(len(self.ahead) if self._step_fetches else batches - self._batches):
                self.trained = self.ahead.popleft()
            if steps > self._steps or self._trainer.accumulate_grad_batches == 1:
                self.stepped = self.trained
            self._batches, self._steps = batches, steps
        return self

    def is_undone(self) -> bool:
        """Whether the trainer has been wound back, as after a search for a learning rate."""
        return self._counts()[0] < self._batches

    def end_at(self, next_epoch: Position) -> None:
        """Make the position after the last batch the start of the next epoch, which is where Lightning resumes."""
        if self.caught_up().ahead:
            self.ahead[-1] = next_epoch
        else:
            self.trained = self.stepped = next_epoch

    def _counts(self) -> tuple[int, int]:
        return self._trainer.fit_loop.epoch_loop.batch_progress.total.processed, self._trainer.global_step


def _without_position(item: Any) -> Any:
    """Drop a batch's position. Lightning rebuilds a batch to change its precision, and fails on that dataclass."""
    if isinstance(item, Batch):
        item.position = None
    return item
