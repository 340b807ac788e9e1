"""The speech language model's recipe on real speech and two ranks: unbroken, and killed and resumed.

The models are the first layers of openai/whisper-tiny and HuggingFaceTB/SmolLM2-135M-Instruct from the Hub.
"""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, WhisperModel

from recipes.speech_lm import train
from tests.corpus import write_manifest
from tests.recipes.launch import RECIPES, trained

pytestmark = pytest.mark.xdist_group("recipes")
WHISPER, LM = "openai/whisper-tiny", "HuggingFaceTB/SmolLM2-135M-Instruct"
SECONDS, STEPS, SAVED, KILLED = 2, 8, 3, 4


def write_models(folder):
    whisper = WhisperModel.from_pretrained(WHISPER, encoder_layers=1, decoder_layers=0)
    whisper.config.max_source_positions = 50 * SECONDS
    whisper.encoder.embed_positions.weight.data = whisper.encoder.embed_positions.weight[: 50 * SECONDS].clone()
    whisper.save_pretrained(folder / "whisper")
    AutoModelForCausalLM.from_pretrained(LM, num_hidden_layers=2).save_pretrained(folder / "lm")
    AutoTokenizer.from_pretrained(LM).save_pretrained(folder / "lm")
    return ["--whisper", folder / "whisper", "--lm", folder / "lm"]


def chat(question, answer):
    return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}


def write_corpora(data, folder):
    """The chats and texts are synthetic. A clip takes most of a packed row, so the broken one leaves a filler."""
    rows = [json.loads(line) for line in (data / "speech/manifest.jsonl").read_text().splitlines()]
    rows = [row | {"audio_filepath": str(data / "speech" / row["audio_filepath"])} for row in rows]
    *clips, asked = [row for row in rows if row["duration"] <= SECONDS][:5]
    (broken := folder / "broken.wav").write_bytes(b"no audio")
    clips.append({"audio_filepath": str(broken), "duration": SECONDS, "text": "lost " * 8})
    chats = [
        chat([{"type": "audio", "audio": asked["audio_filepath"]}], asked["text"]),
        chat("Count from one to ten.", "One, two, three, four, five, six, seven, eight, nine, ten."),
    ]
    texts = [{"text": "The river rises in the hills and runs to the sea. " * 3}]
    corpora = {"asr": clips, "chat": chats, "text": texts}
    return [write_manifest(folder / f"{name}.jsonl", rows) for name, rows in corpora.items()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("speech_lm")


@pytest.fixture(scope="module")
def arguments(data, folder):
    """All but the checkpoint's folder."""
    options = "--length", 84, "--window-rows", 12, "--steps", STEPS, "--save-every", SAVED
    return list(map(str, [*options, *write_models(folder), *write_corpora(data, folder)]))


@pytest.fixture(scope="module")
def runs(folder, arguments):
    """For each run, the notes of each rank on each step."""
    plan = [("unbroken", "whole", None), ("broken", "killed", KILLED), ("broken", "resumed", None)]
    job = json.dumps([arguments, [(folder / saved, folder / notes, last) for saved, notes, last in plan]], default=str)
    variables = {
        "ASRDATA_CACHE_DIR": str(folder / "indexes"),
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": next(name for _, name in socket.if_nameindex() if name.startswith("lo")),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, "-m", "tests.recipes.speech_lm_job", job]
    done = subprocess.run(command, cwd=RECIPES.parent, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {notes: trained(folder / notes) for _, notes, _ in plan}


def test_a_resumed_run_has_the_batches_losses_and_weights_of_an_unbroken_one(runs, folder):
    assert [len(steps) for steps in runs["whole"]] == [STEPS] * 2
    assert runs["killed"] == [steps[:KILLED] for steps in runs["whole"]]
    assert runs["resumed"] == [steps[SAVED:] for steps in runs["whole"]]
    whole, resumed = (torch.load(folder / name / "last.pt")["projector"] for name in ("unbroken", "broken"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_the_ranks_stay_in_step_when_one_has_no_audio(runs):
    steps = list(zip(*runs["whole"], strict=True))
    assert any((one["audio"] is None) != (other["audio"] is None) for one, other in steps[:-1])
    assert all(one["projector"] == other["projector"] for one, other in steps)
    assert len({one["projector"] for one, _ in steps}) == STEPS


def test_a_filler_takes_its_step_and_adds_no_gradient(runs):
    found = {(step["is_filler"], step["scale"]) for steps in runs["whole"] for step in steps}
    assert found == {(False, 1), (True, 0)}


@pytest.mark.usefixtures("runs")
def test_the_loss_falls_on_the_same_batches(folder, arguments):
    model, pipeline = train.load(train.command_line([*arguments, "unused"]))
    batches = [batch for _, batch in zip(range(6), pipeline, strict=False) if batch.audio is not None]
    with torch.no_grad():
        before = sum(map(model, batches))
        model.projector.load_state_dict(torch.load(folder / "broken/last.pt")["projector"])
        after = sum(map(model, batches))
    assert after < 0.95 * before
