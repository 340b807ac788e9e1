import numpy as np
import pytest

import asrdata as ad
from tests.corpus import encode, ids, noise, one_shard, row, wav, write_manifest, write_tarred


def joined(tmp_path, members, names):
    """Which member each row gets."""
    pipeline = one_shard(tmp_path, [(name, name.encode()) for name in members], map(row, names))
    return {sample.text: sample.source.read().decode() for sample in pipeline}


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        (["a.wav"], {"a.wav": "a.wav", "a-sub1.wav": "a.wav", "a-sub12.wav": "a.wav"}),
        (["a.wav", "a-sub1.wav"], {"a.wav": "a.wav", "a-sub1.wav": "a-sub1.wav", "a-sub1-sub2.wav": "a-sub1.wav"}),
        (["a.flac", "b.opus"], {"a.wav": "a.flac", "a-sub1.wav": "a.flac", "/data/b.wav": "b.opus"}),
        (["a.flac", "a-sub1.flac"], {"a.wav": "a.flac", "a-sub1.wav": "a-sub1.flac"}),
        (["a"], {"a-sub12": "a"}),
        (["./a.wav", "b.wav", "._a.wav"], {"a.wav": "./a.wav", "./b.wav": "b.wav"}),
        (["a/b.wav", "a_b.wav", "c/b.wav"], {"a/b.wav": "a/b.wav", "a_b.wav": "a_b.wav", "c/b.wav": "c/b.wav"}),
        (["x/a.flac", "y/a.flac"], {"x/a.wav": "x/a.flac", "y/a.wav": "y/a.flac"}),
    ],
)
def test_matching(tmp_path, members, expected):
    assert joined(tmp_path, members, expected) == expected


@pytest.mark.parametrize(
    ("members", "names", "message"),
    [
        (["a.flac", "a.opus"], ["a.wav"], "ambiguous.*'a.flac', 'a.opus'"),
        (["a.wav", "a.wav"], ["a.wav"], "ambiguous"),
        (["x/a.wav"], ["x/a.wav", "y/a.wav"], "line 2: ambiguous"),
        (["a.flac"], ["x/a.wav", "y/a.wav"], "line 1: ambiguous"),
        (["a.wav"], ["a-subway.wav"], "no such member"),
        (["a.b.wav"], ["a-sub1.b.wav"], "no such member"),
        (["a.wav"], ["a.wav", "b.wav"], r"audio_0\.tar, member 'b\.wav', .*manifest_0\.json line 2: .*no such member"),
        ([], ["a.wav"], "no such member"),
    ],
)
def test_refusals(tmp_path, members, names, message):
    with pytest.raises(ad.DataError, match=message):
        joined(tmp_path, members, names)


def test_members_come_in_tar_order_and_segments_in_manifest_order(tmp_path):
    names = ["t.wav", *(f"t-sub{number}.wav" for number in range(1, 12))]
    rows = [row("z.wav"), *(row(name, offset=(11 - n) / 10) for n, name in enumerate(names))]
    samples = list(one_shard(tmp_path, {"t.wav": wav(1.2), "z.wav": wav(0.1)}, rows).then(ad.Decode()))
    assert [sample.text for sample in samples] == [*names, "z.wav"]
    assert len(set(ids(samples))) == 13
    assert np.array_equal(samples[2].audio, noise(19_200)[14_400:16_000])
    assert (samples[2].origin.member, samples[2].origin.shard) == ("t.wav", str(tmp_path / "audio_0.tar"))


def test_a_sliced_member_is_not_cropped_again(tmp_path):
    rows = [row("talk_12_0_0_5.wav", 0.5, source_audio_offset=12)]
    (sample,) = one_shard(tmp_path, {"talk_12_0_0_5.wav": wav(0.5)}, rows).then(ad.Decode())
    assert np.array_equal(sample.audio, noise(8000))


def test_force_codec_output_decodes(tmp_path):
    (sample,) = one_shard(tmp_path, {"a.flac": encode(noise(1600), "FLAC")}, [row("a.wav")]).then(ad.Decode())
    assert np.array_equal(sample.audio, noise(1600))


def test_a_member_without_a_row_is_counted_or_refused(tmp_path):
    members, rows = {"d": None, "a.wav": b"", "b.wav": b"", "c.wav": b""}, [row("a.wav"), row("c.wav", _skipme=1)]
    assert ids(pipeline := one_shard(tmp_path, members, rows)) == ["a.wav"]
    assert pipeline.report().notes == {"member without a row": 1}
    with pytest.raises(ad.DataError, match=r"audio_0\.tar, member 'b\.wav': no row of .*manifest_0\.json"):
        list(one_shard(tmp_path, members, rows, strict=True))


def test_a_marked_row_needs_no_member(tmp_path):
    assert list(pipeline := one_shard(tmp_path, {}, [row("a.wav", _skipme="missing")])) == []
    assert pipeline.report().skipped == {"_skipme": 1}


def test_names_that_the_converter_flattened_into_one_are_noted(tmp_path):
    pipeline = one_shard(tmp_path, {"a_b.wav": b""}, [row("a_b.wav", 3), row("a_b-sub1.wav", 1)])
    assert len(list(pipeline)) == 2
    assert pipeline.report().notes == {"member whose rows disagree on its length": 1}


@pytest.mark.parametrize(("size", "lost"), [(0, "abc"), (1024, "bc"), (1100, "bc"), (1600, "bc"), (2048, "c")])
def test_a_cut_tar_names_and_counts_the_rows_lost(tmp_path, size, lost):
    pipeline = one_shard(tmp_path, dict.fromkeys("abc", bytes(range(256))), map(row, "abc"))
    (tmp_path / "audio_0.tar").write_bytes((tmp_path / "audio_0.tar").read_bytes()[:size])
    with pytest.raises(
        ad.DataError, match=rf"audio_0\.tar: the tar is cut.*member '{lost[0]}', .* line {4 - len(lost)}"
    ):
        list(pipeline)
    assert "".join(ids(skipping := pipeline.options(on_error="skip"))) + lost == "abc"
    assert skipping.report().skipped == {"damaged tar": len(lost)}


def test_a_cut_that_costs_no_row_is_still_reported(tmp_path):
    pipeline = one_shard(tmp_path, {"a": b"x"}, [row("a")])
    (tmp_path / "audio_0.tar").write_bytes((tmp_path / "audio_0.tar").read_bytes()[:1024])
    for each in pipeline, ad.shards(tmp_path / "audio_0.tar").then(ad.OpenTar()):
        with pytest.raises(ad.DataError, match="no end marker"):
            list(each)
        assert ids(skipping := each.options(on_error="skip")) == ["a"]
        assert (skipping.report().rows, skipping.report().notes) == (1, {"damaged tar": 1})


def test_the_stages_work_without_the_engine(tmp_path):
    corpus = write_tarred(tmp_path, [2, 3])
    for manifest in corpus.whole_manifest, corpus.manifests:
        samples = ad.JoinManifest(manifest)(ad.OpenTar()([ad.Shard(corpus.tars[1])]))
        assert [(sample.id, sample.origin.row) for sample in samples] == list(zip(corpus.names, range(5), strict=True))[
            2:
        ]
    (sample,) = ad.JoinManifest(write_manifest(tmp_path / "m.json", [row("a")]))([ad.Sample("a", source=b"x")])
    assert (sample.text, sample.source.read()) == ("a", b"x")


def test_shards_may_be_shuffled_or_chosen_before_they_are_opened(corpus):
    stages = (
        ad.Shuffle(),
        ad.Filter(lambda shard: "audio_3" not in shard.path),
        ad.OpenTar(),
        ad.JoinManifest(corpus.manifests),
    )
    order = ids(ad.shards(corpus.tars).then(*stages))
    assert order != sorted(order) == sorted(name for name in corpus.names if not name.startswith("s3"))


def test_a_missing_tar_fails_at_the_start_even_when_skipping(tmp_path):
    corpus = write_tarred(tmp_path, [1, 1])
    corpus.tars[1].unlink()
    with pytest.raises(ad.DataError, match=r"no such tar: .*audio_1\.tar"):
        next(iter(corpus.pipeline(on_error="skip", window_rows=1)))


@pytest.mark.parametrize("names", [("a.wav", "a-sub1.wav"), ("x/a.wav", "y/a.wav")])
def test_the_row_of_a_cut_member_does_not_fall_back_on_another(tmp_path, names):
    pipeline = one_shard(tmp_path, dict.fromkeys(names, b"x" * 500), map(row, names))
    (tmp_path / "audio_0.tar").write_bytes((tmp_path / "audio_0.tar").read_bytes()[:1600])
    with pytest.raises(ad.DataError, match=r"the tar is cut.*line 2"):
        list(pipeline)
    assert ids(pipeline.options(on_error="skip")) == [names[0]]


def test_a_match_in_another_folder_is_noted(tmp_path):
    pipeline = one_shard(tmp_path, {"x/a.wav": b"", "x/b.wav": b""}, [row("y/a.wav"), row("/data/x/b.wav")])
    assert len(list(pipeline)) == 2
    assert pipeline.report().notes == {"row matched to a member in another folder": 1}
