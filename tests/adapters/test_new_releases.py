"""Releases of the trainers that have lost a member which an adapter needs, or no longer call it."""

import operator
import re
import sys

import lightning
import pytest
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loops.fit_loop import _FitLoop
from lightning.pytorch.loops.progress import _BatchProgress
from lightning.pytorch.utilities import CombinedLoader

import asrdata as ad
from tests.adapters import test_lightning as lit
from tests.adapters import test_transformers as hf
from tests.adapters.test_transformers import _fresh_accelerator  # noqa: F401

pytestmark = lit.pytestmark


def refused(package, member):
    return pytest.raises(ad.ConfigError, match=f"{package.__name__} {re.escape(package.__version__)} .*{member}")


def bypassing(member):
    """A trainer in which Transformers' own code calls its own `member`, and not the mixin's."""

    class Bypassing(hf.Trainer):
        def __getattribute__(self, name):
            if name == member and sys._getframe(1).f_globals["__name__"].startswith("transformers."):
                if name == "gather_function":
                    return self.accelerator.gather_for_metrics
                return getattr(transformers.Trainer, name).__get__(self)
            return super().__getattribute__(name)

    return Bypassing


@pytest.mark.parametrize(
    "member",
    [
        "get_train_dataloader",
        "get_resumed_dataloader",
        "get_batch_samples",
        "training_step",
        "compute_loss",
        "_save_rng_state",
        "_load_optimizer_and_scheduler",
    ],
)
def test_transformers_without_a_member_does_not_start(tmp_path, monkeypatch, member):
    monkeypatch.delattr(transformers.Trainer, member)
    trainer = hf.trainer_of(tmp_path, hf.pipeline())
    with refused(transformers, member):
        trainer.train()
    assert trainer.model.trained == []


@pytest.mark.parametrize(
    ("member", "steps"),
    [("get_train_dataloader", 0), ("get_batch_samples", 0), ("training_step", 1), ("_save_rng_state", 2)],
)
def test_transformers_that_bypasses_a_member_stops_by_the_first_checkpoint(tmp_path, member, steps):
    trainer = hf.trainer_of(tmp_path, hf.SAMPLES.options(world_size=1), bypassing(member), max_steps=4, save_steps=2)
    with refused(transformers, member):
        trainer.train()
    assert trainer.state.global_step == steps


@pytest.mark.parametrize("member", ["_load_optimizer_and_scheduler", "get_resumed_dataloader"])
def test_transformers_that_bypasses_a_member_does_not_resume(tmp_path, monkeypatch, member):
    def skip_one(self, batches, count):
        next(rest := iter(batches))
        return rest

    monkeypatch.setattr(transformers.Trainer, "get_resumed_dataloader", skip_one)
    hf.trainer_of(tmp_path, hf.pipeline()).train()
    trainer = hf.trainer_of(tmp_path, hf.pipeline(), bypassing(member), max_steps=3)
    with refused(transformers, member):
        trainer.train(True)
    assert trainer.model.trained == hf.epochs(1)[:2]


def test_transformers_that_evaluates_another_way(tmp_path, monkeypatch):
    with refused(transformers, "gather_function"):
        hf.trainer_of(tmp_path, None, bypassing("gather_function")).predict(hf.pipeline())
    monkeypatch.delattr(transformers.Trainer, "evaluation_loop")
    with refused(transformers, "evaluation_loop"):
        hf.trainer_of(tmp_path, None).predict(hf.pipeline())


def test_what_needs_no_call_is_not_refused(tmp_path):
    class OwnStep(hf.Trainer):
        def training_step(self, *args):
            return transformers.Trainer.training_step(self, *args)

    hf.trainer_of(tmp_path / "model", hf.pipeline(), save_only_model=True).train()
    (trainer := hf.trainer_of(tmp_path, hf.pipeline(), OwnStep, max_steps=2)).train()
    trainer.train()
    hf.trainer_of(tmp_path, hf.pipeline(), max_steps=2).train(True)  # it has ended already


@pytest.mark.parametrize(
    "member",
    [
        "fit_loop._combined_loader_states_to_load",
        "fit_loop.epoch_progress",
        "fit_loop.epoch_loop",
        "fit_loop.epoch_loop.batch_progress",
        "fit_loop.epoch_loop.batch_progress.current",
        "fit_loop.epoch_loop.batch_progress.total",
        "fit_loop.epoch_loop.val_loop._combined_loader",
    ],
)
def test_lightning_without_a_member_does_not_start(member):
    trainer, (owner, _, name) = lit.trainer_with(), member.rpartition(".")
    delattr(operator.attrgetter(owner)(trainer), name)
    with refused(lightning, member):
        ad.LightningLoader(trainer, lit.pipeline())


@pytest.mark.parametrize(
    ("owner", "bypassed", "named", "steps"),
    [
        (CombinedLoader, "_state_dicts", "state_dict", 0),
        (_FitLoop, "on_save_checkpoint", "on_save_checkpoint", 0),
        (_FitLoop, "on_load_checkpoint", "_combined_loader_states_to_load", 0),
        (_BatchProgress, "increment_processed", "batch_progress", 1),
    ],
)
def test_lightning_that_bypasses_a_member_stops_at_once(monkeypatch, owner, bypassed, named, steps):
    monkeypatch.setattr(owner, bypassed, lambda *_: {})
    trainer = lit.trainer_with(max_epochs=1)
    with refused(lightning, named):
        trainer.fit(lit.Recorder(), ad.LightningLoader(trainer, lit.pipeline()))
    assert trainer.global_step == steps


@pytest.fixture
def checkpoint(tmp_path):
    lit.fit(ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2, save_top_k=-1), max_epochs=1)
    return tmp_path / "step=2.ckpt"


def test_lightning_that_drops_the_state_does_not_resume(checkpoint, monkeypatch):
    monkeypatch.setattr(CombinedLoader, "_load_state_dicts", lambda *_: None)
    trainer, module = lit.trainer_with(max_epochs=1), lit.Recorder()
    with refused(lightning, "load_state_dict"):
        trainer.fit(module, ad.LightningLoader(trainer, lit.pipeline()), ckpt_path=checkpoint)
    assert module.trained == lit.epochs(1)[:4]

    trainer, module = lit.trainer_with(max_steps=3), lit.Recorder()
    loader = ad.LightningLoader(trainer, lit.pipeline())
    loader.load_state_dict(loader.state_dict())
    trainer.fit(module, loader, ckpt_path=checkpoint)
    assert module.trained == lit.epochs(1)[:4] + lit.epochs(1)[:2]


def test_a_state_that_lightning_leaves_unloaded_is_loaded(checkpoint, monkeypatch):
    monkeypatch.setattr(_FitLoop, "_load_combined_loader_states", lambda *_: None)
    assert lit.fit(resume=checkpoint, max_epochs=2).trained == lit.epochs(2)
    with refused(lightning, "load_state_dict"):
        lit.fit(resume=checkpoint, max_epochs=2, reload_dataloaders_every_n_epochs=1)
