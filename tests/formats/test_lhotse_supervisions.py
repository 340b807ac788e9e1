import lhotse
import numpy as np
import pytest

import asrdata as ad
from tests.corpus import encode, ids, noise, wav, write_manifest
from tests.layouts import cut, decoded, skipping, write

RECORDING = cut("r", 1, "", "r.wav")["recording"]


def said(name, recording="r", **more):
    return {"id": name, "recording_id": recording, "start": 0.25, "duration": 0.5, "text": name, **more}


@pytest.mark.parametrize("ending", ["jsonl.gz", "json"])
def test_equals_lhotse(tmp_path, ending):
    write(tmp_path, {"mono.wav": wav(1), "stereo.wav": encode(noise(16_000, "s", 2))})
    mono, stereo = (lhotse.Recording.from_file(tmp_path / f"{name}.wav") for name in ("mono", "stereo"))
    recordings = lhotse.RecordingSet.from_recordings([mono, stereo, mono.perturb_volume(0.5)])
    rows = [said("a", "stereo", channel=1), said("b", "mono", start=0, duration=1), said("c", "mono", start=0.10003)]
    rows += [said("d", "mono_vp0.5"), said("e", "stereo")]
    supervisions = lhotse.SupervisionSet.from_segments(
        lhotse.SupervisionSegment(**row, language="en", speaker="s", custom={"topic": "x"}) for row in rows
    )
    paths = [tmp_path / f"talks_{kind}_train.{ending}" for kind in ("recordings", "supervisions")]
    recordings.to_file(paths[0])
    supervisions.to_file(paths[1])

    cuts = lhotse.CutSet.from_manifests(recordings, supervisions).trim_to_supervisions(keep_overlapping=False)
    expected = {each.id: each.load_audio()[0] for each in cuts}
    for pipeline in *map(ad.corpus, [tmp_path, *paths]), ad.lhotse_cuts(paths[1]), ad.lhotse_cuts(paths):
        samples = decoded(pipeline)
        assert [(s.id, s.text, s.language) for s in samples] == [(name, name, "en") for name in "abcde"]
        assert all(np.array_equal(s.audio, expected[s.id]) for s in samples)
        assert samples[2].fields == {"topic": "x", "speaker": "s", "recording_id": "mono"}


def test_splits_are_never_joined(tmp_path):
    for split in "dev", "train":
        write_manifest(tmp_path / f"x_recordings_{split}.jsonl", [RECORDING | {"id": split}])
        write_manifest(tmp_path / f"x_supervisions_{split}.jsonl", [said(split, split)])
    choices = r"name one of 'x_supervisions_dev\.jsonl', 'x_supervisions_train\.jsonl'"
    with pytest.raises(ad.ConfigError, match=choices):
        ad.corpus(tmp_path)
    assert ids(ad.corpus(tmp_path / "x_recordings_train.jsonl")) == ["train"]
    assert ids(ad.lhotse_cuts(tmp_path / "x_supervisions_*")) == ["dev", "train"]
    write_manifest(tmp_path / "x_supervisions_test.jsonl", [said("test")])
    for read in ad.corpus, ad.lhotse_cuts:
        with pytest.raises(ad.ConfigError, match="supervisions, but no recordings"):
            read(tmp_path / "x_supervisions_test.jsonl")


def test_splits_that_share_their_recordings(tmp_path):
    write_manifest(tmp_path / "audio.jsonl", [RECORDING])
    for split in "dev", "train":
        write_manifest(tmp_path / f"{split}.jsonl", [said(split)])
    assert ids(ad.corpus(tmp_path / "dev.jsonl")) == ["dev"]
    with pytest.raises(ad.ConfigError, match=r"name one of 'dev\.jsonl', 'train\.jsonl'"):
        ad.corpus(tmp_path / "audio.jsonl")
    write_manifest(tmp_path / "cuts.jsonl", [cut("cut", 1, "x", "r.wav")])
    assert ids(ad.corpus(tmp_path)) == ["cut"]


def test_faults(tmp_path):
    recordings = write_manifest(tmp_path / "recordings.jsonl", [RECORDING, RECORDING, RECORDING | {"id": "idle"}])
    bad = [said("b", "gone"), said("c", start=-1), said("d", duration=0), "{", said("e", custom={"_skipme": 1})]
    write_manifest(tmp_path / "supervisions.jsonl", [said("a"), *bad, said("a")])
    with pytest.raises(ad.DataError, match=r"recordings\.jsonl line 2: 'r' is on an earlier line"):
        list(ad.corpus(tmp_path))
    delivered, report = skipping(ad.corpus(tmp_path))
    assert (delivered, report.notes) == (["a", "a#2"], {"recording without a supervision": 1})
    assert report.skipped == {"duplicate name": 1, "text without audio": 1, "malformed row": 3, "_skipme": 1}
    write_manifest(recordings, [RECORDING])
    with pytest.raises(ad.DataError, match=r"supervisions\.jsonl line 2: the recording 'gone' is not in recordings"):
        list(ad.corpus(tmp_path))
