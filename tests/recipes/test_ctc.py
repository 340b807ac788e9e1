"""Each training script on two ranks: killed part-way through its second epoch, and resumed."""

import json
from pathlib import Path

import pytest
import torch

from asrdata.cli.demo import RECIPE
from tests.recipes.launch import launch, trained

pytestmark = pytest.mark.xdist_group("recipes")

TRAINERS = ["ddp", "lightning", "accelerate", "huggingface"]
EPOCHS, SAVED, KILLED = 3, 7, 9


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ctc")

    def command(trainer, name):
        return [f"ctc/train_{trainer}.py", folder / name, "--epochs", EPOCHS, "--save-every", SAVED]

    runs = [(command("ddp", "whole"), folder / "whole.notes", None)]
    for trainer in TRAINERS:
        runs.append(([*command(trainer, trainer), "--workers", 0], folder / f"{trainer}.killed", KILLED))
        runs.append(([*command(trainer, trainer), "--workers", 1], folder / f"{trainer}.resumed", None))
    runs.append(([Path(__file__).with_name("evaluate_job.py"), folder / "evaluated"], folder / "unused", None))
    (folder / "printed").write_text(printed := launch(*runs))
    assert printed.count("character error rate") == 1 + len(TRAINERS)
    return folder


def test_each_epoch_has_every_sample_once(folder):
    rows = [json.loads(line) for path in RECIPE.parent.glob("*/*.json") for line in path.read_text().splitlines()]
    texts = sorted(row["text"] for row in rows if "_skipme" not in row)
    seen = [text for step in zip(*trained(folder / "whole.notes"), strict=True) for batch in step for text in batch]
    assert [sorted(seen[start : start + len(texts)]) for start in range(0, len(seen), len(texts))] == [texts] * EPOCHS
    assert sum(len(batch) for rank in trained(folder / "whole.notes") for batch in rank[:SAVED]) % len(texts)


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_resumed_run_trains_on_the_same_batches(folder, trainer):
    whole = trained(folder / "whole.notes")
    assert trained(folder / f"{trainer}.killed") == [steps[:KILLED] for steps in whole]
    assert trained(folder / f"{trainer}.resumed") == [steps[SAVED:] for steps in whole]


def test_a_resumed_run_reaches_the_same_weights(folder):
    whole, resumed = (torch.load(folder / name / "last.pt")["model"] for name in ("whole", "ddp"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_the_hugging_face_trainer_scores_every_sample_once(folder):
    assert f"scored {json.dumps({count: list(range(count)) for count in (5, 7)})}" in (folder / "printed").read_text()
