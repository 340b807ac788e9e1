import pickle

import numpy as np
import pytest
import torch

import asrdata as ad
from asrdata import Segment
from asrdata.model.segments import packed
from tests.corpus import wav
from tests.timed import Clicks


def test_lazy_segments_act_as_a_sequence():
    segments = [Segment(np.float32(0.5), 1, "a", 7, [Segment(0.5, 1, "a")]), Segment(1, 2)]
    lazy, expected = packed(segments), (Segment(0.5, 1, "a", 7, (Segment(0.5, 1, "a"),)), Segment(1, 2))
    assert lazy == expected == pickle.loads(pickle.dumps(lazy))
    assert (len(lazy), lazy[-1], lazy[:1], repr(lazy)) == (2, expected[1], expected[:1], repr(tuple(lazy)))


def test_a_load_stages_tensor_is_padded_and_moved():
    def add(sample):
        sample.extras["pitch"] = torch.ones(int(sample.id), 2, dtype=torch.float16)
        sample.extras["class"] = torch.tensor(int(sample.id))
        return sample

    samples = [ad.Sample(f"{n}", source=wav(0.1)) for n in (1, 3)]
    pipeline = ad.Pipeline(samples).then(ad.BatchBySize(2), ad.Decode(), ad.Map(add))
    (batch,) = ad.Loader(pipeline, 1)
    assert batch.extras["pitch"].sum((1, 2)).tolist() == [2, 6]
    assert (batch.extra_lengths["pitch"].tolist(), batch.extras["class"].tolist()) == ([1, 3], [[1], [3]])
    moved = batch.to("meta")
    assert all(each.is_meta for each in (*moved.extras.values(), *moved.extra_lengths.values()))
    assert "extras['pitch']=(2, 3, 2)" in repr(batch)
    assert len(list(pipeline)) == 1
    assert [each.extras for each in samples] == [{}, {}]
    assert {"extras", "extra_lengths", "segments"} & set(batch.as_dict()) == {"extras", "extra_lengths"}
    with pytest.raises(ad.DataError, match="'3': it has no extra 'pitch'"):
        ad.collate([add(samples[0].replace(extras={})), samples[1]])


@pytest.mark.parametrize("job", ["pack", "cache", "export"])
def test_stored_results_carry_segments(tmp_path, job):
    windows = ad.Pipeline(Clicks(tmp_path).write()).then(ad.CutWindows(1.5, at="words"))
    if job == "pack":
        ad.pack(windows, tmp_path / "out", 2, num_workers=0)
        stored = ad.corpus(tmp_path / "out").then(ad.Shuffle(reach="corpus"))
    elif job == "cache":
        stored = ad.cached(windows.then(ad.Decode(), ad.Fbank()), tmp_path / "c.h5", num_workers=0)
    else:
        ad.export(windows.then(ad.Decode(), ad.CodecEncode(lambda x: (x[::320] > 0).long())), tmp_path / "out")
        stored = ad.codec_files(tmp_path / "out")

    def times(pipeline):
        return {s.text: [(round(w.start, 4), w.text, g.speaker) for g in s.segments for w in g.words] for s in pipeline}

    assert times(stored) == times(windows)
    assert not any("_segments" in sample.fields for sample in stored)


def test_a_cache_is_rebuilt_when_only_segments_change(tmp_path):
    for end in 0.1, 0.2:
        samples = [ad.Sample("a", source=wav(0.3), segments=[Segment(0, end)])]
        stored = ad.cached(ad.Pipeline(samples).then(ad.Decode(), ad.Fbank()), tmp_path / "c.h5", num_workers=0)
        assert [each.segments for each in stored] == [[Segment(0, end)]]


@pytest.mark.parametrize(
    ("segment", "kind"),
    [
        (Segment(0, 2, "a"), "segment past the end"),
        (Segment(0, 1, "a", None, (Segment(0.5, 1.5, "a"),)), "segment past the end"),
        (Segment(0.8, 0.2), "malformed row"),
    ],
)
def test_check_examines_them(segment, kind):
    samples = [
        ad.Sample(name, source=wav(1, name), segments=[each]) for name, each in (("a", Segment(0, 1)), ("b", segment))
    ]
    report = ad.check(ad.Pipeline(samples), num_workers=0).report
    assert (report.delivered, report.skipped) == (1, {kind: 1})
