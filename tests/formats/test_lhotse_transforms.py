import lhotse
import numpy as np
import pytest

import asrdata as ad
from tests.corpus import encode, wav, write_manifest
from tests.jobs.check.faulty import checked, counts
from tests.layouts import cut, decoded, write

CHANGES = {
    "slower": lambda cuts: cuts.perturb_speed(0.9),
    "faster": lambda cuts: cuts.perturb_speed(1.1),
    "volume": lambda cuts: cuts.perturb_volume(0.25),
    "down": lambda cuts: cuts.resample(8000),
    "up": lambda cuts: cuts.resample(22_050),
    "telephone": lambda cuts: cuts.resample(8000).resample(16_000),
    "all": lambda cuts: cuts.resample(8000).perturb_speed(0.9).perturb_volume(2).resample(44_100).perturb_speed(1.05),
}


@pytest.fixture
def cuts(tmp_path):
    """A whole file, a segment, one that runs to the end, and a second channel. One tone is too high for 8 kHz."""
    seconds = np.arange(16_007) / 16_000
    low = 0.3 * np.sin(2 * np.pi * (40 + 30 * seconds) * seconds)
    audio = low + 0.02 * np.sin(2 * np.pi * 5000 * seconds)
    write(tmp_path, {"mono.wav": encode(audio), "stereo.wav": encode(np.stack([audio, -low], 1))})
    mono, stereo = (lhotse.Recording.from_file(tmp_path / f"{name}.wav") for name in ("mono", "stereo"))
    spans = [(0, 16_007, 0, mono), (4001, 7003, 0, mono), (8003, 8004, 0, mono), (1600, 8000, 1, stereo)]
    return lhotse.CutSet.from_cuts(
        lhotse.MonoCut(str(number), start / 16_000, length / 16_000, channel, recording=recording)
        for number, (start, length, channel, recording) in enumerate(spans)
    )


def saved(cuts, folder):
    cuts.to_file(folder / "cuts.jsonl")
    return ad.corpus(folder / "cuts.jsonl")


def assert_close(ours, theirs):
    """A start is rounded to a sample of the file, which shifts the high tone's phase. So only its level is compared."""
    assert len(ours) == len(theirs)
    ours, theirs = np.asarray(ours)[50:-50], theirs[50:-50]
    assert np.abs(np.convolve(ours - theirs, np.ones(16) / 16, "valid")).max() < 0.015
    assert np.diff(ours, 2).std() == pytest.approx(np.diff(theirs, 2).std(), rel=0.05, abs=5e-4)


@pytest.mark.parametrize("name", CHANGES)
def test_equals_lhotse(cuts, tmp_path, name):
    changed = CHANGES[name](cuts).to_eager()
    assert [s.duration for s in saved(changed, tmp_path)] == [each.duration for each in changed]
    pipeline = saved(changed, tmp_path).then(ad.Decode())
    for ours, theirs in zip(pipeline, changed, strict=True):
        assert (ours.id, ours.sample_rate) == (theirs.id, theirs.sampling_rate)
        assert_close(ours.audio, theirs.load_audio()[0])
        if name in ("slower", "faster", "volume", "up"):  # in the others, a start falls between two samples
            assert np.abs(ours.audio.numpy() - theirs.load_audio()[0])[50:-50].max() < 0.002
    assert pipeline.report().notes.keys() == {"row without text"}


def test_later_edits_count_in_the_transformed_audio(cuts, tmp_path):
    pipeline = saved(CHANGES["slower"](cuts.subset(first=1)), tmp_path)
    whole = decoded(pipeline)[0].audio.numpy()
    assert_close(np.concatenate([s.audio for s in decoded(pipeline.then(ad.CutWindows(0.6)))])[:9600], whole[:9600])
    assert_close(decoded(pipeline.then(ad.Truncate(0.5, "end")))[0].audio, whole[-8000:])
    moved = pipeline.then(ad.Map(lambda sample: sample.replace(offset=0.9, duration=None)), ad.Truncate(0.2))
    assert_close(decoded(moved)[0].audio, whole[14_400:17_600])
    assert_close(next(iter(pipeline.then(ad.Decode(), ad.Decode(8000), ad.Decode()))).audio, whole)
    (batch,) = pipeline.then(ad.SpeedPerturb([2]), ad.BatchByDuration(1), ad.Decode(8000))
    assert batch.audio.shape == (1, len(whole) // 4)


def test_in_every_job(cuts, tmp_path):
    some = cuts.subset(first=2)
    changed = (some + CHANGES["volume"](some) + some.perturb_speed(0.5).resample(8000)).to_eager()
    pipeline = saved(changed, tmp_path)
    expected = [s.audio.numpy() for s in decoded(pipeline)]

    shuffled = {s.id: s.audio for s in decoded(pipeline.then(ad.Shuffle(reach="corpus")))}
    assert all(np.array_equal(shuffled[each.id], audio) for each, audio in zip(changed, expected, strict=True))

    for quick in False, True:
        result = checked(pipeline, quick=quick)
        assert result["faults"] == []
        assert result["hours"] * 3600 == pytest.approx(sum(each.duration for each in changed), abs=1e-3)

    ad.pack(pipeline, tmp_path / "packed", 1, num_workers=0)
    for ours, audio in zip(decoded(ad.corpus(tmp_path / "packed")), expected, strict=True):
        assert np.allclose(ours.audio, audio, atol=2**-15)


def test_a_cache_follows_a_change_of_volume(cuts, tmp_path):
    def features(factor):
        changed = cuts.subset(first=1).perturb_volume(factor, affix_id=False)
        pipeline = saved(changed, tmp_path).then(ad.Decode(), ad.Fbank())
        (stored,), (direct,) = ad.cached(pipeline, tmp_path / "cache.h5", num_workers=0), pipeline
        assert np.array_equal(stored.features, direct.features)
        return stored.features

    assert features(0.5).max() > features(0.125).max()


def test_what_is_too_loud_to_pack_is_noted(cuts, tmp_path):
    pipeline = saved(cuts.subset(first=1).perturb_volume(5), tmp_path)
    assert counts(checked(pipeline)) == {"clipping": 1}
    report = ad.pack(pipeline, tmp_path / "packed", 1, num_workers=0)
    assert report.notes == {"transformed audio clipped at full scale": 1, "row without text": 1}


def transformed(folder, seconds, name, **arguments):
    row = cut("a", seconds, "some words", "a.wav")
    row["recording"]["transforms"] = [{"name": name, "kwargs": arguments}]
    return ad.corpus(write_manifest(write(folder, {"a.wav": wav(1)}) / "cuts.jsonl", [row]))


def test_a_file_that_is_shorter_than_stated_is_not_padded(tmp_path):
    pipeline = transformed(tmp_path, 1, "Speed", factor=2)
    assert [len(s.audio) for s in decoded(pipeline)] == [8000]
    assert counts(checked(pipeline)) == {"wrong duration": 1}


@pytest.mark.parametrize(("name", "factor"), [("Speed", 0), ("Speed", None), ("Volume", "loud"), ("Resample", 2)])
def test_bad_arguments(tmp_path, name, factor):
    with pytest.raises(ad.DataError, match=f"line 1: malformed row: the .* of {name} is .*, not a number from"):
        list(transformed(tmp_path, 1, name, factor=factor))
