"""PyTorch Lightning."""

from __future__ import annotations

import copy
import inspect
import operator
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from asrdata.engine import Loader, Pipeline, Position
from asrdata.errors import ConfigError
from asrdata.model.batch import Batch

_MEMBERS = (
    "fit_loop._combined_loader_states_to_load",
    "fit_loop.on_save_checkpoint",
    "fit_loop.on_load_checkpoint",
    "fit_loop.restarting",
    "fit_loop.epoch_progress.current.processed",
    "fit_loop.epoch_loop.batch_progress.current.processed",
    "fit_loop.epoch_loop.batch_progress.total.processed",
    "fit_loop.epoch_loop.val_loop._combined_loader",
)
"""What is used of a trainer beyond its documented interface."""


class LightningLoader(Loader):
    """A `Loader` for PyTorch Lightning, whose position is saved in the trainer's checkpoints.

    It works with `lightning` and with `pytorch_lightning`.

    - A checkpoint holds the position after the last optimiser step, whatever Lightning has read ahead or accumulated
      since. Lightning saves only rank 0's state, which resumes on any number of ranks.
    - Epochs advance by themselves. With `limit_train_batches`, each of Lightning's epochs goes on where the last one
      stopped, which suits a mix or `.repeat()`.
    - It must be the only training loader. Join several corpora with `+` or `mix`.
    - For validation, testing and prediction, make another `LightningLoader`. It starts from the beginning each time.
      Leave out fillers when you score, or use the option `even=False` if the ranks do not meet in each step.

    Other ways into Lightning would lose or repeat data:

    | Use | What would happen | Result |
    |---|---|---|
    | A plain `Loader` | Checkpoints are a batch ahead; validation loses what the sanity check read | `ConfigError` |
    | Resuming a `StatefulDataLoader` | The same, and every rank loads rank 0's state | `ConfigError` |
    | Training on a plain `DataLoader` | Every epoch is alike; a checkpoint resumes at the start of one | A warning |

    With spawned workers, a `StatefulDataLoader` gets that warning in place of the error.

    This class relies on a few private members of the trainer, and is tested with Lightning 2.6. If a release lacks
    one, a `ConfigError` names the member and the version before training starts. If a release no longer calls one,
    that error comes within the first step or at the first checkpoint.

    Args:
        trainer: The Lightning `Trainer` that will run this loader. In a hook such as `train_dataloader`, it is
            `self.trainer`.
        pipeline: The pipeline to load.
        num_workers: How many worker processes this rank uses. With 0, it loads in the calling process.
        **options: The other arguments of `Loader`.

    Examples:
        ```py
        trainer = lightning.Trainer(max_epochs=10)
        trainer.fit(module, ad.LightningLoader(trainer, train, 4), ad.LightningLoader(trainer, dev, 2))
        ```
    """

    def __init__(self, trainer: Any, pipeline: Pipeline, num_workers: int = 0, **options: Any) -> None:
        if not hasattr(trainer, "fit"):
            raise ConfigError(
                f"LightningLoader takes the Trainer first, not {type(trainer).__name__}. "
                "In a hook such as train_dataloader, that is self.trainer"
            )
        for member in _MEMBERS:
            try:
                operator.attrgetter(member)(trainer)
            except AttributeError:
                raise _unsupported(trainer, f"has no Trainer.{member}") from None
        super().__init__(pipeline, num_workers, **options)
        self._trainer = trainer
        self._tracker: _Tracker | None = None
        self._is_loaded = self._is_saved = False

    def state_dict(self, after: Batch | None = None) -> dict[str, Any]:
        """Return the position after the last optimiser step. Lightning calls this when it saves a checkpoint.

        Batches that came after that step are delivered again on resuming, since a checkpoint does not hold their
        gradients.

        Args:
            after: As for `Loader.state_dict`. Leave it out during training: the batches that Lightning gets do not
                carry their position.
        """
        self._is_saved = True
        if after is None and self._tracker:
            return self._state_at(self._tracker.caught_up().stepped)
        return super().state_dict(after)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved position. Lightning calls this when `fit` is given a `ckpt_path`.

        Resuming part-way from a checkpoint that lacks this loader's state is a `ConfigError`, because the epoch would
        start again. To start the data afresh, call `loader.load_state_dict(loader.state_dict())` before `fit`.

        Args:
            state: What `state_dict` returned.
        """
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
        if not self._tracker:
            self._try_a_checkpoint(trainer.fit_loop)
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
            tracker.hand_out(self._position())
            yield _without_position(item)
        tracker.end_at(self._position())

    def _try_a_checkpoint(self, loop: Any) -> None:
        """Raise unless Lightning asks for the state when it saves, and keeps it for us when it loads."""
        self._is_saved = False
        saved = loop.on_save_checkpoint()
        if not self._is_saved:
            raise _unsupported(self._trainer, "does not call the loader's state_dict in fit_loop.on_save_checkpoint")
        trial = copy.copy(loop)
        trial._combined_loader_states_to_load = []
        trial.on_load_checkpoint(saved)
        if not trial._combined_loader_states_to_load:
            raise _unsupported(self._trainer, "does not fill fit_loop._combined_loader_states_to_load on loading")

    def _start_where_trainer_is(self, loop: Any) -> None:
        """Take the trainer's epoch, or the state that it left unloaded.

        Lightning does not load the state from a checkpoint made at its epoch's end, where ours may be part-way.
        """
        if loop._combined_loader_states_to_load and not self._trainer.reload_dataloaders_every_n_epochs:
            self.load_state_dict(loop._combined_loader_states_to_load.pop())
        elif loop.restarting and loop.epoch_loop.batch_progress.total.processed:
            raise ConfigError(
                f"{_release(self._trainer)} resumed without calling the loader's load_state_dict: either the "
                "checkpoint was made with another kind of loader, or asrdata does not support this release. "
                "To start the data afresh, call loader.load_state_dict(loader.state_dict()) before fit"
            )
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

    def hand_out(self, after: Position) -> None:
        """Note the position after a batch that Lightning has fetched."""
        self.caught_up().ahead.append(after)
        if self._trainer.global_step > self._steps and not self._step_fetches:
            raise _unsupported(self._trainer, "does not count steps in fit_loop.epoch_loop.batch_progress.total")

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


def _unsupported(trainer: Any, fault: str) -> ConfigError:
    return ConfigError(
        f"{_release(trainer)} {fault}, which LightningLoader needs to save and load its position. "
        "Install a release that this version of asrdata is tested with, or a newer asrdata"
    )


def _release(trainer: Any) -> str:
    """The name and version of the package that the trainer's class derives from."""
    packages = [kind.__module__.partition(".")[0] for kind in type(trainer).__mro__]
    name = next((name for name in packages if name in ("lightning", "pytorch_lightning")), None)
    return f"{name} {sys.modules[name].__version__}" if name else type(trainer).__name__


def _without_position(item: Any) -> Any:
    """Drop a batch's position. Lightning rebuilds a batch to change its precision, and fails on that dataclass."""
    if isinstance(item, Batch):
        item.position = None
    return item
