"""`MixedCut` and `PaddingCut` against what Lhotse loads."""

import lhotse
import numpy as np
import pytest
import soxr
from lhotse.cut import MixedCut, MixTrack, PaddingCut

import asrdata as ad
from asrdata.model.segments import Untimed
from tests.corpus import encode, noise, wav, write_manifest
from tests.jobs.check.faulty import checked, counts
from tests.layouts import decoded, skipping, write


@pytest.fixture
def cuts(tmp_path):
    """Two with a text, a noise, all of a stereo file, and its second channel."""
    stereo = encode(noise(12_000, "s", 2) * [1, 0.25])
    write(tmp_path, {"a.wav": wav(1, "a"), "b.wav": wav(0.8, "b"), "n.wav": wav(2, "n"), "s.wav": stereo})
    a, b, n, s = (lhotse.Recording.from_file(tmp_path / f"{name}.wav") for name in "abns")

    def spoken(recording, start, seconds, text):
        said = lhotse.SupervisionSegment(text, recording.id, 0, seconds, text=text, language="en", speaker=recording.id)
        return lhotse.MonoCut(recording.id, start, seconds, 0, [said], recording=recording, custom={"topic": text})

    right = lhotse.MonoCut("r", 0.1, 0.5, 1, recording=s)
    return spoken(a, 0, 1, "first"), spoken(b, 0.10003, 0.6, "second"), n.to_cut(), s.to_cut(), right


def tracks(*each):
    return MixedCut("m", [MixTrack(cut, **more) for cut, more in each])


MUTED_REFERENCE = {"mute": True, "is_snr_reference": True}
MIXES = {
    "mix": lambda a, b, n, s, r: a.mix(b, offset_other_by=0.70004, snr=5),
    "append": lambda a, b, n, s, r: a.append(b).append(a),
    "pad right": lambda a, b, n, s, r: b.pad(1.23456),
    "pad left": lambda a, b, n, s, r: b.pad(1.23456, direction="left"),
    "pad both, then noise": lambda a, b, n, s, r: b.pad(1.5, direction="both").mix(n, snr=10),
    "padding": lambda a, b, n, s, r: PaddingCut("p", 0.5, 16_000, 0, num_samples=8000),
    "truncated": lambda a, b, n, s, r: a.mix(n, snr=3).mix(b, 0.5, snr=-2).truncate(offset=0.6, duration=1),
    "nested": lambda a, b, n, s, r: tracks((n, {}), (a.mix(b, 0.2, snr=4), {"offset": 0.3, "snr": -6})),
    "muted": lambda a, b, n, s, r: tracks((a, {}), (n, {"mute": True}), (b, {"snr": 3})),
    "all muted": lambda a, b, n, s, r: tracks((a, {"mute": True}), (b, {"mute": True})),
    "muted reference": lambda a, b, n, s, r: tracks((b, {"snr": 6, "offset": 0.1}), (s, MUTED_REFERENCE)),
    "later reference": lambda a, b, n, s, r: tracks((n, {"snr": 9}), (a, {"snr": 2, "is_snr_reference": True})),
    "first reference": lambda a, b, n, s, r: tracks((a, {"snr": 9, "is_snr_reference": True}), (b, {"snr": 2})),
    "stereo": lambda a, b, n, s, r: s.mix(b, snr=3),
    "stereo added": lambda a, b, n, s, r: a.mix(s, 0.5, snr=3),
    "one channel": lambda a, b, n, s, r: a.mix(r, snr=3),
    "volume": lambda a, b, n, s, r: a.perturb_volume(0.5).mix(b.perturb_volume(2), snr=3),
    "a sample short": lambda a, b, n, s, r: tracks((lhotse.utils.fastcopy(b, duration=0.50002), {"offset": 0.00002})),
    "a sample over": lambda a, b, n, s, r: tracks((lhotse.utils.fastcopy(b, duration=0.50004), {"offset": 0.00004})),
}


def saved(folder, *cuts):
    return ad.lhotse_cuts(write_manifest(folder / "cuts.jsonl", [each.to_dict() for each in cuts]))


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    assert np.abs(ours.numpy() - theirs).max() < 1e-6


@pytest.mark.parametrize("name", MIXES)
def test_equals_lhotse(cuts, tmp_path, name):
    pipeline, theirs = saved(tmp_path, mix := MIXES[name](*cuts)), mix.load_audio()
    for each in pipeline, pipeline.then(ad.Shuffle(reach="corpus")):
        ((planned,), (whole,), (mean,)) = list(each), each.then(ad.Decode(channel="all")), decoded(each)
        assert (planned.id, planned.duration, planned.sample_rate) == (mix.id, mix.duration, 16_000)
        assert_close(whole.audio, theirs)
        assert_close(mean.audio, theirs.mean(0))
        assert type(mean.segments) is not Untimed
        assert bool(mean.segments) == bool(mix.supervisions)
        assert mean.text == (" ".join(s.text for s in sorted(mix.supervisions, key=lambda s: s.start)) or None)


def test_a_channel_and_a_rate_are_taken_from_the_result(cuts, tmp_path):
    mix = MIXES["stereo"](*cuts)
    (sample,) = saved(tmp_path, mix).then(ad.Decode(8000, channel=1))
    assert_close(sample.audio, soxr.resample(mix.load_audio()[1], 16_000, 8000))


def test_tracks_at_another_speed(tmp_path):
    seconds = np.arange(16_007) / 16_000
    write(tmp_path, {f"{hz}.wav": encode(0.3 * np.sin(2 * np.pi * hz * seconds)) for hz in (50, 90)})
    low, high = (lhotse.Recording.from_file(tmp_path / f"{hz}.wav").to_cut() for hz in (50, 90))
    mix = low.mix(high, 0.5, snr=4).perturb_speed(1.1)
    (sample,) = decoded(saved(tmp_path, mix))
    assert len(sample.audio) == mix.num_samples
    assert np.quantile(np.abs(sample.audio.numpy() - mix.load_audio()[0]), 0.99) < 0.002


def test_a_file_that_is_shorter_than_its_track(cuts, tmp_path):
    mix = cuts[0].mix(cuts[1], snr=2)
    write(tmp_path, {"a.wav": wav(0.9, "a")})
    assert_close(decoded(saved(tmp_path, mix))[0].audio, mix.load_audio()[0])
    write(tmp_path, {"a.wav": wav(0.3, "a")})
    with pytest.raises(ad.DataError, match=r"a\.wav.*should last 1 s, but its audio ends after 0\.3 s"):
        decoded(saved(tmp_path, mix))


def test_text_fields_and_segments(cuts, tmp_path):
    a, b, n, *_ = cuts
    both, one = decoded(saved(tmp_path, tracks((b, {"offset": 0.5}), (a, {})), a.mix(n.truncate(duration=1), snr=9)))
    assert (both.text, both.language, both.fields["topic"], both.fields["recording_id"]) == (
        "first second", "en", "second", "b",
    )  # fmt: skip
    assert [(each["text"], each["start"]) for each in both.fields["supervisions"]] == [("second", 0.5), ("first", 0)]
    assert [(s.text, s.speaker, s.start, round(s.end, 6)) for s in both.segments] == [
        ("first", "a", 0, 1),
        ("second", "b", 0.5, 1.1),
    ]
    assert one.fields == {"topic": "first", "speaker": "a", "recording_id": "a"}
    assert one.segments == (ad.Segment(0, 1, "first", "a"),)


def test_later_edits(cuts, tmp_path):
    pipeline, theirs = saved(tmp_path, mix := cuts[0].append(cuts[1], snr=6)), mix.load_audio()[0]
    first, second = decoded(pipeline.then(ad.SplitSegments()))
    assert (first.text, second.text, second.fields["speaker"]) == ("first", "second", "b")
    assert_close(second.audio, theirs[16_000:])
    (edited,) = decoded(pipeline.then(ad.Truncate(1, "end"), ad.PadAudio(1.5)))
    assert_close(edited.audio, np.pad(theirs[-16_000:], (0, 8000)))
    assert [(s.text, round(s.start, 6)) for s in edited.segments] == [("first", 0), ("second", 0.4)]
    (joined,) = decoded(saved(tmp_path, mix, cuts[0]).then(ad.JoinClips(5, gap_seconds=0)))
    assert len(joined.audio) == len(theirs) + 16_000
    assert sorted(s.text for s in joined.segments) == ["first", "first", "second"]


def test_packed(cuts, tmp_path):
    mixes = [MIXES[name](*cuts).perturb_volume(0.25) for name in ("mix", "stereo")] + [MIXES["padding"](*cuts)]
    ad.pack(saved(tmp_path, *mixes), tmp_path / "packed", 1)
    samples = {s.text: s for s in ad.corpus(tmp_path / "packed").then(ad.Decode(channel="all"))}
    for text, mix in zip(["first second", "second", None], mixes, strict=True):
        assert np.abs(samples[text].audio.numpy() - mix.load_audio()).max() < 1 / 32_768
    assert [s.text for s in samples["first second"].segments] == ["first", "second"]


def test_a_pack_notes_a_mix_that_is_too_loud(cuts, tmp_path):
    report = ad.pack(saved(tmp_path, cuts[0].mix(cuts[1], snr=-20)), tmp_path / "packed", 1)
    assert report.notes["transformed audio clipped at full scale"] == 1


@pytest.mark.parametrize("quick", [False, True])
def test_a_missing_track_is_named(cuts, tmp_path, quick):
    pipeline = saved(tmp_path, MIXES["nested"](*cuts), MIXES["stereo added"](*cuts))
    assert counts(checked(tmp_path / "cuts.jsonl", quick=quick)) == {}
    (tmp_path / "b.wav").unlink()
    with pytest.raises(ad.DataError, match=r"cuts\.jsonl line 1.*cannot read '.*b\.wav'"):
        decoded(pipeline)
    assert counts(checked(tmp_path / "cuts.jsonl", quick=quick)) == {"missing file": 1}


def test_remote_and_relative_tracks(cuts, tmp_path, server):
    mixes = [MIXES[name](*cuts) for name in ("nested", "pad left", "one channel")]
    saved(tmp_path, *mixes)
    (manifest := tmp_path / "cuts.jsonl").write_text(manifest.read_text().replace(f"{tmp_path}/", ""))
    for path in manifest, f"{server.url}/cuts.jsonl":
        for ours, theirs in zip(decoded(ad.lhotse_cuts(path)), mixes, strict=True):
            assert_close(ours.audio, theirs.load_audio()[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: row | {"transforms": [{"name": "Volume"}]}, r"transforms of its own \(Volume\) is not supported"),
        (lambda row: row | {"tracks": []}, "has no tracks"),
        (lambda row: row | {"tracks": 3}, "it is not a cut"),
        (lambda row: row | {"tracks": row["tracks"][1:]}, "every track has an snr"),
        (lambda row: row | {"tracks": [row["tracks"][0] | {"offset": -1}]}, "offset is -1"),
        (lambda row: row | {"tracks": [row["tracks"][0], row["tracks"][1] | {"snr": 1e9}]}, "not a number of decibels"),
    ],
)
def test_bad_rows(cuts, tmp_path, change, message):
    row = MIXES["mix"](*cuts).to_dict()
    pipeline = ad.lhotse_cuts(write_manifest(tmp_path / "cuts.jsonl", [row, change(row)]))
    with pytest.raises(ad.DataError, match=f"line 2: .*{message}"):
        list(pipeline)
    assert skipping(pipeline)[0] == [row["id"]]


def test_tracks_of_different_rates_are_refused(cuts, tmp_path):
    with pytest.raises(ad.DataError, match=r"sample rates \[8000, 16000\] is not supported"):
        list(saved(tmp_path, tracks((cuts[0], {}), (cuts[1].resample(8000), {}))))
