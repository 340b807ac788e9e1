"""The Trainer and Accelerate on one process. `tests/recipes` runs two ranks."""

import errno
from pathlib import Path

import pytest
import torch
import transformers
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.state import AcceleratorState
from torch.utils.data import DataLoader

import asrdata as ad
from tests.corpus import ids

pytestmark = pytest.mark.xdist_group("trainers")

SAMPLES = ad.Pipeline([ad.Sample(str(number), labels=torch.tensor([number])) for number in range(9)])


class Trainer(ad.HuggingFaceMixin, transformers.Trainer):
    pass


class Recorder(torch.nn.Module):
    """What it has trained on is among its weights, so a checkpoint holds it."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.register_buffer("seen", torch.full((100,), -1))

    def forward(self, labels):
        if self.training:
            self.seen[len(self.trained) :][: len(labels)] = labels[:, 0]
        return {"loss": (self.weight * labels * torch.rand(1)).square().mean(), "logits": labels}

    @property
    def trained(self):
        return [str(number) for number in self.seen.tolist() if number >= 0]


def collate(batch):
    return {"labels": (batch if isinstance(batch, ad.Batch) else ad.collate(batch)).labels}


def pipeline():
    return SAMPLES.then(ad.Shuffle(), ad.BatchBySize(2))


def epochs(count):
    loader = ad.Loader(pipeline())
    return [name for _ in range(count) for name in ids(loader)]


def trainer_of(folder, dataset, kind=Trainer, **settings):
    defaults = {"max_steps": 1, "save_steps": 1, "learning_rate": 0.01, "per_device_train_batch_size": 2}
    arguments = transformers.TrainingArguments(folder, use_cpu=True, disable_tqdm=True, **defaults | settings)
    return kind(Recorder(), arguments, data_collator=collate, train_dataset=dataset)


@pytest.fixture(autouse=True)
def _fresh_accelerator():
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        (pipeline, {"max_steps": 10}),
        (pipeline, {"max_steps": 6, "gradient_accumulation_steps": 2}),
        (pipeline, {"max_steps": 10, "save_strategy": "epoch", "dataloader_num_workers": 2}),
        (lambda: SAMPLES.then(ad.Shuffle()), {"max_steps": 10, "save_steps": 3}),
    ],
    ids=["steps", "accumulating", "epochs", "unbatched"],
)
def test_every_checkpoint_resumes_to_the_same_weights(tmp_path, source, settings):
    (whole := trainer_of(tmp_path / "whole", source(), **settings)).train()
    assert whole.model.trained == epochs(2)
    checkpoints = set((tmp_path / "whole").iterdir()) - {tmp_path / f"whole/checkpoint-{settings['max_steps']}"}
    assert checkpoints
    for checkpoint in checkpoints:
        (resumed := trainer_of(tmp_path / "resumed", source(), **settings)).train(str(checkpoint))
        assert resumed.model.trained == epochs(2)
        assert resumed.model.weight == whole.model.weight


def test_a_checkpoint_within_a_step_repeats_the_step(tmp_path):
    """As `enable_jit_checkpoint` saves one on SIGTERM."""

    class Interrupt(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            if state.global_step == 1:
                first._save_checkpoint(first.model, trial=None)

    settings = {"max_steps": 3, "gradient_accumulation_steps": 2, "save_strategy": "no"}
    first = trainer_of(tmp_path, pipeline(), **settings)
    first.add_callback(Interrupt)
    first.train()
    (resumed := trainer_of(tmp_path, pipeline(), **settings)).train(True)
    assert resumed.model.trained == epochs(1)


def test_a_checkpoint_without_the_position_is_refused(tmp_path):
    trainer_of(tmp_path, pipeline()).train()
    (tmp_path / "checkpoint-1/asrdata_state.json").unlink()
    with pytest.raises(ad.ConfigError, match="ignore_data_skip"):
        trainer_of(tmp_path, pipeline(), max_steps=2).train(True)
    (afresh := trainer_of(tmp_path, pipeline(), max_steps=2, ignore_data_skip=True)).train(True)
    assert afresh.model.trained == epochs(1)[:2] * 2


def test_a_failed_write_leaves_the_earlier_state(tmp_path, monkeypatch):
    def half(path, text):
        path.write_bytes(text[:10].encode())
        raise OSError(errno.ENOSPC, "No space left on device")

    (trainer := trainer_of(tmp_path, pipeline())).train()
    folder = tmp_path / "checkpoint-1"
    names, state = set(folder.iterdir()), (folder / "asrdata_state.json").read_bytes()
    monkeypatch.setattr(Path, "write_text", half)
    with pytest.raises(ad.DataError, match=r"cannot write .*asrdata_state\.json.*No space left"):
        trainer._save_rng_state(str(folder))
    assert (set(folder.iterdir()), (folder / "asrdata_state.json").read_bytes()) == (names, state)


def test_a_filler_changes_no_weight(tmp_path):
    one = ad.Pipeline([ad.Sample("3", labels=torch.tensor([3]))]).then(ad.BatchBySize(1))
    for rank in range(2):
        (trainer := trainer_of(tmp_path, one.options(rank=rank, world_size=2))).train()
        assert trainer.model.trained == ["3"]
        assert (trainer.model.weight == 1) == (rank == 1)


def test_other_datasets_work_as_before(tmp_path):
    rows = [ad.Sample(str(number), labels=torch.tensor([number])) for number in range(4)]
    trainer_of(tmp_path, rows).train()
    (resumed := trainer_of(tmp_path, rows, max_steps=2)).train(True)
    assert sorted(resumed.model.trained) == list("0123")
    assert resumed.predict(rows).predictions[:, 0].tolist() == [0, 1, 2, 3]


def test_wrong_uses_of_the_trainer_name_the_right_one(tmp_path):
    for dataset in SAMPLES, pipeline(), ad.Loader(pipeline()):
        with pytest.raises(ad.ConfigError, match="HuggingFaceMixin"):
            trainer_of(tmp_path, dataset, transformers.Trainer).train()
    with pytest.raises(ad.ConfigError, match="the pipeline itself"):
        trainer_of(tmp_path, ad.Loader(pipeline())).train()
    with pytest.raises(ad.ConfigError, match="batch_eval_metrics"):
        trainer_of(tmp_path, None, batch_eval_metrics=True).evaluate(pipeline())
    with pytest.raises(ad.ConfigError, match="would never end"):
        trainer_of(tmp_path, None).get_eval_dataloader(pipeline().repeat())
    with pytest.raises(ad.ConfigError, match="a data_collator that"):
        Trainer(Recorder(), trainer_of(tmp_path, None).args, train_dataset=pipeline()).train()
    with pytest.raises(ad.ConfigError, match="must come first"):
        type("Backwards", (transformers.Seq2SeqTrainer, ad.HuggingFaceMixin), {})


@pytest.mark.parametrize("dispatch", [True, False])
@pytest.mark.parametrize("workers", [None, "fork", "spawn"])
def test_accelerate_may_not_deal_again(dispatch, workers):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
    loader = DataLoader(SAMPLES, 2, num_workers=bool(workers), multiprocessing_context=workers, collate_fn=collate)
    with pytest.raises(ad.ConfigError, match=r"asrdata\.Loader.*register_for_checkpointing"):
        next(iter(accelerator.prepare(loader)))


def test_accelerate_may_deal_what_we_have_not():
    loader = Accelerator(cpu=True).prepare(DataLoader(SAMPLES.options(world_size=1), 3, collate_fn=collate))
    assert torch.cat([batch["labels"] for batch in loader])[:, 0].tolist() == list(range(9))
