import gzip
import random

import pytest

import asrdata as ad
from asrdata.formats.nemo.pairing import shard_id
from tests.corpus import ids, row, write_manifest, write_tar, write_tarred


@pytest.mark.parametrize(
    ("name", "number"),
    [("audio_007.tar.gz", 7), ("audio_3_v2.tar", 3), ("audio_3_16000.tar", 16000), ("shard-0012.tar", 12),
     ("v_2/audio.tar", None), ("tarred_audio_manifest_version_1.json", None)],
)  # fmt: skip
def test_shard_ids(name, number):
    assert shard_id(name) == number


def test_ids_need_not_start_at_zero_or_be_in_order(tmp_path):
    corpus = write_tarred(tmp_path, [2, 3], first_id=2)
    pipeline = ad.nemo_tarred(tmp_path / "sharded_manifests/manifest_{3..2}.json", tmp_path / "audio__OP_2..3_CL_.tar")
    assert ids(pipeline) == corpus.names


@pytest.mark.parametrize("zipped", [False, True])
def test_one_manifest_for_all_in_any_order(tmp_path, zipped):
    corpus = write_tarred(tmp_path, [5, 6, 4], first_id=9)
    rows = [row | {"shard_id": str(row["shard_id"])} for row in random.Random(0).sample(corpus.rows, 15)]
    manifest = write_manifest(tmp_path / "manifest_2024.json", rows)
    if zipped:
        manifest.write_bytes(gzip.compress(manifest.read_bytes()))
    samples = list(ad.nemo_tarred(manifest, tmp_path / "*.tar"))
    assert ids(samples) == corpus.names
    assert all(rows[sample.origin.line - 1]["text"] == sample.text for sample in samples)


@pytest.mark.parametrize("manifests", ["{x,y}/sharded_manifests/*", "{x,y}/tarred*", "{y,x}/tarred*"])
def test_buckets_whose_ids_and_names_repeat(tmp_path, manifests):
    x, y = write_tarred(tmp_path / "x", [2, 1]), write_tarred(tmp_path / "y", [1, 3])
    pipeline = ad.nemo_tarred(tmp_path / manifests, tmp_path / "{x,y}/audio_{0..1}.tar")
    assert ids(pipeline) == [f"x/{name}" for name in x.names] + [f"y/{name}" for name in y.names]
    assert all(s.origin.manifest.startswith(str(tmp_path / s.id[0])) for s in pipeline)


def test_buckets_pair_by_position_when_their_manifests_lie_elsewhere(tmp_path):
    sets = [write_tarred(tmp_path / name, [1, 2], prefix=name) for name in "xy"]
    manifests = [[write_manifest(tmp_path / f"m_{n}.json", corpus.rows)] for n, corpus in enumerate(sets)]
    assert [s.text for s in ad.nemo_tarred(manifests, [c.tars for c in sets])] == sets[0].names + sets[1].names


def test_a_lone_tar_needs_no_id(tmp_path):
    manifest, tar = write_manifest(tmp_path / "m.json", [row("a")]), write_tar(tmp_path / "all.tar", {"a": b""})
    assert ids(ad.nemo_tarred(manifest, tar)) == ["a"]


@pytest.mark.parametrize(
    ("manifests", "tars", "message"),
    [
        ("sharded_manifests/manifest_{0..2}.json", "audio_{1..3}.tar", "manifests have 0; only the tars have 3"),
        ("sharded_manifests/manifest_0.json", "audio_{0..1}.tar", "only the tars have 1"),
        ("sharded_manifests/manifest_0.json", "audio_1.tar", "manifests have 0; only the tars have 1"),
        ("tarred_audio_manifest.json", "audio_{0..1}.tar", "only the manifests have 2, 3"),
    ],
)
def test_differing_ids_are_listed(tmp_path, manifests, tars, message):
    write_tarred(tmp_path, [1, 1, 1, 1])
    with pytest.raises(ad.ConfigError, match=message):
        list(ad.nemo_tarred(tmp_path / manifests, tmp_path / tars).options(on_error="skip"))


def test_one_manifest_needs_shard_ids(tmp_path):
    corpus = write_tarred(tmp_path, [1, 1])
    with pytest.raises(ad.ConfigError, match="has a shard_id"):
        list(ad.nemo_tarred(write_manifest(tmp_path / "m.json", map(row, corpus.names)), corpus.tars))
    with pytest.raises(ad.DataError, match=r"m\.json line 1: malformed row"):
        list(ad.nemo_tarred(write_manifest(tmp_path / "m.json", ["path,text"]), corpus.tars))


@pytest.mark.parametrize("line", [0, 2, 4])
def test_a_malformed_row_of_one_manifest_for_all_is_counted_once(tmp_path, line):
    corpus = write_tarred(tmp_path, [2, 2])
    manifest = write_manifest(tmp_path / "m.json", [*corpus.rows[:line], "{oops", *corpus.rows[line:]])
    with pytest.raises(ad.DataError, match=f"line {line + 1}: malformed row"):
        list(ad.nemo_tarred(manifest, corpus.tars))
    assert ids(pipeline := ad.nemo_tarred(manifest, corpus.tars).options(on_error="skip")) == corpus.names
    assert pipeline.report().skipped == {"malformed row": 1}


def test_whole_manifests_with_numbers_in_their_names(tmp_path):
    a, b = write_tarred(tmp_path / "a", [1, 1]), write_tarred(tmp_path / "b", [1, 1], first_id=2)
    manifests = write_manifest(a.folder / "train_100.json", a.rows), write_manifest(b.folder / "train_360.json", b.rows)
    assert [sample.text for sample in ad.nemo_tarred(manifests, a.tars + b.tars)] == a.names + b.names
