import numpy as np
import pytest
import python_speech_features
import soundfile
import torch

import asrdata as ad
from tests.corpus import noise

SIGNAL = ((31 * np.arange(16_000) ** 2 + 17 * np.arange(16_000)) % 20_001 - 10_000) / 32768


def mfcc(audio, rate=16_000, **settings):
    sample = ad.Sample("x", audio=torch.tensor(audio, dtype=torch.float32), sample_rate=rate)
    return next(ad.Mfcc(**settings)([sample])).features.numpy()


def reference(audio, rate, **settings):
    deepspeech = {"winlen": 0.032, "winstep": 0.02, "numcep": 26, "winfunc": np.hamming, "nfft": 512}
    return python_speech_features.mfcc(np.float64(audio) * 32768, rate, **deepspeech | settings)


@pytest.mark.parametrize(
    ("variant", "frame", "expected", "total"),
    [
        ("0.4", 0, [22.5847, -38.9315, -16.4584, -5.9482, 0.1529], -4319.4495),
        ("0.4", 49, [22.4972, -35.5467, -2.0633, 13.7294, 1.7391], -4319.4495),
        ("0.2", 0, [23.2195, -33.2090, -9.5078, -3.7532, 0.3172], -2581.5169),
        (0.2, 49, [23.0404, -33.7209, -2.8092, 11.3954, 1.8552], -2581.5169),
    ],
)
def test_deepspeech_values(variant, frame, expected, total):
    features = mfcc(SIGNAL, variant=variant)
    assert features.shape == (50, 26)
    assert features[frame, [0, 1, 2, 12, 25]] == pytest.approx(expected, abs=1e-3)
    assert features.sum() == pytest.approx(total, abs=0.05)


def test_real_speech(speech_files):
    for path in speech_files:
        audio, rate = soundfile.read(path)
        np.testing.assert_allclose(mfcc(audio, rate), reference(audio, rate), atol=0.02, rtol=0)
        older = reference(audio, rate, winlen=0.025, winstep=0.01, winfunc=np.ones)[::2]
        np.testing.assert_allclose(mfcc(audio, rate, variant="0.2"), older, atol=0.02, rtol=0)


@pytest.mark.parametrize("rate", [8000, 16_000, 48_000])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"num_coefficients": 40, "num_bins": 40}, {"numcep": 40, "nfilt": 40}),
        ({"fft_size": 1200, "window_ms": 25, "step_ms": 10}, {"nfft": 1200, "winlen": 0.025, "winstep": 0.01}),
        ({"low_hz": 300, "high_hz": 3400, "preemphasis": 0}, {"lowfreq": 300, "highfreq": 3400, "preemph": 0}),
        ({"lifter": 0, "use_energy": False}, {"ceplifter": 0, "appendEnergy": False}),
        ({"window": "hann"}, {"winfunc": np.hanning}),
    ],
)
def test_settings(rate, ours, theirs):
    np.testing.assert_allclose(mfcc(noise(9001), rate, **ours), reference(noise(9001), rate, **theirs), atol=5e-3)


def test_frame_counts_and_silence():
    assert [len(mfcc(noise(size))) for size in (1, 512, 513, 832, 833)] == [1, 1, 2, 2, 3]
    assert mfcc(np.zeros(512))[0] == pytest.approx([-36.0437] + [0] * 25, abs=1e-3)


def test_scale_moves_only_the_energy():
    assert (mfcc(SIGNAL) - mfcc(SIGNAL, scale=1))[5] == pytest.approx([20.7944] + [0] * 25, abs=1e-3)


def test_more_coefficients_than_bins_is_refused():
    with pytest.raises(ad.ConfigError, match="raise num_bins"):
        ad.Mfcc(num_coefficients=27)
