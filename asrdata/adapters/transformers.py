"""The Hugging Face `Trainer`."""

from __future__ import annotations

import functools
import json
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from asrdata.dependencies import require
from asrdata.engine import Loader, Pipeline, Position, outline
from asrdata.errors import ConfigError
from asrdata.model.batch import Batch
from asrdata.model.sample import Sample
from asrdata.storage.atomic import replacing

if TYPE_CHECKING:
    _Trainer = Any
else:
    _Trainer = object

_STATE_FILE = "asrdata_state.json"
_TRAINING_MEMBERS = (
    "get_train_dataloader",
    "get_resumed_dataloader",
    "get_batch_samples",
    "training_step",
    "compute_loss",
    "_save_rng_state",
    "_load_optimizer_and_scheduler",
)


class HuggingFaceMixin(_Trainer):  # type: ignore[misc]
    """Lets a Hugging Face trainer take pipelines as its datasets.

    Put it before `Trainer` or `Seq2SeqTrainer` among the bases of your class. It needs the `accelerate` extra.

    - `data_collator` gets each `Batch` and returns the model's arguments. If the pipeline has no batching stage, it
      gets lists of samples, of the per-device batch size. The collators of `transformers` are refused.
    - The trainer's `dataloader_...` arguments set the workers, so give the pipeline itself and not a `Loader`.
    - Give `max_steps`, since a pipeline has no length. Epochs advance by themselves, and the `epoch` that the trainer
      logs does not follow them.
    - Each checkpoint has the position in `asrdata_state.json`, so resuming decodes nothing twice.
      `ignore_data_skip=True` starts the data afresh.
    - The loss of a filler is zeroed.
    - `evaluate` and `predict` give `compute_metrics` every sample once, also when the ranks' batches differ in size.
      `eval_loss` is the mean over batches. They refuse `batch_eval_metrics` and endless pipelines.

    This class relies on a few private members of the trainer, and is tested with Transformers 5.27.1 and Accelerate
    1.16. If a release lacks one, a `ConfigError` names the member and the version before training starts. If a release
    no longer calls one, that error comes within the first step or at the first checkpoint.

    Examples:
        ```py
        class Trainer(ad.HuggingFaceMixin, transformers.Seq2SeqTrainer):
            pass


        Trainer(model, settings, data_collator=to_inputs, train_dataset=train, eval_dataset=dev).train()
        ```
    """

    _training: _Batches | None = None
    _before_step: tuple[int, Position] | None = None
    """The step in progress, and the position before its batches."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        earlier = cls.__mro__[: cls.__mro__.index(HuggingFaceMixin)]
        if any(base.__module__.startswith("transformers.") for base in earlier):
            raise ConfigError(f"HuggingFaceMixin must come first among the bases of {cls.__name__}")

    def train(self, *args: Any, **options: Any) -> Any:
        """Train, and stop if the trainer lacks or passes over a method that the loader's state depends on."""
        if not isinstance(self.train_dataset, Pipeline):
            return super().train(*args, **options)
        self._require_members(*_TRAINING_MEMBERS)
        self._training = None
        self.add_callback(watcher := _watcher(self))
        try:
            return super().train(*args, **options)
        finally:
            self.remove_callback(watcher)

    def get_train_dataloader(self) -> Any:
        self._training = self._batches(self.train_dataset, self.args.train_batch_size, is_training=True)
        self._before_step = None
        if self._training is None:
            return super().get_train_dataloader()
        return self._training

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        dataset = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        return self._batches(dataset, self.args.eval_batch_size) or super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        return self._batches(test_dataset, self.args.eval_batch_size) or super().get_test_dataloader(test_dataset)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """Skip no batches: the loader has its state. The trainer would decode and discard all since the first step."""
        if not self._training:
            return super().get_resumed_dataloader(dataloader, num_batches)
        self._training.called.add("get_resumed_dataloader")
        return dataloader

    def get_batch_samples(self, *args: Any, **options: Any) -> Any:
        if self._training:
            self._training.called.add("get_batch_samples")
            self._before_step = self.state.global_step, self._training.loader._position()
        return super().get_batch_samples(*args, **options)

    def training_step(self, *args: Any, **options: Any) -> Any:
        if self._training:
            self._training.called.add("training_step")
        if not (self._training and self._training.fillers.popleft()):
            return super().training_step(*args, **options)
        # On the instance, so that it also covers a subclass's own loss.
        compute_loss = self.compute_loss  # type: ignore[has-type]
        self.compute_loss = lambda *args, **options: compute_loss(*args, **options) * 0
        try:
            return super().training_step(*args, **options)
        finally:
            del self.compute_loss

    def evaluation_loop(self, dataloader: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(dataloader, _Batches):
            return super().evaluation_loop(dataloader, *args, **options)
        if self.args.batch_eval_metrics:
            raise ConfigError("batch_eval_metrics would never learn which batch of a pipeline is the last")
        self.gather_function = functools.partial(_gather, self.accelerator, dataloader)
        output = super().evaluation_loop(dataloader, *args, **options)
        if output.predictions is not None:
            dataloader.expect("gather_function")
        return output

    def _save_rng_state(self, output_dir: str) -> None:
        """Also save the loader's state. The trainer calls this last before `trainer_state.json`, if it can resume."""
        super()._save_rng_state(output_dir)
        if self._training:
            self._training.called.add("_save_rng_state")
        if self._training and self.args.should_save:
            loader = self._training.loader
            # A checkpoint on SIGTERM comes between fetching a step's batches and the optimiser.
            step, before = self._before_step or (None, loader._position())
            position = before if step == self.state.global_step else loader._position()
            state = json.dumps(loader._state_at(position))
            with replacing(Path(output_dir, _STATE_FILE)) as part:
                part.write_text(state)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is None or not self._training or self.args.ignore_data_skip:
            return
        if not (path := Path(checkpoint, _STATE_FILE)).exists():
            raise ConfigError(f"{path} is missing, so the data cannot resume. ignore_data_skip=True starts it afresh")
        self._training.loader.load_state_dict(json.loads(path.read_text()))
        self._training.called.add("_load_optimizer_and_scheduler")

    def _require_members(self, *names: str) -> None:
        for name in names:
            if not hasattr(super(), name):
                raise _unsupported(f"has no Trainer.{name}")

    def _batches(self, dataset: Any, batch_size: int, is_training: bool = False) -> _Batches | None:
        if isinstance(dataset, Loader):
            raise ConfigError("give the trainer the pipeline itself, and dataloader_num_workers among its arguments")
        if not isinstance(dataset, Pipeline):
            return None
        if outline(dataset).endless and not is_training:
            raise ConfigError(
                "evaluation would never end on a mix or a repeated pipeline. Chain corpora with +, "
                "or give a NeMo config force_finite"
            )
        if getattr(self.data_collator, "__module__", "").startswith("transformers."):
            raise ConfigError(
                "give the trainer a data_collator that turns a Batch, or samples, into the model's arguments"
            )
        if not is_training:
            self._require_members("evaluation_loop")
        args = self.args
        loader = Loader(
            dataset.options(even=True),  # the trainer's ranks meet at every step, also in evaluation
            args.dataloader_num_workers,
            batch_size=None if outline(dataset).batched else batch_size,
            collate_fn=functools.partial(_collate, self.data_collator),
            pin_memory=args.dataloader_pin_memory,
            persistent_workers=args.dataloader_persistent_workers and is_training,
            prefetch_factor=args.dataloader_prefetch_factor,
            multiprocessing_context=args.dataloader_multiprocessing_context,
            # Otherwise starting the workers draws from the global generator, and dropout differs after resuming.
            generator=torch.Generator().manual_seed(args.seed + args.process_index),
        )
        return _Batches(loader)


class _Batches:
    """A loader without `set_epoch`, since the trainer counts epochs from 0 again on resuming."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self.fillers: deque[bool] = deque()
        """For each batch that has been fetched and not trained on, whether it is a filler."""
        self.called: set[str] = set()
        """The mixin's methods that the trainer has called."""

    def expect(self, name: str) -> None:
        """Raise unless the trainer has called this method since it was last expected."""
        if name not in self.called:
            raise _unsupported(f"(or a subclass of its trainer) did not call Trainer.{name}")
        self.called.remove(name)

    def __iter__(self) -> Iterator[Any]:
        self.fillers.clear()
        for inputs, is_filler in self.loader._rest_or_next_epoch():
            self.fillers.append(is_filler)
            yield inputs


def _watcher(trainer: HuggingFaceMixin) -> Any:
    """A callback, which is public interface, that checks the trainer's calls to the mixin."""

    def batches() -> _Batches:
        if trainer._training is None:
            raise _unsupported("(or a subclass of its trainer) did not call Trainer.get_train_dataloader")
        return trainer._training

    class Watcher(require("transformers", "accelerate", "HuggingFaceMixin").TrainerCallback):  # type: ignore[misc]
        def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            training = batches()
            self.resumed_at = 0 if args.ignore_data_skip else state.global_step
            if self.resumed_at:
                training.expect("_load_optimizer_and_scheduler")

        def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            batches().expect("get_batch_samples")
            if 0 < self.resumed_at == state.global_step < args.max_steps:
                batches().expect("get_resumed_dataloader")

        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if type(trainer).training_step is HuggingFaceMixin.training_step:  # a subclass may have its own step
                batches().expect("training_step")

        def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if not args.save_only_model:
                batches().expect("_save_rng_state")

    return Watcher()


def _unsupported(fault: str) -> ConfigError:
    version = require("transformers", "accelerate", "HuggingFaceMixin").__version__
    return ConfigError(
        f"transformers {version} {fault}, which HuggingFaceMixin needs to deliver every sample once and to resume. "
        "Install a release that this version of asrdata is tested with, or a newer asrdata"
    )


def _collate(collator: Callable[[Any], Any], batch: Batch | list[Sample]) -> tuple[Any, bool]:
    return collator(batch), batch.is_filler if isinstance(batch, Batch) else batch[0].is_filler


def _gather(accelerator: Any, batches: _Batches, tensors: Any) -> Any:
    """Gather the ranks' rows, without fillers. Accelerate's own gather needs equally many from each rank."""
    batches.called.add("gather_function")

    def gather(tensor: torch.Tensor) -> torch.Tensor:
        counts = accelerator.gather(torch.tensor([0 if batches.fillers[-1] else len(tensor)], device=tensor.device))
        ranks = accelerator.gather(accelerator.pad_across_processes(tensor)).chunk(len(counts))
        return torch.cat([rows[:count] for rows, count in zip(ranks, counts.tolist(), strict=True)])

    return require("accelerate.utils", "accelerate", "evaluation").recursively_apply(gather, tensors)
