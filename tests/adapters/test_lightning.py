"""On one process, from every checkpoint that Lightning can write. `tests/recipes` runs two ranks."""

import itertools

import lightning
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint, OnExceptionCheckpoint
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import asrdata as ad
from tests.corpus import ids

pytestmark = [pytest.mark.xdist_group("trainers"), pytest.mark.filterwarnings("ignore::UserWarning:.*lightning.*")]

SAMPLES = ad.Pipeline([ad.Sample(str(number), features=torch.ones(1, 1)) for number in range(9)])


def pipeline():
    return SAMPLES.then(ad.Shuffle(), ad.BatchBySize(2))


def epochs(count):
    loader = ad.Loader(pipeline())
    return [name for _ in range(count) for name in ids(loader)]


def recorder(package=lightning):
    class Recorder(package.LightningModule):
        """What it has trained on is saved with its weights, and a batch counts once the optimiser has stepped."""

        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))
            self.trained, self.pending, self.validated = [], [], []

        def training_step(self, batch):
            self.pending += batch.ids
            return self.weight * batch.features.sum()

        def on_before_optimizer_step(self, optimizer):
            self.trained, self.pending = self.trained + self.pending, []

        def on_validation_start(self):
            self.validated.append([])

        def validation_step(self, batch):
            self.validated[-1] += batch.ids

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

        def on_save_checkpoint(self, checkpoint):
            checkpoint["trained"] = self.trained

        def on_load_checkpoint(self, checkpoint):
            self.trained = checkpoint["trained"]

    return Recorder


Recorder = recorder()


def trainer_with(*callbacks, package=lightning, **settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = any(isinstance(callback, Checkpoint) for callback in callbacks)
    return package.Trainer(
        accelerator="cpu", callbacks=list(callbacks), enable_checkpointing=saves, **quiet, **settings
    )


def fit(*callbacks, source=pipeline, validate=False, resume=None, module=Recorder, workers=0, **settings):
    trainer, module = trainer_with(*callbacks, **settings), module()
    validation = ad.LightningLoader(trainer, pipeline()) if validate else None
    trainer.fit(module, ad.LightningLoader(trainer, source(), workers), validation, ckpt_path=resume)
    return module


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"validate": True},
        {"accumulate_grad_batches": 2},
        {"accumulate_grad_batches": 3, "validate": True, "val_check_interval": 2},
        {"limit_train_batches": 5},
    ],
    ids=str,
)
def test_every_checkpoint_resumes_with_the_next_batch(tmp_path, settings):
    by_step = ModelCheckpoint(tmp_path, "step-{step}", every_n_train_steps=1, save_top_k=-1)
    by_epoch = ModelCheckpoint(tmp_path, "end-{step}", save_top_k=-1)
    assert fit(by_step, by_epoch, max_epochs=2, **settings).trained == epochs(2)
    checkpoints = sorted(tmp_path.iterdir())
    assert len(checkpoints) >= 6
    for checkpoint in checkpoints:
        assert fit(resume=checkpoint, max_epochs=3, **settings).trained == epochs(3), checkpoint.name


def test_a_checkpoint_of_a_failed_step_repeats_what_the_optimiser_has_not_seen(tmp_path):
    class Failing(Recorder):
        def training_step(self, batch, batch_idx):
            if batch_idx == 3:
                raise MemoryError
            return super().training_step(batch)

    with pytest.raises(MemoryError):
        fit(OnExceptionCheckpoint(tmp_path), module=Failing, max_epochs=1, accumulate_grad_batches=2)
    resumed = fit(resume=tmp_path / "on_exception.ckpt", max_epochs=1, accumulate_grad_batches=2, workers=2)
    assert resumed.trained == epochs(1)


def test_limited_epochs_continue_an_endless_pipeline(tmp_path):
    settings = {"source": lambda: pipeline().repeat(), "limit_train_batches": 3}
    assert fit(ModelCheckpoint(tmp_path, "last"), max_epochs=2, **settings).trained == epochs(2)[:11]
    resumed = fit(resume=tmp_path / "last.ckpt", max_epochs=4, **settings)
    assert resumed.trained == ids(itertools.islice(pipeline().repeat(), 12))


def test_an_epoch_that_is_cut_short_loses_no_batch_read_ahead():
    class Stop(lightning.Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop = trainer.global_step == 2

    trainer, module = trainer_with(Stop(), max_steps=10, max_epochs=-1), Recorder()
    loader = ad.LightningLoader(trainer, pipeline())
    trainer.fit(module, loader)
    trainer.should_stop = False
    trainer.fit(module, loader)
    assert module.trained == epochs(2)


def test_loaders_made_anew_for_each_epoch_move_on():
    class Data(lightning.LightningDataModule):
        def train_dataloader(self):
            return ad.LightningLoader(self.trainer, pipeline())

    trainer_with(max_epochs=3, reload_dataloaders_every_n_epochs=1).fit(module := Recorder(), Data())
    assert module.trained == epochs(3)


def test_a_step_that_fetches_its_own_batches(tmp_path):
    class Fetching(Recorder):
        def training_step(self, dataloader_iter):
            return sum(Recorder.training_step(self, next(dataloader_iter)[0]) for _ in range(2))

    settings = {"module": Fetching, "source": lambda: pipeline().repeat()}
    fit(ModelCheckpoint(tmp_path, "last", every_n_train_steps=2), max_steps=2, **settings)
    assert fit(resume=tmp_path / "last.ckpt", max_steps=5, **settings).trained == epochs(2)


def test_validation_starts_again_after_the_sanity_check():
    assert fit(validate=True, max_epochs=2).validated == [epochs(1)[:4], epochs(1), epochs(1)]


def test_lightning_can_change_the_precision_of_a_batch():
    assert fit(max_epochs=1, precision="64-true").trained == epochs(1)


def test_the_package_under_its_older_name():
    trainer, module = trainer_with(package=pytorch_lightning, max_epochs=2), recorder(pytorch_lightning)()
    with pytest.raises(ad.ConfigError, match="LightningLoader"):
        trainer.fit(module, ad.Loader(pipeline()))
    trainer = trainer_with(package=pytorch_lightning, max_epochs=2)
    trainer.fit(module, ad.LightningLoader(trainer, pipeline()))
    assert module.trained == epochs(2)


def test_wrong_uses_name_the_right_one(tmp_path):
    with pytest.raises(ad.ConfigError, match=r"lose a batch.*LightningLoader"):
        trainer_with(max_epochs=1).fit(Recorder(), ad.Loader(pipeline()))
    with pytest.raises(ad.ConfigError, match="Trainer first"):
        ad.LightningLoader(pipeline(), 2)
    trainer = trainer_with(max_epochs=1)
    with pytest.raises(ad.ConfigError, match="not running"):
        trainer_with(max_epochs=1).fit(Recorder(), ad.LightningLoader(trainer, pipeline()))
    with pytest.raises(ad.ConfigError, match="only training loader"):
        trainer.fit(Recorder(), [ad.LightningLoader(trainer, pipeline()) for _ in range(2)])

    trainer = trainer_with(ModelCheckpoint(tmp_path, "last", every_n_train_steps=2), max_steps=2)
    with pytest.warns(UserWarning, match="every epoch is alike.*LightningLoader"):
        trainer.fit(Recorder(), StatefulDataLoader(pipeline(), batch_size=None))
    loader = StatefulDataLoader(pipeline(), batch_size=None)
    with pytest.raises(RuntimeError, match="combined_loader") as teardown:  # Lightning's own, on top of any there
        trainer_with(max_steps=4).fit(Recorder(), loader, ckpt_path=tmp_path / "last.ckpt")
    assert "LightningLoader" in str(teardown.value.__context__)


@pytest.mark.filterwarnings("error:Lightning sets no epoch")
def test_other_uses_within_lightning_pass():
    class Looking(Recorder):
        def on_train_start(self):
            self.seen = ids(ad.Loader(pipeline())) + ids(pipeline())

    trainer, module = trainer_with(max_epochs=1), Looking()
    trainer.fit(module, ad.LightningLoader(trainer, pipeline()), DataLoader(pipeline(), batch_size=None))
    assert module.seen == epochs(1) * 2
    assert module.validated[-1] == epochs(1)


@pytest.mark.parametrize("steps", [3, 7])
def test_a_search_for_the_learning_rate_uses_up_no_batch(tmp_path, steps):
    module, trainer = Recorder(), trainer_with(max_epochs=2, limit_val_batches=0, default_root_dir=tmp_path)
    loader = ad.LightningLoader(trainer, pipeline())
    Tuner(trainer).lr_find(module, loader, num_training=steps, update_attr=False, early_stop_threshold=None)
    trainer.fit(module, loader)
    assert module.trained == epochs(2)


def test_a_loader_in_use_goes_back_with_its_trainer(tmp_path):
    module, trainer = Recorder(), trainer_with(ModelCheckpoint(tmp_path, save_top_k=-1), max_epochs=3)
    loader = ad.LightningLoader(trainer, pipeline())
    trainer.fit(module, loader)
    trainer.fit(module, loader, ckpt_path=min(tmp_path.iterdir()))
    assert module.trained == epochs(3)
