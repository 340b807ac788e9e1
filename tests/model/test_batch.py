import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import asrdata as ad


def sample(length, **more):
    tensors = {
        "audio": torch.rand(length),
        "features": torch.rand(length, 3),
        "labels": torch.arange(length),
        "codes": torch.ones(2, length, dtype=torch.int16),
        "tokens": torch.arange(length),
    }
    return ad.Sample(f"s{length}", text="t", sample_rate=8000, fields={"n": length}, **tensors | more)


def test_padding_agrees_with_torch():
    samples = [sample(2), sample(5), sample(0)]
    batch = ad.collate(samples, pad_values={"labels": -100})
    for name, value in ("audio", 0), ("features", 0), ("labels", -100), ("tokens", 0):
        assert torch.equal(getattr(batch, name), pad_sequence([getattr(s, name) for s in samples], True, value))
    assert batch.codes.tolist() == [[[1, 1, 0, 0, 0]] * 2, [[1] * 5] * 2, [[0] * 5] * 2]
    for name in "audio", "feature", "label", "code", "token":
        assert getattr(batch, f"{name}_lengths").tolist() == [2, 5, 0]
        assert getattr(batch, f"{name}_lengths").dtype == torch.int64
    assert (len(batch), batch.ids, batch.fields[1], batch.sample_rate) == (3, ["s2", "s5", "s0"], {"n": 5}, 8000)


def test_a_negative_pad_value_widens_bytes():
    samples = [ad.Sample("a", labels=torch.ones(size, dtype=torch.uint8)) for size in (1, 2)]
    assert ad.collate(samples, {"labels": -100}).labels.tolist() == [[1, -100], [1, 1]]


def test_to_and_as_dict():
    batch = ad.collate([ad.Sample("a", audio=torch.ones(2, 4))])
    moved = batch.to("meta", non_blocking=True)
    assert (moved.audio.device.type, moved.audio_lengths.device.type, batch.audio.device.type) == (
        "meta",
        "meta",
        "cpu",
    )
    assert batch.as_dict()["audio"] is batch.audio
    assert "features" not in batch.as_dict()
    assert repr(batch) == "Batch(1 samples, audio=(1, 2, 4))"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="pinning needs a GPU")
def test_pin_memory():
    assert ad.collate([sample(2)]).pin_memory().audio.is_pinned()


def test_a_filler_stays_only_when_alone():
    filler = sample(1, is_filler=True)
    assert (ad.collate([filler, sample(2)]).ids, ad.collate([filler, sample(2)]).is_filler) == (["s2"], False)
    assert ad.collate([filler]).is_filler is True


@pytest.mark.parametrize(
    ("odd", "message"), [({"audio": None}, "has no audio"), ({"audio": torch.ones(2, 3)}, "Choose one channel")]
)
def test_samples_that_do_not_fit_together(odd, message):
    with pytest.raises(ad.DataError, match=message):
        ad.collate([sample(2), sample(3, **odd)])


def test_collating_batches_is_explained():
    with pytest.raises(ad.ConfigError, match="batch_size=None"):
        ad.collate([ad.collate([sample(1)])])
