"""What an augmentation says that it drew is what it did."""

import re

import numpy as np
import pytest
import torch

import asrdata as ad
from asrdata.engine import replayed
from asrdata.stages.augment.draws import draws_of
from tests.corpus import RATE, noise
from tests.stages.augment.signals import clip, decibels

CLEAN = {str(n): noise(8000, n) for n in range(12)}


def replay(*stages, plan=(), **options):
    """Each sample, which must be as training gets it, with its draws."""
    pipeline = ad.Pipeline([clip(*each) for each in CLEAN.items()])
    pipeline = pipeline.then(*plan, ad.BatchBySize(12), ad.Decode(), *stages).options(**options)
    samples, (batch,) = replayed(pipeline, 0, 0, 1, 0, None).samples, pipeline
    name = "audio" if batch.features is None else "features"
    assert torch.equal(torch.stack([getattr(sample, name) for sample in samples]), getattr(batch, name))
    return [(sample, dict(draws_of(sample))) for sample in samples]


def test_gains_and_those_not_chosen():
    rows = replay(ad.Gain(probability=0.5), ad.Gain())
    assert 0 < sum(drawn["Gain"] == "not chosen" for _, drawn in rows) < 12
    for sample, drawn in rows:
        said = sum(float(text.removesuffix(" dB")) for text in drawn.values() if text != "not chosen")
        assert decibels(sample.audio, CLEAN[sample.id]) == pytest.approx(said, abs=0.011)


def test_the_noise_is_the_one_that_was_added_after_bad_draws():
    noises = {"long": noise(40_000, "long"), "short": noise(900, "short"), "silent": np.zeros(9000, np.float32)}
    bad = ad.Sample("bad", source=b"not audio", duration=1)
    stage, heard = ad.AddNoise(ad.Pipeline([bad, *(clip(*each) for each in noises.items())])), set()
    for sample, drawn in replay(stage, on_error="skip"):
        name, start, snr = re.fullmatch(
            r"'(\w+)' (?:looped|from (.+) s), at an SNR of (.+) dB", drawn["AddNoise"]
        ).groups()
        added = sample.audio.numpy() - CLEAN[sample.id]
        assert decibels(CLEAN[sample.id], added) == pytest.approx(float(snr), abs=0.01)
        if name == "long":
            assert np.correlate(noises[name], added[:500]).argmax() / RATE == pytest.approx(float(start), abs=0.001)
        else:
            assert start is None
            assert np.allclose(added[:900], added[900:1800], atol=1e-6)
        heard.add(name)
    assert heard == {"long", "short"}


def test_the_response_is_the_one_that_was_used():
    responses = ad.Pipeline([clip(name, np.float32([sign, 0, 0])) for name, sign in (("same", 1), ("inverted", -1))])
    rows = replay(ad.Reverberate(responses), seed=1)
    assert {drawn["Reverberate"] for _, drawn in rows} == {"'same'", "'inverted'"}
    for sample, drawn in rows:
        assert np.allclose(sample.audio, CLEAN[sample.id] * (1 if drawn["Reverberate"] == "'same'" else -1), atol=1e-5)


def test_the_telephones_band_ends_with_the_audios():
    assert replay(ad.Telephone(200, 9000))[0][1] == {"Telephone": "200 to 8000 Hz"}


@pytest.mark.parametrize("plan", [(), (ad.PadAudio(1, "both"),)])
def test_the_masks_are_where_it_says(plan):
    for sample, drawn in replay(ad.Fbank(), ad.SpecAugment(value=99), plan=plan):
        bins, frames = (
            sorted({n for start, end in re.findall(r"(\d+):(\d+)", text) for n in range(int(start), int(end))})
            for text in drawn["SpecAugment"].split(";")
        )
        masked = sample.features.numpy() == 99
        assert np.flatnonzero(masked.all(axis=1)).tolist() == frames
        assert np.flatnonzero(np.delete(masked, frames, axis=0).any(axis=0)).tolist() == bins
