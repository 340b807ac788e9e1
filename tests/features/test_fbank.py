import numpy as np
import pytest
import soundfile
import torch
from torchaudio.compliance import kaldi

import asrdata as ad
from tests.corpus import noise


def fbank(audio, rate=16_000, **settings):
    return next(ad.Fbank(**settings)([ad.Sample("x", audio=audio, sample_rate=rate)])).features


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    assert (ours - theirs).abs().mean() < 1e-4
    assert (ours - theirs).abs().max() < 0.02


@pytest.mark.parametrize("scale", [1, 32768])
def test_real_speech(speech_files, scale):
    for path in speech_files:
        audio, rate = soundfile.read(path, dtype="float32")
        audio = torch.from_numpy(audio)
        expected = kaldi.fbank(audio[None] * scale, num_mel_bins=80, sample_frequency=rate)
        assert_close(fbank(audio, rate, scale=scale), expected)


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"num_bins": 128}, {"num_mel_bins": 128}),
        ({"window_ms": 32, "step_ms": 8}, {"frame_length": 32, "frame_shift": 8}),
        ({"window": "hamming", "preemphasis": 0}, {"window_type": "hamming", "preemphasis_coefficient": 0}),
        ({"window": "hann", "remove_dc": False}, {"window_type": "hanning", "remove_dc_offset": False}),
        ({"window": "blackman"}, {"window_type": "blackman"}),
        ({"low_hz": 100, "high_hz": -400}, {"low_freq": 100, "high_freq": -400}),
        ({"snip_edges": False}, {"snip_edges": False}),
    ],
)
def test_settings(rate, ours, theirs):
    audio = torch.from_numpy(noise(20_011)) + 0.05
    assert_close(
        fbank(audio, rate, **ours), kaldi.fbank(audio[None], sample_frequency=rate, **{"num_mel_bins": 80} | theirs)
    )


def test_silence():
    assert torch.equal(fbank(torch.zeros(400)), torch.full((1, 80), np.log(np.finfo(np.float32).eps)))


def test_less_than_a_frame_is_bad_data():
    with pytest.raises(ad.DataError, match="399 samples are too few"):
        fbank(torch.zeros(399))


def test_a_band_beyond_the_rate_is_refused():
    with pytest.raises(ad.ConfigError, match="do not fit audio at 8000 Hz"):
        fbank(torch.zeros(800), 8000, high_hz=7600)


def kaldi_mfcc(audio, rate=16_000, **settings):
    return next(ad.KaldiMfcc(**settings)([ad.Sample("x", audio=audio, sample_rate=rate)])).features


def test_mfcc_of_real_speech(speech_files):
    for path in speech_files:
        audio, rate = soundfile.read(path, dtype="float32")
        audio = torch.from_numpy(audio)
        expected = kaldi.mfcc(audio[None] * 32768, sample_frequency=rate, use_energy=True, energy_floor=0)
        torch.testing.assert_close(kaldi_mfcc(audio, rate, scale=32768, use_energy=True), expected, atol=0.02, rtol=0)


@pytest.mark.parametrize("rate", [8000, 16_000])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        (
            {"num_bins": 40, "num_coefficients": 40, "high_hz": -400},
            {"num_mel_bins": 40, "num_ceps": 40, "high_freq": -400},
        ),
        ({"lifter": 0, "snip_edges": False}, {"cepstral_lifter": 0, "snip_edges": False}),
        ({"use_energy": True}, {"use_energy": True}),
        ({"use_energy": True, "remove_dc": False}, {"use_energy": True, "remove_dc_offset": False}),
    ],
)
def test_mfcc_settings(rate, ours, theirs):
    audio = torch.cat([torch.from_numpy(noise(9001)) + 0.05, torch.zeros(900)])
    expected = kaldi.mfcc(audio[None], sample_frequency=rate, energy_floor=0, **theirs)
    torch.testing.assert_close(kaldi_mfcc(audio, rate, **ours), expected, atol=5e-3, rtol=0)
