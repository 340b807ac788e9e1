"""Mel, text ids and a voice prompt, from a Common Voice release."""

import collections
import runpy
import sys

import torch

import asrdata as ad
from tests.recipes.launch import RECIPES

SCRIPT = str(RECIPES / "tts/batches.py")


def test_each_clip_has_its_mel_its_text_and_another_clip_of_its_speaker(data):
    corpus = data / "common_voice/tw/test.tsv"
    clips = {clip.id: clip for clip in ad.corpus(corpus).then(ad.Decode(24_000))}
    counts = collections.Counter(clip.fields["speaker"] for clip in clips.values())
    pipeline, epochs = runpy.run_path(SCRIPT)["pipeline"](corpus), []
    for epoch in range(2):
        pipeline.set_epoch(epoch)
        epochs.append(prompts := {})
        for batch in pipeline:
            for row, name in enumerate(batch.ids):
                clip, prompt = clips[name], clips[batch.fields[row]["prompt_id"]]
                assert prompt.id != name
                assert prompt.fields["speaker"] == clip.fields["speaker"]
                assert torch.equal(batch.extras["prompt"][row, : batch.extra_lengths["prompt"][row]], prompt.audio)
                (alone,) = ad.LogMel("vocos")([clip])
                assert torch.equal(batch.features[row, : batch.feature_lengths[row]], alone.features)
                assert bytes(batch.labels[row, : batch.label_lengths[row]].tolist()).decode() == clip.text
                prompts[name] = prompt.id
        assert prompts.keys() == {name for name, clip in clips.items() if counts[clip.fields["speaker"]] > 1}
    assert epochs[0] != epochs[1]


def test_the_script_shows_its_batches(data, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [SCRIPT, str(data / "speech/librispeech"), "--batches=2"])
    runpy.run_path(SCRIPT, run_name="__main__")
    assert capsys.readouterr().out.count("in the voice of 237-134500-") == 2
