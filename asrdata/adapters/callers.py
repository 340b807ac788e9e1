"""Refusing trainers that would lose samples without a sign.

They tell a dataset nothing about themselves, so they are known by the call stack. Only errors and warnings depend
on it, never what is delivered.
"""

from __future__ import annotations

import sys
import traceback
import warnings

from asrdata.errors import ConfigError

_ACCELERATE = "accelerate.data_loader"
_LIGHTNING = ("lightning.pytorch.", "pytorch_lightning.")
_BETWEEN = (__name__, "asrdata.engine.", "torch.", "torchdata.", "multiprocessing.")
_USE_LIGHTNING_LOADER = "give Lightning asrdata.LightningLoader(trainer, pipeline, num_workers=...)"


def check_pipeline_caller(world_size: int | None) -> None:
    """Refuse Accelerate, and warn of Lightning, when a pipeline is iterated or pickled for workers.

    `world_size` is the pipeline's option. A forked worker still has the stack of its parent.
    """
    refuse_accelerate(world_size)
    lightning = _lightning_callers()
    if "loops.fit_loop" in lightning and "loops.evaluation_loop" not in lightning:
        warnings.warn(
            "Lightning sets no epoch on a DataLoader's dataset, so unless you call set_epoch every epoch is alike, "
            f"and a checkpoint resumes at the start of one. Instead, {_USE_LIGHTNING_LOADER}",
            stacklevel=1,
        )


def refuse_accelerate(world_size: int | None) -> None:
    """Raise if Accelerate is the caller; on one process too, so that a trial fails as the real job would."""
    if world_size != 1 and _ACCELERATE in _modules():
        raise ConfigError(
            "Accelerate deals a dataset to the ranks, and a pipeline has done so already, so samples would be lost. "
            "Iterate asrdata.Loader(pipeline), which needs no `prepare`, and pass it to "
            "accelerator.register_for_checkpointing. For the Hugging Face Trainer, derive from "
            "asrdata.HuggingFaceMixin and pass the pipeline as train_dataset"
        )


def refuse_lightning(what: str) -> None:
    if _lightning_callers():
        raise ConfigError(
            f"Lightning reads {what} ahead of its step, so resuming would lose a batch: {_USE_LIGHTNING_LOADER}"
        )


def _lightning_callers() -> list[str]:
    """Lightning's modules, if it is Lightning that asks, and not an adapter or the user's code within Lightning."""
    modules = [name for name in _modules() if not name.startswith(_BETWEEN)]
    if not modules or not modules[0].startswith(_LIGHTNING):
        return []
    return [name.removeprefix(root) for name in modules for root in _LIGHTNING if name.startswith(root)]


def _modules() -> list[str]:
    """The modules on the call stack, innermost first."""
    return [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe())]
