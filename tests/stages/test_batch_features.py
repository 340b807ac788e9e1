import copy
import json
import pickle

import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence

import asrdata as ad
from tests.corpus import noise

FRONT_ENDS = [
    ad.Fbank(),
    ad.Fbank(40, snip_edges=False, scale=32768, window="hamming", remove_dc=False, preemphasis=0),
    ad.Fbank(23, window_ms=5, step_ms=12, snip_edges=False),
    ad.KaldiMfcc(),
    ad.KaldiMfcc(use_energy=True, snip_edges=False, scale=32768),
    ad.Mfcc(),
    ad.Mfcc("0.2", use_energy=False),
    ad.Mfcc(fft_size=301, stride=3),
    ad.WhisperLogMel(pad_seconds=0.25),
    ad.WhisperLogMel(128, pad_seconds=None),
    ad.LogMel("nemo", normalize=False),
    ad.LogMel("nemo", pad_mode="reflect", drop_last_frame=False, normalize=False),
    ad.LogMel("hifigan", sample_rate=16_000),
    ad.LogMel("vocos", sample_rate=16_000, log_offset=1e-4),
    ad.LogMel("hifigan", sample_rate=16_000, window_samples=101, step_samples=333, pad_mode="constant"),
]
PRESETS = [ad.LogMel("nemo"), ad.LogMel("hifigan"), ad.LogMel("vocos")]
LATER = [ad.Deltas(), ad.StackFrames(3, 2), ad.Normalize(variance=False), ad.PadContext(2), ad.StackContext(1)]
CLIPS = [torch.from_numpy(noise(size, size)) + 0.02 for size in (1, 80, 200, 201, 400, 513, 1999, 4000)]


def batch_of(clips, padding=0.0):
    return pad_sequence(clips, batch_first=True, padding_value=padding), torch.tensor(list(map(len, clips)))


def on_the_cpu(stages, clip, rate):
    sample = ad.Sample("x", audio=clip, sample_rate=rate)
    try:
        for stage in stages:
            sample = stage.apply(sample)
    except ad.DataError:  # too short
        return None
    return sample.features


def assert_agrees(stages, clips, padding=float("nan"), rate=16_000, device="cpu", atol=5e-3):
    audio, lengths = batch_of(clips, padding)
    features, lengths = ad.BatchFeatures(*stages, sample_rate=rate)(audio.to(device), lengths)
    for row, length, clip in zip(features.cpu(), lengths.tolist(), clips, strict=True):
        expected = on_the_cpu(stages, clip, rate)
        torch.testing.assert_close(row[:length], row[:0] if expected is None else expected, atol=atol, rtol=0)
        assert not row[length:].any()


@pytest.mark.parametrize("padding", [0.0, 1e30, float("nan")])
@pytest.mark.parametrize("stage", FRONT_ENDS)
def test_front_ends(stage, padding):
    assert_agrees([stage], [*CLIPS, torch.zeros(900), torch.zeros(0)], padding)


@given(
    st.sampled_from(FRONT_ENDS),
    st.lists(st.sampled_from(LATER), max_size=4),
    st.lists(st.integers(0, 4000), min_size=1, max_size=3),
)
def test_any_chain(first, later, sizes):
    assert_agrees([first, *later], [CLIPS[-1][:size] for size in sizes], atol=0.02)


@pytest.mark.parametrize("rate", [8000, 44_100])
@pytest.mark.parametrize("stage", [ad.Fbank(snip_edges=False), ad.Mfcc()])
def test_other_rates(stage, rate):
    assert_agrees([stage], CLIPS, rate=rate)


@pytest.mark.parametrize("stage", PRESETS)
def test_presets_at_their_own_rates(stage):
    clips = [*CLIPS, torch.zeros(900), torch.zeros(0)]
    for batch in clips, *([clip] for clip in clips):
        assert_agrees([stage], batch, rate=stage.sample_rate)


def test_a_batch_that_ends_before_its_first_frame_starts():
    assert_agrees([ad.LogMel("nemo", window_ms=5, fft_size=512, padding="same")], CLIPS[:1])


def test_normalize(tmp_path):
    (tmp_path / "cmvn").write_text(json.dumps({"mean_stat": [3] * 80, "var_stat": [19] * 80, "frame_num": 2}))
    for stage in ad.Normalize(), ad.Normalize(tmp_path / "cmvn"):
        assert_agrees([ad.Fbank(), ad.PadContext(3), stage], [*CLIPS, torch.zeros(900)])


@pytest.mark.parametrize("stage", [ad.Fbank(), ad.Mfcc(), ad.KaldiMfcc(), ad.WhisperLogMel(), *PRESETS])
def test_real_speech(speech_files, stage):
    clips = [torch.from_numpy(soundfile.read(path, dtype="float32")[0][:480_000]) for path in speech_files[::8]]
    assert_agrees([stage], clips, rate=getattr(stage, "sample_rate", 16_000), atol=0.02)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("stage", FRONT_ENDS)
def test_on_cuda_without_a_sync(stage):
    assert_agrees([stage, *LATER], CLIPS, device="cuda", atol=0.02)
    module, batch = ad.BatchFeatures(stage, *LATER), [tensor.cuda() for tensor in batch_of(CLIPS)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        module(*batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("stage", [*FRONT_ENDS, ad.LogMel("nemo")])
def test_no_value_is_read_and_no_tensor_stays_behind(stage):
    """The meta device refuses both."""
    module, (audio, lengths) = ad.BatchFeatures(stage, ad.Normalize(), *LATER), batch_of(CLIPS)
    features, counts = module(audio.to("meta"), lengths)
    assert (features.is_meta, counts.is_meta, features.shape) == (True, True, module(audio, lengths)[0].shape)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_low_precision_around_it_rounds_only_the_result(dtype):
    model, batch = torch.nn.ModuleList([ad.BatchFeatures(ad.Mfcc(), ad.Deltas())]), batch_of(CLIPS)
    expected = model[0](*batch)[0]
    with torch.autocast("cpu", dtype):
        assert torch.equal(model[0](*batch)[0], expected)
    torch.testing.assert_close(model.to(dtype)[0](*batch)[0], expected.to(dtype), atol=0, rtol=0)
    assert torch.equal(model.float()[0](*batch)[0], expected)


def test_it_has_no_state_and_survives_copying():
    with torch.device("meta"):
        module = ad.BatchFeatures(ad.Fbank(), ad.Normalize())
    module.to_empty(device="cpu")
    assert not module.state_dict()
    expected = ad.BatchFeatures(ad.Fbank(), ad.Normalize())(*batch_of(CLIPS))
    for twin in module, copy.deepcopy(module), pickle.loads(pickle.dumps(module)):
        torch.testing.assert_close(twin(*batch_of(CLIPS)), expected)


@pytest.mark.parametrize(
    "stage",
    [ad.Fbank(17), ad.WhisperLogMel(17, pad_seconds=1), ad.LogMel("nemo"), ad.LogMel("vocos", sample_rate=16_000)],
)
def test_gradients_reach_the_audio_after_inference(stage):
    module, (audio, lengths) = ad.BatchFeatures(stage, ad.Deltas(), ad.Normalize()), batch_of(CLIPS)
    with torch.inference_mode():
        module(audio, lengths)
    module(audio.requires_grad_(), lengths)[0].pow(3).sum().backward()
    assert audio.grad.isfinite().all()
    assert audio.grad[-1].any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ad.BatchFeatures(ad.Deltas()), "starts with"),
        (lambda: ad.BatchFeatures(ad.Fbank(), ad.Decode()), "not Decode"),
        (lambda: ad.BatchFeatures(ad.WhisperLogMel(), sample_rate=8000), "16000 Hz"),
        (lambda: ad.BatchFeatures(ad.LogMel("vocos")), "24000 Hz.*tell any BatchFeatures"),
        (lambda: ad.BatchFeatures(ad.Fbank())(None, None), "end the pipeline with Decode"),
        (lambda: ad.BatchFeatures(ad.Fbank())(torch.ones(1, 2, 800), torch.tensor([800])), "clips, samples"),
        (lambda: ad.BatchFeatures(ad.Fbank())(torch.ones(1, 800), torch.ones(1)), "whole numbers"),
        (lambda: ad.BatchFeatures(ad.WhisperLogMel())(*batch_of([torch.ones(480_001)])), "do not fit"),
    ],
)
def test_wrong_use(call, message):
    with pytest.raises((ad.ConfigError, ad.DataError), match=message):
        call()
