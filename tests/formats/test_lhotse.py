import lhotse
import numpy as np
import pytest

import asrdata as ad
from tests.corpus import encode, ids, noise, wav, write_manifest, write_tar
from tests.layouts import CLIPS, assert_clips, cut, decoded, skipping, write, written


@pytest.fixture
def cuts(tmp_path):
    """Whole, a segment with two supervisions, and the second channel of a file."""
    write(tmp_path, {"mono.wav": wav(1), "stereo.wav": encode(noise(8000, "s", 2))})
    mono, stereo = (lhotse.Recording.from_file(tmp_path / f"{name}.wav") for name in ("mono", "stereo"))

    def said(text, start, duration):
        return lhotse.SupervisionSegment(text, "mono", start, duration, text=text, language="en", speaker="s")

    return lhotse.CutSet.from_cuts(
        [
            lhotse.MonoCut("a.1", 0, 1, 0, [said("whole", 0, 1)], recording=mono, custom={"topic": "x"}),
            lhotse.MonoCut("b", 0.25003, 0.5, 0, [said("two", 0.3, 0.2), said("one", 0, 0.2)], recording=mono),
            lhotse.MonoCut("c", 0, 0.9, 0, [], recording=mono),
            lhotse.MonoCut("d", 0.1, 0.3, 1, [], recording=stereo),
        ]
    )


def assert_same(pipeline, cuts):
    samples = decoded(pipeline)
    for ours, theirs in zip(samples, cuts, strict=True):
        assert ours.id == theirs.id
        assert np.array_equal(ours.audio, theirs.load_audio()[0])
    assert [(s.text, s.language) for s in samples[:3]] == [("whole", "en"), ("one two", "en"), (None, None)]
    assert samples[0].fields == {"topic": "x", "speaker": "s", "recording_id": "mono"}
    assert [each["start"] for each in samples[1].fields["supervisions"]] == [0.3, 0]


@pytest.mark.parametrize("name", ["cuts.jsonl.gz", "cuts.json"])
def test_cuts_equal_lhotse(cuts, tmp_path, name):
    cuts.to_file(tmp_path / name)
    assert_same(ad.corpus(tmp_path), cuts)


@pytest.mark.parametrize("shard_size", [3, None])
def test_shar_equals_lhotse(cuts, tmp_path, shard_size):
    (shar := tmp_path / "shar").mkdir()
    (cuts + cuts.subset(first=1).perturb_speed(1.1)).to_shar(shar, {"recording": "flac"}, shard_size)
    assert_same(ad.corpus(shar), lhotse.CutSet.from_shar(in_dir=shar))


def test_further_fields_and_missing_recordings_in_shar(cuts, tmp_path):
    (shar := tmp_path / "shar").mkdir()
    cuts.to_shar(shar, {"recording": "wav"})
    write_manifest(shar / "score.000000.jsonl", [{"cut_id": "a.1", "score": 3}, {"cut_id": "b"}])
    members = {"a.1.wav": wav(1), "b.nodata": b"", "b.nometa": b"", "d.wav": wav(0.3), "extra.wav": wav(1)}
    write_tar(shar / "recording.000000.tar", members)
    assert next(iter(ad.lhotse_shar(shar).options(on_error="skip"))).fields["score"] == 3
    with pytest.raises(ad.DataError, match=r"cuts\.000000\.jsonl\.gz line 2: the tar has no audio for 'b'"):
        list(ad.lhotse_shar(shar))
    delivered, report = skipping(ad.lhotse_shar(shar))
    assert delivered == ["a.1", "d"]
    assert report.skipped == {"row without a member": 2}
    assert report.notes == {"member without a row": 1, "row without text": 1}


def test_real_cuts(data):
    samples = decoded(ad.corpus(data / "lhotse/ljspeech"))
    assert (len(samples), len(samples[0].audio), samples[0].text) == (2, 33_949, "IN EIGHTEEN THIRTEEN")


def test_all_channels_of_a_multicut(cuts, tmp_path):
    lhotse.CutSet.from_cuts([cuts["d"].recording.to_cut()]).to_file(tmp_path / "cuts.jsonl")
    (sample,) = ad.lhotse_cuts(tmp_path / "cuts.jsonl").then(ad.Decode(channel="all"))
    assert np.array_equal(sample.audio, noise(8000, "s", 2).T)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda cut: lhotse.cut.PaddingCut("p", 1, 16_000, 0), "PaddingCut that pads only features"),
        (lambda cut: cut.perturb_tempo(1.1).pad(2), r"transforms \(Tempo\)"),
        (lambda cut: cut.perturb_speed(1.1).perturb_tempo(1.1), r"transforms \(Tempo\)"),
        (lambda cut: cut.reverb_rir(), r"transforms \(ReverbWithImpulseResponse\)"),
        (lambda cut: lhotse.utils.fastcopy(cut, recording=None), "features"),
        (lambda cut: cut.recording, "manifest of recordings"),
    ],
)
def test_refused_by_name(cuts, tmp_path, change, name):
    path = write_manifest(tmp_path / "cuts.jsonl", [cuts[0].to_dict(), change(cuts[0]).to_dict()])
    with pytest.raises(ad.DataError, match=f"line 2: .*{name}.* is not supported"):
        list(ad.lhotse_cuts(path))
    assert skipping(ad.lhotse_cuts(path))[1].skipped == {"unsupported row": 1}


def test_bad_repeated_and_marked_cuts(tmp_path):
    good = cut("a", 1, "x", "a.wav")
    changes = {"duration": 0}, {"start": -1}, {"supervisions": 3}, {"custom": {"n": 10**30}}, {"custom": {"_skipme": 1}}
    path = write_manifest(tmp_path / "cuts.jsonl", [good, "{", *(good | change for change in changes), *[good] * 1001])
    delivered, report = skipping(ad.lhotse_cuts(path))
    assert len(set(delivered)) == 1002
    assert report.skipped == {"malformed row": 5, "_skipme": 1}


def test_commands_need_permission(tmp_path):
    command = f"touch {tmp_path}/ran; cat {write(tmp_path, {'a.wav': wav(0.1)})}/a.wav"
    write_manifest(tmp_path / "cuts.jsonl", [cut("a", 0.1, "x", command, "command")])
    with pytest.raises(ad.ConfigError, match="allow_pipes"):
        decoded(ad.corpus(tmp_path))
    assert not (tmp_path / "ran").exists()
    assert np.array_equal(decoded(ad.corpus(tmp_path).options(allow_pipes=True))[0].audio, noise(1600))


def test_remote_and_piped(tmp_path, server):
    for layout in "shar", "cuts":
        written(layout, tmp_path / layout)
    name = "shar/cuts.{000000..000002}.jsonl.gz"
    assert_clips(decoded(ad.lhotse_shar(f"{server.url}/{name}")))
    assert_clips(decoded(ad.lhotse_shar(f"pipe:cat {tmp_path}/{name}")))
    assert_clips(decoded(ad.lhotse_cuts(f"{server.url}/cuts/cuts.jsonl")))


def test_a_cut_or_missing_shar_tar(tmp_path):
    tar = written("shar", tmp_path) / "recording.000001.tar"
    tar.write_bytes(tar.read_bytes()[:5000])
    with pytest.raises(ad.DataError, match=r"000001\.tar: the tar is cut.*4 cut\(s\) lost"):
        list(ad.lhotse_shar(tmp_path))
    assert skipping(ad.lhotse_shar(tmp_path))[1].skipped == {"damaged tar": 4}
    tar.unlink()
    with pytest.raises(ad.DataError, match=r"no such tar: .*recording\.000001\.tar"):
        list(ad.lhotse_shar(tmp_path))
    with pytest.raises(ad.ConfigError, match=r"recording\.000001\.tar is missing. A Shar of features"):
        ad.lhotse_shar(tmp_path / "cuts.000001.jsonl.gz")


def test_a_shar_tar_without_its_cuts(tmp_path):
    (written("shar", tmp_path) / "cuts.000001.jsonl.gz").rename(tmp_path / "cuts.000001.jsonl.gz.part")
    with pytest.raises(ad.DataError, match=r"no such manifest: .*cuts\.000001\.jsonl\.gz'"):
        list(ad.corpus(tmp_path))


@pytest.mark.parametrize(
    "shar_path",
    ["shar", "[shar]", "[[shar, 2]]", "{cuts: shar/cuts.*.gz, recording: shar/recording._OP_000000..000002_CL_.tar}"],
)
def test_in_a_nemo_config(tmp_path, shar_path):
    for layout in "shar", "cuts":
        written(layout, tmp_path / layout)
    sources = f"""
    - {{type: lhotse, cuts_path: cuts/cuts.jsonl, weight: 1, tags: {{kind: cuts}}}}
    - {{type: lhotse_shar, shar_path: {shar_path}, weight: 3, tags: {{kind: shar}}}}
    """
    mixed = iter(ad.from_nemo_config(write(tmp_path, {"in.yaml": sources}) / "in.yaml").options(window_rows=40))
    assert [next(mixed).fields["kind"] for _ in range(80)].count("shar") == pytest.approx(60, abs=3)
    write(tmp_path, {"one.yaml": f"{{shar_path: {shar_path}, force_finite: true, batch_size: 5}}"})
    assert ids(ad.from_nemo_config(tmp_path / "one.yaml")) == list(CLIPS)


def test_text_that_is_spoken_outside_its_cut_is_noted(cuts, tmp_path):
    windows = (cuts.subset(first=1).cut_into_windows(0.5) + cuts).to_eager()
    windows.to_file(tmp_path / "windows.jsonl")
    (shar := tmp_path / "shar").mkdir()
    windows.to_shar(shar, {"recording": "wav"})
    for path in tmp_path / "windows.jsonl", shar:
        assert skipping(ad.corpus(path))[1].notes == {"supervision beyond its cut": 2, "row without text": 2}


def test_a_neighbour_that_overlaps_a_little_gives_no_text(cuts, tmp_path):
    said = [("one", 0, 0.4), ("two", 0.39, 0.6), ("hm", 0.6, 0.1)]
    parts = [lhotse.SupervisionSegment(text, "mono", *span, text=text, speaker=text) for text, *span in said]
    trimmed = lhotse.MonoCut("talk", 0, 1, 0, parts, recording=cuts[0].recording).trim_to_supervisions()
    trimmed.to_file(tmp_path / "cuts.jsonl")
    (shar := tmp_path / "shar").mkdir()
    trimmed.to_shar(shar, {"recording": "wav"})
    for path in tmp_path / "cuts.jsonl", shar:
        samples = list(pipeline := ad.corpus(path))
        assert [(s.text, s.fields.get("speaker")) for s in samples] == [("one", "one"), ("two hm", None), ("hm", "hm")]
        assert [len(s.fields["supervisions"]) for s in samples] == [2, 3, 2]
        assert pipeline.report().notes == {"text of a neighbouring supervision left out": 3}


def test_libriheavy(tmp_path):
    rows = [cut(f"small/1/b_{n}", 0.1, text, "download/librilight/small/1/b.wav") for n, text in enumerate([None, "x"])]
    for row in rows:
        row["supervisions"][0] |= {"language": "English", "speaker": "1", "custom": {"texts": ["Why, no!", "WHY NO"]}}
    write(tmp_path, {"download/librilight/small/1/b.wav": wav(0.1)})
    book, own = decoded(ad.corpus(write_manifest(tmp_path / "download/libriheavy/libriheavy_cuts_small.jsonl", rows)))
    assert (book.text, book.language, book.fields["speaker"], own.text) == ("Why, no!", "English", "1", "x")
    assert book.fields["texts"][1] == "WHY NO"
    assert np.array_equal(book.audio, noise(1600))
