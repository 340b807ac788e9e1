"""The one join, through its public faces."""

import os

import pytest

import asrdata as ad
from tests.corpus import encode, ids, noise, row, wav, write_manifest, write_tar, write_tarred
from tests.layouts import skipping, write, written


@pytest.mark.parametrize(
    "rows",
    [
        lambda corpus, folder: corpus.pipeline(),
        lambda corpus, folder: ad.nemo(corpus.whole_manifest),
        lambda corpus, folder: ad.webdataset(written("webdataset", folder)),
        lambda corpus, folder: ad.shards(corpus.tars).then(ad.OpenTar(), ad.JoinManifest(corpus.manifests)),
    ],
)
def test_a_table_is_not_joined_to_a_corpus_that_has_rows(corpus, tmp_path, rows):
    with pytest.raises(ad.ConfigError, match=r"JoinTable takes the members of tars.*has rows of its own"):
        rows(corpus, tmp_path).then(ad.JoinTable("table.tsv"))


def test_nor_a_manifest_to_one_without_tars(corpus):
    with pytest.raises(ad.ConfigError, match="JoinManifest takes the members of tars"):
        ad.nemo(corpus.whole_manifest).then(ad.JoinManifest(corpus.manifests))


@pytest.mark.parametrize("size", [0, 12_000])
def test_stages_before_the_join_change_nothing_about_a_damaged_tar(tmp_path, size):
    corpus = write_tarred(tmp_path, [6, 2], seconds=(0.1, 0.2))
    os.truncate(corpus.tars[0], size)
    stages = ad.Filter(bool), ad.OpenTar(), ad.Map(lambda member: member), ad.JoinManifest(corpus.manifests)
    delivered, report = skipping(ad.shards(corpus.tars).then(*stages))
    assert (delivered, report) == skipping(corpus.pipeline())
    assert report.skipped == {"damaged tar": 8 - len(delivered)}


def test_a_join_inside_a_users_stage_loses_only_the_row_without_a_member(tmp_path):
    tar = write_tar(tmp_path / "audio_0.tar", {"a.wav": b"", "c.wav": b""})
    manifest = write_manifest(tmp_path / "manifest_0.json", [row(f"{name}.wav") for name in "abc"])
    delivered, report = skipping(ad.shards(tar).then(ad.OpenTar(), lambda members: ad.JoinManifest(manifest)(members)))
    assert (delivered, report.skipped) == (["a.wav", "c.wav"], {"missing member": 1})


def test_a_shard_that_a_stage_leaves_out_loses_no_rows(corpus):
    stages = ad.Filter(lambda shard: shard.path.endswith("1.tar")), ad.OpenTar(), ad.JoinManifest(corpus.manifests)
    assert ids(ad.shards(corpus.tars).then(*stages)) == ["s1_0.wav"]


def test_rows_of_a_partial_download_are_no_errors_for_jobs(tmp_path):
    tar = write_tar(tmp_path / "0.tar", {f"{number}.wav": wav(0.1, number) for number in range(20)})
    table = write(tmp_path, {"t.tsv": "".join(f"{number}.wav\tword\n" for number in range(200))}) / "t.tsv"
    pipeline = ad.tar_table(tar, table)
    expected = ad.Report(delivered=20, skipped={"row without a member": 180})
    assert ad.pack(pipeline, tmp_path / "pack", 1, num_workers=0) == expected
    assert len(ids(ad.cached(pipeline.then(ad.Decode(), ad.Fbank()), tmp_path / "c.h5", num_workers=0))) == 20


def test_a_job_judges_errors_over_the_corpus_and_not_by_its_first_shard(tmp_path):
    def pack(bad):
        corpus = write_tarred(tmp_path / str(bad), [10] * 12, bad=set(range(bad)))
        pipeline = corpus.pipeline(ad.Decode(), ad.Fbank(), on_error="skip", min_errors=5)
        return len(ids(ad.cached(pipeline, tmp_path / f"{bad}.h5", num_workers=0)))

    assert pack(10) == 110
    with pytest.raises(ad.DataError, match="too many errors: 20, or 17%"):
        pack(20)


def test_a_rare_ending_is_audio_unless_a_usual_one_stands_beside_it(tmp_path):
    members = [("a.caf", encode(noise(800), "CAF")), ("a.txt", b"a"), ("b.mkv", b"video"), ("b.wav", wav(0.1))]
    samples = list(ad.webdataset(write_tar(tmp_path / "0.tar", members)).then(ad.Decode()))
    assert [(sample.origin.member, len(sample.audio)) for sample in samples] == [("a.caf", 800), ("b.wav", 1600)]
