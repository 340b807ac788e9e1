"""Mixtures of two speakers from a Common Voice release, and a model that learns from them."""

import runpy
import statistics
import sys

import pytest
import torch

import asrdata as ad
from tests.recipes.launch import RECIPES

SCRIPT = str(RECIPES / "diarization/train.py")


@pytest.fixture
def speakers(data):
    return data / "common_voice/tw/test.tsv"


def test_each_column_of_the_targets_spans_one_speakers_clip(speakers):
    clips = {clip.id: clip for clip in ad.corpus(speakers).then(ad.Decode(16_000))}
    mixed = []
    for batch in runpy.run_path(SCRIPT)["pipeline"](speakers):
        for row, name in enumerate(batch.ids):
            first, second = (clips[each] for each in name.split("+"))
            assert first.fields["speaker"] != second.fields["speaker"]
            frames = int(batch.extra_lengths["activity"][row])
            assert frames == batch.feature_lengths[row]
            activity = batch.extras["activity"][row, :frames]
            time = (torch.arange(frames) + 0.5) / 12.5
            expected = torch.stack([time < first.duration, time > batch.durations[row] - second.duration], 1)
            assert (activity != expected).sum() <= 2
            overlap, shorter = activity.all(1).sum(), 12.5 * min(first.duration, second.duration)
            assert 0.1 * shorter - 1 <= overlap <= 0.6 * shorter + 1
            mixed += first.id, second.id
    assert sorted(mixed) == sorted(clips)


def test_the_loss_falls(speakers, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [SCRIPT, str(speakers), "--steps=90"])
    runpy.run_path(SCRIPT, run_name="__main__")
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(losses) == 90
    assert statistics.mean(losses[-20:]) < 0.75 * statistics.mean(losses[:20])
