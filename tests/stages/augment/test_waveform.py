import dataclasses
from unittest import mock

import numpy as np
import pytest
import scipy.signal
import torch

import asrdata as ad
from asrdata.storage.blob import FileBlob
from tests.corpus import RATE, encode, noise, row, write_manifest, write_tarred
from tests.stages.augment.signals import clip, decibels, pitch, run, tone

AUDIO = noise(4000)
SPEECH = [clip(str(n), AUDIO) for n in range(60)]


def heard(stage, samples=SPEECH, **options):
    """Each channel of each sample."""
    return [each for s in run(samples, ad.Decode(channel="all"), stage, **options) for each in s.audio.numpy()]


def test_gain():
    gains = [decibels(audio, AUDIO) for audio in heard(ad.Gain((-9, 3)))]
    assert -9 <= min(gains) < -8 < 2 < max(gains) <= 3
    gains = [round(decibels(audio, AUDIO), 3) for audio in heard(ad.Gain(4, probability=0.25))]
    assert set(gains) == {0, 4}
    assert 7 < gains.count(4) < 23


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
def test_telephone_keeps_its_band_in_place_and_nothing_else(rate):
    def level(hz, less=0):
        audio, middle = tone(hz, 0.3, rate), slice(rate // 20, -rate // 20)
        return decibels((heard(ad.Telephone(), [clip("a", audio, rate)])[0] - less * audio)[middle], audio[middle])

    assert max(level(hz) for hz in (50, 200, 3500, 3900)) < -60
    assert max(level(hz, less=1) for hz in (400, 1000, 3300)) < -55
    assert [level(300), level(3400)] == pytest.approx([-6, -6], abs=0.1)


def test_noise_comes_from_every_clip_at_the_speechs_rate_and_the_ratio_drawn():
    noises = [clip("long", tone(500, 2, 44_100), 44_100), clip("short", tone(1000, 0.05), duration=None)]
    noises.append(ad.Sample("in memory", audio=torch.from_numpy(tone(2000, 1, 8000)), sample_rate=8000))
    added = [audio - AUDIO for audio in heard(ad.AddNoise(ad.Pipeline(noises), (0, 10)))]
    ratios = [decibels(AUDIO, each) for each in added]
    assert 0 <= min(ratios) < 1 < 9 < max(ratios) <= 10
    assert {round(pitch(each)) for each in added} == {500, 1000, 2000}
    assert all(abs(decibels(each[:800], each[-800:])) < 0.1 for each in added)


def test_each_channel_gets_the_ratio_and_silence_stays_silent():
    stereo = np.stack([AUDIO, AUDIO / 4, AUDIO * 0], axis=1)
    *loud, silent = heard(ad.AddNoise(ad.Pipeline([clip("n", noise(900, "n"))]), 5), [clip("a", stereo)])
    assert [decibels(old, new - old) for old, new in zip(stereo.T, loud, strict=False)] == pytest.approx([5, 5], 1e-4)
    assert not silent.any()


def test_only_a_random_span_of_a_long_noise_is_read(tmp_path):
    (tmp_path / "n.wav").write_bytes(encode(noise(60 * RATE, "n")))
    stage, sizes, read = (
        ad.AddNoise(ad.nemo(write_manifest(tmp_path / "n.json", [row("n.wav", 60)])), 0),
        [],
        FileBlob.read,
    )
    with mock.patch.object(FileBlob, "read", lambda *args: sizes.append(len(data := read(*args))) or data):
        outputs = heard(stage)
    assert 8000 < max(sizes) < 20_000
    assert len({audio.tobytes() for audio in outputs}) == 60


def test_bad_and_silent_noise_costs_no_speech():
    good, silent, bad = clip("good", noise(900)), clip("silent", np.zeros(900)), ad.Sample("bad", source=b"no audio")
    stage = ad.AddNoise(ad.Pipeline([good, good, good, silent, bad]), 3)
    with pytest.raises(ad.DataError, match="noise from sample 'bad'"):
        heard(stage)
    pipeline = ad.Pipeline(SPEECH).then(ad.Decode(), stage).options(on_error="skip")
    assert [decibels(AUDIO, s.audio.numpy() - AUDIO) for s in pipeline] == pytest.approx([3] * 60, 1e-4)
    assert pipeline.report().notes
    with pytest.raises(ad.DataError, match="10 draws in a row from noise were silent"):
        heard(ad.AddNoise(ad.Pipeline([silent])))
    with pytest.raises(ad.DataError, match="noise has no sample"):
        heard(ad.AddNoise(ad.Pipeline([])), on_error="skip")


def test_the_noise_takes_the_options_that_it_lacks(tmp_path):
    corpus = write_tarred(tmp_path, [3])
    stage = ad.AddNoise(ad.nemo_tarred(write_manifest(tmp_path / "m.json", [*corpus.rows, "{broken"]), corpus.tars))
    with pytest.raises(ad.DataError, match=r"m\.json line 4"):
        heard(stage)
    assert len(heard(stage, on_error="skip")) == 60


@pytest.mark.parametrize(("stages", "channel"), [((), 0), ((ad.Decode(channel=1),), 1)])
def test_reverberation_is_a_convolution_that_keeps_time_and_energy(stages, channel):
    responses = noise(6000, channels=2) * np.exp(-np.arange(6000) / 900)[:, None]
    responses[200] = 0.9
    (wet,) = heard(ad.Reverberate(ad.Pipeline([clip("room", responses)]).then(*stages)), SPEECH[:1])
    expected = scipy.signal.convolve(AUDIO, responses[:, channel], method="direct")[200:4200]
    assert np.allclose(wet, expected * np.linalg.norm(AUDIO) / np.linalg.norm(expected), atol=1e-5)


@pytest.mark.parametrize("length", [1, 50, 1749, 1750, 9000])
def test_reverberation_at_any_length(length):
    audio, response = noise(length, channels=2), np.concatenate([noise(299, "room"), [0.9]])
    wet = heard(ad.Reverberate(ad.Pipeline([clip("room", response)])), [clip("a", audio)])
    expected = np.stack([np.convolve(channel, response)[299:] for channel in audio.T])
    assert np.allclose(wet, expected * np.linalg.norm(audio) / np.linalg.norm(expected), atol=1e-5)


def test_a_stage_can_be_copied_with_another_setting():
    stage = dataclasses.replace(ad.AddNoise(ad.Pipeline(SPEECH)), snr_db=2)
    assert decibels(AUDIO, heard(stage)[0] - AUDIO) == pytest.approx(2, 1e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ad.Gain(probability=50), "probability must be at most 1"),
        (lambda: ad.Gain((1, 2, 3)), "the least and the most"),
        (lambda: ad.Gain("loud"), "must be a number"),
        (lambda: ad.SpeedPerturb(1.1), "a list of speeds"),
        (lambda: ad.Telephone(3400, 300), "high_hz must be above"),
        (lambda: ad.AddNoise("noise.json"), "must be a Pipeline"),
        (lambda: ad.AddNoise(ad.mix([ad.Pipeline(SPEECH)] * 2)), "a mix is endless"),
        (lambda: ad.AddNoise(ad.Pipeline(SPEECH).then(ad.Decode(), ad.Gain())), "take Gain out"),
        (lambda: ad.Reverberate(ad.Pipeline(SPEECH).then(ad.Decode(channel="all"))), "one channel"),
        (lambda: run(SPEECH, ad.Gain()), "put Decode before it"),
        (lambda: run(SPEECH, ad.Decode(8000), ad.Telephone(), ad.Decode(16_000)), "would undo Telephone"),
        (lambda: run(SPEECH, ad.Decode(), ad.Fbank(keep_audio=True), ad.Gain()), "before the stage that makes"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(ad.ConfigError, match=message):
        make()
