"""`batch[i]` is the sample that went in, and trainers treat a batch as they did before it had `__getitem__`."""

import dataclasses
import pickle
from collections.abc import Iterable

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_convert
from torch.utils.data._utils.pin_memory import pin_memory

import asrdata as ad
from asrdata.model.batch import NO_LOSS
from asrdata.model.conversation import clips_in, script_of
from asrdata.model.tensors import TENSORS, ExtraAudio
from tests.chat import chat_template, varied


def full(length):
    return ad.Sample(
        f"id{length}",
        f"text {length}",
        "en",
        duration=length / 8,
        sample_rate=8,
        fields={"n": length},
        audio=torch.randn(2, length),
        features=torch.randn(length + 1, 3),
        labels=torch.arange(length),
        codes=torch.randint(9, (4, length + 2)),
        tokens=torch.arange(length + 3),
        segments=[ad.Segment(0, length / 8, "a")],
        extras={"clean": torch.randn(2, length), "units": torch.randn(length, 2), "voice": torch.randn(5)},
        _attached=(ExtraAudio("clean", None),),
    )


def tensors(sample):
    return {name: getattr(sample, name) for name in TENSORS if getattr(sample, name) is not None} | sample.extras


def assert_same(got, wanted):
    torch.testing.assert_close(tensors(got), tensors(wanted), rtol=0, atol=0)
    assert tuple(got.segments) == tuple(wanted.segments)
    assert script_of(got.turns) == script_of(wanted.turns)
    for clips in zip(clips_in(got.turns), clips_in(wanted.turns), strict=True):
        assert_same(*clips)


@pytest.mark.parametrize("lengths", [(5, 0, 9), (1, 2)], ids=["uneven", "as long as it has channels"])
def test_every_tensor_loses_its_padding(lengths):
    samples = list(map(full, lengths))
    batch = pickle.loads(pickle.dumps(ad.collate(samples, {"labels": -100}))).to("cpu")
    for got, wanted in zip(batch, samples, strict=True):
        assert_same(got, wanted)
        for name in "id", "text", "language", "duration", "sample_rate", "fields":
            assert getattr(got, name) == getattr(wanted, name)
    torch.testing.assert_close(ad.collate(batch).extras, batch.extras)


def test_indexes():
    batch = ad.collate([full(1), full(2), full(3)])
    assert [batch[i].id for i in (-1, -3, np.int64(1), torch.tensor(0))] == ["id3", "id1", "id2", "id1"]
    for index in 3, -4:
        with pytest.raises(IndexError, match="has 3 sample"):
            batch[index]
    for index in "audio", slice(2), 1.0:
        with pytest.raises(TypeError, match="number of a sample"):
            batch[index]
    with pytest.raises(TypeError):
        "labels" in batch  # noqa: B015


def test_a_batch_made_by_hand_or_a_filler():
    assert ad.Batch(["a"], audio=torch.ones(1, 4))[0].audio.shape == (4,)
    assert ad.collate([ad.Sample("a", is_filler=True)])[0] == ad.Sample("a", is_filler=True)


def test_packed_tokens():
    samples = [ad.Sample(f"{n}", tokens=torch.arange(n), labels=torch.ones(9 - n)) for n in (3, 4, 6, 2)]
    batch = ad.PackTokens(8, 2).collate(samples, {})
    assert len(batch.tokens) == 2
    for got, wanted in zip(batch, samples, strict=True):
        assert_same(got, wanted)


@pytest.mark.parametrize(("batching", "workers"), [(ad.BatchBySize(3), 0), (ad.PackTokens(200, 2), 1)], ids=str)
def test_conversations_get_their_own_clips(batching, workers):
    @ad.needs_audio
    def mark(sample):
        for clip in clips_in(sample.turns):
            clip.extras = {"peak": clip.audio.max()[None]}
        return sample.replace(extras={"weight": torch.tensor([int(sample.id)])})

    talks, load = ad.Pipeline(varied(9)).then(chat_template()), (ad.Decode(16_000), ad.Map(mark))
    wanted = {sample.id: sample for sample in talks.then(*load)}
    for batch in DataLoader(talks.then(batching, *load), batch_size=None, num_workers=workers):
        assert len(batch) > 1
        for got in batch:
            if batch.boundaries:
                wanted[got.id].labels[0] = NO_LOSS
            assert_same(got, wanted.pop(got.id))
    assert not wanted


def test_a_clip_among_conversations():
    def clip(length):
        return ad.Sample("clip", audio=torch.randn(length))

    samples = [ad.Sample("a", turns=[ad.Turn("user", [clip(1), clip(2)])]), clip(3)]
    samples.append(ad.Sample("c", turns=[ad.Turn("user", ["hear", clip(4)])]))
    for got, wanted in zip(ad.collate(samples), samples, strict=True):
        assert_same(got, wanted)


@pytest.fixture
def whole(monkeypatch):
    """A batch that nobody may take apart."""
    monkeypatch.setattr(ad.Batch, "__getitem__", lambda *_: pytest.fail("it was indexed"))
    return ad.collate([full(2), full(3)])


def test_torch_takes_a_batch_whole(whole, monkeypatch):
    monkeypatch.setattr(ad.Batch, "pin_memory", lambda self: "pinned")
    assert not isinstance(whole, Iterable)
    assert default_convert(whole) is whole
    assert pin_memory(whole) == "pinned"
    assert all(name[0] != "_" for name in whole.as_dict())


def test_lightning_takes_a_batch_whole(whole):
    utilities = pytest.importorskip("lightning.pytorch.utilities")
    from lightning.pytorch.plugins import HalfPrecision
    from lightning.pytorch.utilities.data import extract_batch_size

    assert utilities.move_data_to_device(whole, torch.device("meta")).audio.is_meta
    halved = HalfPrecision("bf16-true").convert_input(whole)
    assert (halved.audio.dtype, halved._makeup) == (torch.bfloat16, whole._makeup)
    with pytest.warns(match="ambiguous"):
        assert extract_batch_size(whole) == 2


def test_accelerate_takes_a_batch_whole(whole):
    moved = pytest.importorskip("accelerate.utils").send_to_device({"batch": whole}, "meta")["batch"]
    assert dataclasses.is_dataclass(moved)
    assert moved.audio.is_meta
