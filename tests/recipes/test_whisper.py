"""A step of fine-tuning and an evaluation on two ranks, with openai/whisper-tiny from the Hub."""

import json

import pytest

from tests.corpus import write_manifest
from tests.recipes.launch import launch

pytestmark = pytest.mark.xdist_group("recipes")


def test_tuning_scoring_and_whispers_own_features(data, tmp_path):
    rows = [json.loads(line) for line in (data / "speech/manifest.jsonl").read_text().splitlines()]
    rows = [row for row in rows if row["audio_filepath"].startswith("librispeech") and row["duration"] < 4][:3]
    rows = [row | {"audio_filepath": str(data / "speech" / row["audio_filepath"])} for row in rows]
    manifest, one = write_manifest(tmp_path / "three.jsonl", rows), write_manifest(tmp_path / "one.jsonl", rows[:1])
    tuned, output = tmp_path / "tuned", tmp_path / "heard.jsonl"
    commands = [
        ["whisper/train.py", manifest, tuned, "--steps", 1, "--batch-size", 1],
        ["whisper/score.py", manifest, output, "--model", tuned, "--batch-size", 1],
        ["whisper/compare_features.py", one],
    ]
    printed = launch(*((command, tmp_path / str(number), None) for number, command in enumerate(commands)))

    assert json.loads((tuned / "checkpoint-1/asrdata_state.json").read_text())["batches"] == 2
    heard = [json.loads(line) for line in output.read_text().splitlines()]
    assert sorted(row["text"] for row in heard) == sorted(row["text"] for row in rows)
    assert float(printed.partition("3 utterances, word error rate ")[2].partition("%")[0]) < 40
    assert "1 of 1 transcripts are the same" in printed
