import dataclasses

import numpy as np
import pytest
import soundfile
import torch
import torchaudio
from hypothesis import given
from hypothesis import strategies as st
from transformers import ParakeetFeatureExtractor
from transformers.audio_utils import mel_filter_bank

import asrdata as ad
from asrdata.engine.identity.describe import describe
from tests.corpus import noise

PRESETS = ["nemo", "hifigan", "vocos"]


def log_mel(audio, preset, **settings):
    stage = ad.LogMel(preset, **settings)
    return stage.apply(ad.Sample("x", audio=torch.from_numpy(audio), sample_rate=stage.sample_rate)).features.numpy()


def nemo(audio, **options):
    extractor = ParakeetFeatureExtractor(**options)
    result = extractor(audio, sampling_rate=extractor.sampling_rate, return_tensors="np")
    return result.input_features[0, : result.attention_mask.sum()]


def hifigan(audio, rate=22_050, bins=80, size=1024, step=256, high_hz=8000):
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(audio, (size - step) // 2, "reflect"), size)[::step]
    magnitudes = np.sqrt(np.abs(np.fft.rfft(frames * np.hanning(size + 1)[:-1])) ** 2 + 1e-9)
    filters = mel_filter_bank(size // 2 + 1, bins, 0, high_hz, rate, "slaney", "slaney")
    return np.log(np.maximum(magnitudes @ filters, 1e-5))


def torchaudios(audio, *arguments, **options):
    return torchaudio.transforms.MelSpectrogram(*arguments, **options)(torch.from_numpy(audio)).T.numpy()


def vocos(audio, center=True):
    return np.log(torchaudios(audio, 24_000, 1024, hop_length=256, n_mels=100, power=1, center=center).clip(1e-7))


REFERENCES = {"nemo": nemo, "hifigan": hifigan, "vocos": vocos}


def assert_close(actual, expected, atol=1e-3):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=atol, rtol=0, equal_nan=False)


@pytest.mark.parametrize("preset", PRESETS)
def test_real_speech(speech_files, preset):
    """Each clip is taken to be at the preset's rate, since resampling would leave bands with only rounding errors."""
    for path in speech_files[::3]:
        audio = soundfile.read(path, dtype="float32")[0]
        assert_close(log_mel(audio, preset), REFERENCES[preset](audio), atol=0.01)


@pytest.mark.parametrize("size", [767, 768, 799, 800, 1024, 16_001])
@pytest.mark.parametrize("preset", PRESETS)
def test_frames_at_any_length(preset, size):
    assert_close(log_mel(noise(size), preset), REFERENCES[preset](noise(size)))


@pytest.mark.parametrize("gain", [1e-3, 1e-4, 1e-8])
@pytest.mark.parametrize("preset", PRESETS)
def test_near_the_floor(preset, gain):
    audio = np.concatenate([noise(4000), gain * noise(4000), np.zeros(4000, np.float32)])
    assert_close(log_mel(audio, preset), REFERENCES[preset](audio))


@pytest.mark.parametrize(
    ("preset", "settings", "reference"),
    [
        ("nemo", {"num_bins": 128, "preemphasis": 0.5}, lambda x: nemo(x, feature_size=128, preemphasis=0.5)),
        ("nemo", {"window_ms": 20, "step_samples": 100}, lambda x: nemo(x, win_length=320, hop_length=100)),
        (
            "nemo",
            {"sample_rate": 22_050},
            lambda x: nemo(x, sampling_rate=22_050, n_fft=1024, win_length=551, hop_length=220),
        ),
        ("hifigan", {"step_ms": 256 / 22.05}, hifigan),
        (
            "hifigan",
            {"sample_rate": 44_100, "num_bins": 128, "fft_size": 2048, "step_samples": 512, "high_hz": 0},
            lambda x: hifigan(x, 44_100, 128, 2048, 512, 22_050),
        ),
        ("vocos", {"padding": "same"}, lambda x: vocos(np.pad(x, 384, "reflect"), center=False)),
    ],
)
def test_a_setting_overrides_the_presets(preset, settings, reference):
    assert_close(log_mel(noise(9000), preset, **settings), reference(noise(9000)))


@given(
    st.sampled_from([255, 256, 400]),
    st.integers(100, 255),
    st.integers(20, 255),
    st.sampled_from(["hann", "hamming", "blackman"]),
    st.booleans(),
    st.sampled_from(["constant", "reflect"]),
    st.sampled_from([1, 2]),
    st.sampled_from([0, 300, 1500]),
    st.sampled_from(["htk", "slaney"]),
    st.booleans(),
    st.integers(201, 2000),
)
def test_any_settings(fft_size, length, step, window, periodic, pad_mode, power, low_hz, scale, unit_area, size):
    logs = log_mel(
        noise(size), "vocos", num_bins=12, fft_size=fft_size, window_samples=length, step_samples=step, window=window,
        periodic=periodic, low_hz=low_hz, high_hz=-200, unit_area=unit_area, log_offset=0.01, log_floor=0.02,
        sample_rate=8000, pad_mode=pad_mode, power=power, mel_scale=scale,
    )  # fmt: skip
    powers = torchaudio.transforms.Spectrogram(
        fft_size, length, step, window_fn=lambda n: getattr(torch, f"{window}_window")(n, periodic),
        power=power, pad_mode=pad_mode,
    )(torch.from_numpy(noise(size))).T.numpy()  # fmt: skip
    # It takes only even sizes, so these are every other row of the filters of twice the size.
    filters = mel_filter_bank(fft_size + 1, 12, low_hz, 3800, 8000, "slaney" if unit_area else None, scale)[::2]
    assert_close(logs, np.log(np.maximum(powers @ filters + 0.01, 0.02)))


def test_nemos_earlier_ends():
    audio = noise(3200)
    emphasized = torchaudio.functional.preemphasis(torch.from_numpy(audio)).numpy()
    options = {"n_mels": 80, "norm": "slaney", "mel_scale": "slaney", "wkwargs": {"periodic": False}}
    expected = np.log(torchaudios(emphasized, 16_000, 512, 400, 160, **options) + 2**-24)
    assert_close(log_mel(audio, "nemo", pad_mode="reflect", drop_last_frame=False, normalize=False), expected)


def test_a_long_clip_is_normalised_as_exactly():
    features = log_mel(noise(16_000 * 600), "nemo").astype(np.float64)
    np.testing.assert_allclose([features.mean(0), features.std(0, ddof=1) - 1], 0, atol=5e-5)


@pytest.mark.parametrize("audio", [noise(160), np.zeros(8000, np.float32)], ids=["one frame", "silence"])
def test_what_does_not_vary_is_normalised_to_zero(audio):
    assert_close(log_mel(audio, "nemo"), np.zeros((len(audio) // 160, 80)), atol=0)


@pytest.mark.parametrize(("preset", "shortest"), [("nemo", 160), ("hifigan", 256), ("vocos", 2)])
def test_the_shortest_clip(preset, shortest):
    assert len(log_mel(noise(shortest), preset)) == 1
    with pytest.raises(ad.DataError, match="samples are too few"):
        log_mel(noise(shortest - 1), preset)


def test_a_clip_shorter_than_its_padding_is_reflected_again():
    assert_close(log_mel(noise(300), "hifigan"), hifigan(noise(300)))
    assert_close(log_mel(noise(40), "vocos"), vocos(np.pad(noise(40), 512, "reflect"), center=False))


def test_another_rate_is_refused_with_both_remedies():
    with pytest.raises(ad.ConfigError, match=r"Decode\(sample_rate=22050\).*give LogMel sample_rate=16000"):
        ad.LogMel("hifigan").apply(ad.Sample("x", audio=torch.ones(8000), sample_rate=16_000))


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("hifi-gan", {}, "hifigan"),
        ("nemo", {"step_ms": 10, "step_samples": 160}, "step_ms or step_samples, not both"),
        ("nemo", {"power": 1.5}, "power must be 1"),
        ("nemo", {"normalize": "per_feature"}, "true or false"),
        ("nemo", {"fft_size": 256}, "raise fft_size from 256"),
        ("vocos", {"step_samples": 0}, "step_samples must be at least"),
        ("vocos", {"step_samples": 2000}, "raise fft_size from 1024"),
        ("hifigan", {"sample_rate": 8000}, "do not fit audio at 8000 Hz"),
    ],
)
def test_wrong_settings_fail_at_once(preset, settings, message):
    with pytest.raises(ad.ConfigError, match=message):
        ad.LogMel(preset, **settings)


@pytest.mark.parametrize("stage", [*map(ad.LogMel, PRESETS), ad.LogMel("nemo", window_samples=320)])
def test_a_copy_keeps_the_settings(stage):
    assert dataclasses.replace(stage.keeping_audio(), keep_audio=False) == stage


def test_the_words_that_states_and_caches_know_it_by():
    """They hold whatever a preset fills in, so a setting that is added later needs a default of its own."""
    assert describe(ad.LogMel("vocos")) == (
        "LogMel(preset='vocos', sample_rate=24000, num_bins=100, fft_size=1024, step_samples=256, window='hann', "
        "periodic=True, padding='center', pad_mode='reflect', drop_last_frame=False, preemphasis=0, power=1, "
        "root_offset=0, low_hz=0, high_hz=0, mel_scale='htk', unit_area=False, log_offset=0, log_floor=1e-07, "
        "normalize=False)"
    )


def test_in_a_recipe_with_a_cache(tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(4000), 16_000)
    (tmp_path / "manifest.json").write_text('{"audio_filepath": "a.wav", "duration": 0.25, "text": "a"}\n')
    for written, settings in ("nemo", {}), ("{preset: nemo, log_offset: 1e-3}", {"log_offset": 1e-3}):
        stages = f"[decode, log_mel: {written}, cache: features.h5, batch_by_size: 1]"
        (tmp_path / "recipe.yaml").write_text(f"source: {{nemo: manifest.json}}\nstages: {stages}")
        (batch,) = ad.from_yaml(tmp_path / "recipe.yaml")
        assert_close(batch.features[0].numpy(), log_mel(noise(4000), "nemo", **settings), atol=0)
        assert (tmp_path / "features.h5").exists()
