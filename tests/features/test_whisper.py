import numpy as np
import pytest
import soundfile
import torch
from transformers import WhisperFeatureExtractor

import asrdata as ad
from tests.corpus import noise


def log_mel(audio, rate=16_000, **settings):
    sample = ad.Sample("x", audio=torch.from_numpy(audio), sample_rate=rate)
    return next(ad.WhisperLogMel(**settings)([sample])).features.numpy()


def reference(audio, bins=80, **options):
    return WhisperFeatureExtractor(bins)(audio, sampling_rate=16_000, **options).input_features[0].T


@pytest.mark.parametrize("bins", [80, 128])
def test_real_speech(speech_files, bins):
    for path in speech_files[::3]:
        audio = soundfile.read(path, dtype="float32")[0][:480_000]
        np.testing.assert_allclose(log_mel(audio, num_bins=bins), reference(audio, bins), atol=2e-3, rtol=0)


@pytest.mark.parametrize("size", [1, 150, 16_001, 479_700, 479_900, 480_000])
def test_padded_to_30_seconds(size):
    np.testing.assert_allclose(log_mel(noise(size)), reference(noise(size)), atol=2e-4, rtol=0)


@pytest.mark.parametrize("size", [201, 319, 320, 16_039, 500_000])
def test_unpadded(size):
    expected = reference(noise(size), padding="longest", truncation=False)
    np.testing.assert_allclose(log_mel(noise(size), pad_seconds=None), expected, atol=2e-4, rtol=0)


def test_silence():
    np.testing.assert_allclose(log_mel(np.zeros(800, np.float32)), np.full((3000, 80), -1.5), atol=1e-6)


def test_the_padding_counts_as_frames_and_not_as_duration():
    sample = ad.Sample("x", audio=torch.ones(8000), sample_rate=16_000, duration=0.5)
    batch = ad.collate(ad.WhisperLogMel()([sample]))
    assert (batch.feature_lengths.tolist(), batch.durations) == ([3000], [0.5])


def test_what_does_not_fit_is_refused():
    with pytest.raises(ad.DataError, match="480,001 samples do not fit in 480,000"):
        log_mel(noise(480_001))
    with pytest.raises(ad.DataError, match="200 samples are too few"):
        log_mel(noise(200), pad_seconds=None)
    with pytest.raises(ad.ConfigError, match=r"Decode\(sample_rate=16000\)"):
        log_mel(noise(800), 8000)
