import gzip
from collections import Counter

import numpy as np
import pytest

import asrdata as ad
from asrdata.model.context import current
from asrdata.model.stage import SampleStage
from asrdata.storage.tar import index_tar
from tests.corpus import ids, one_shard, row, wav, write_manifest, write_tar, write_tarred
from tests.formats.test_deepspeech import write_csv
from tests.jobs.check.faulty import FAULTS, ROWS, checked, counts, places, write_faulty


@pytest.fixture
def faulty(tmp_path):
    return write_faulty(tmp_path)


def test_every_fault_has_its_place_and_every_row_is_counted(faulty):
    result = checked(ad.corpus(faulty))
    assert places(result) == FAULTS
    assert result["rows"] == ROWS
    duplicate = next(kind for kind in result["faults"] if kind["kind"] == "duplicate")["listed"][0]
    assert duplicate["shard"] == str(faulty / "audio_1.tar")
    assert "audio_0.tar, member 'good.wav'" in duplicate["message"]
    assert duplicate["message"].endswith("manifest_0.json line 1, with another text")


def test_quick_decodes_nothing(faulty, monkeypatch):
    monkeypatch.setattr("asrdata.jobs.check.clips.read_frames", None)
    heard = {"cut.flac", "copy.flac", "quiet.wav", "loud.wav"}
    assert places(checked(ad.corpus(faulty), quick=True)) == {each for each in FAULTS if each[1] not in heard}


def test_streamed_shards(faulty, server):
    for tar in faulty.glob("*.tar"):
        tar.with_suffix(".tar.gz").write_bytes(gzip.compress(tar.read_bytes(), 1))
    pipeline = ad.nemo_tarred(faulty / "sharded_manifests/*.json", f"{server.url}/audio_{{0..1}}.tar.gz?key=secret")
    assert places(result := checked(pipeline)) == FAULTS
    assert "secret" not in str(result)
    (faulty / "audio_0.tar.gz").unlink()
    assert checked(pipeline)["rows"] == ROWS


@pytest.mark.parametrize("named", ["by folder", "one by one", "by the whole manifest"])
def test_the_rows_of_a_missing_tar_are_named(tmp_path, named):
    corpus = write_tarred(tmp_path, [3, 2, 4])
    corpus.tars[1].unlink()
    manifests = corpus.manifests if named == "one by one" else corpus.whole_manifest
    result = checked(ad.corpus(tmp_path) if named == "by folder" else ad.nemo_tarred(manifests, corpus.tars))
    assert {each[:2] for each in places(result)} == {("missing file", "s1_0.wav"), ("missing file", "s1_1.wav")}
    assert (result["rows"]["total"], result["rows"]["sound"]) == (9, 7)


def test_a_missing_manifest_and_a_cut_tar(tmp_path):
    corpus = write_tarred(tmp_path, [3, 2, 4])
    corpus.manifests[0].unlink()
    data = corpus.tars[2].read_bytes()
    corpus.tars[2].write_bytes(data[: data.index(b"s2_2.wav") + 600])
    result = checked(corpus.pipeline())
    assert counts(result) == {"damaged tar": 2, "missing file": 1, "tar without rows": 1}
    assert {("damaged tar", f"s2_{n}.wav", "manifest_2.json", n + 1) for n in (2, 3)} < places(result)
    assert result["rows"]["sound"] == 4


def test_naming_too_few_tars_is_wrong_usage(corpus):
    with pytest.raises(ad.ConfigError, match="only the manifests have"):
        checked(ad.nemo_tarred(corpus.whole_manifest, corpus.tars[:2]))


def test_each_corpus_of_a_chain_or_a_mix_is_read_once(faulty, corpus):
    members = ad.corpus(faulty), ad.nemo(faulty / "none.json"), corpus.pipeline()
    for pipeline in members[0] + members[1] + members[2], ad.mix(members, [1, 1, 5]).then(ad.BatchBySize(2)):
        result = checked(pipeline)
        assert places(result) == FAULTS | {("unreadable corpus", None, None, None)}
        assert result["rows"]["total"] == ROWS["total"] + len(corpus.rows)
    assert checked(corpus.pipeline() + corpus.pipeline())["sound"]
    assert checked(corpus.pipeline().to_shards()[0])["rows"]["total"] == 9


def test_every_lost_row_of_a_table_is_named(tmp_path):
    tars = [write_tar(tmp_path / "a.tar", {"a.wav": wav(1), "stray.wav": wav(2)}), tmp_path / "b.tar"]
    lines = ["a.wav\tone", "a.wav\tagain", *(f"b{n}.wav\tlost" for n in range(20)), "\tno name"]
    result = checked(ad.tar_table(tars, write_manifest(tmp_path / "t.tsv", lines)))
    assert places(result) == {
        ("missing file", None, None, None),
        ("member without a row", "stray.wav", None, None),
        ("duplicate name", "a.wav", "t.tsv", 2),
        *(("row without a member", f"b{n}.wav", "t.tsv", n + 3) for n in range(20)),
        ("malformed row", None, "t.tsv", 23),
    }
    assert (result["rows"]["total"], result["rows"]["sound"]) == (23, 1)


def test_loose_files_and_codes(tmp_path):
    csv = write_csv(tmp_path, {"a.wav": (1, "one"), "b.wav": (1, "two")})
    next(tmp_path.rglob("b.wav")).unlink()
    assert {(each[0], each[3]) for each in places(checked(ad.deepspeech_csv(csv)))} == {("missing file", 3)}
    np.save(tmp_path / "a.npy", np.zeros((2, 30), np.int16))
    np.save(tmp_path / "b.npy", np.zeros((2, 10), np.int16))
    (tmp_path / "c.npy").write_bytes(b"none")
    result = checked(ad.codec_files(tmp_path / "*.npy").then(ad.BatchBySize(2)))
    assert counts(result) == {"bad codes file": 1}
    assert result["plan"]["padding"] == pytest.approx(1 / 3)
    assert checked(ad.codec_files(tmp_path / "*.npy").then(ad.PackTokens(70, 4)))["plan"]["padding"] == 1 - 80 / 140


@pytest.mark.parametrize("quick", [False, True])
def test_duplicates(tmp_path, quick):
    rows = [
        row("a.wav", 1, offset=0, text=""),
        *(row("a.wav", 1, offset=offset) for offset in (0, 1, 0, 0)),
        row("a.wav", 1, offset=0, target_lang="de"),
    ]
    found = places(checked(one_shard(tmp_path, {"a.wav": wav(2)}, rows), quick=quick))
    assert {(each[0], each[3]) for each in found} == {("empty text", 1), ("duplicate", 4), ("duplicate", 5)}


def test_a_recipe_is_judged_as_it_would_run(tmp_path):
    clips = {"a.wav": (1, "fine"), "b.wav": (2, "7 up"), "c.wav": (9, ""), "d.wav": (4, "long enough")}
    pipeline = one_shard(
        tmp_path,
        {name: wav(seconds, name) for name, (seconds, _) in clips.items()},
        [row(name, seconds, text=text) for name, (seconds, text) in clips.items()],
    ).then(ad.FilterDuration(max_seconds=5))
    late = ad.BatchByDuration(3), ad.Decode(), ad.EncodeText(alphabet=write_manifest(tmp_path / "abc", "efghilnopu "))
    result = checked(pipeline.then(*late))
    assert {each[:2] for each in places(result)} == {
        ("unknown character", "b.wav"),
        ("longer than the budget", "d.wav"),
    }
    assert result["filtered"] == {"FilterDuration": 1}
    assert counts(checked(pipeline.then(ad.Truncate(0.5), *late))) == {"unknown character": 1}


def test_augmentation_is_no_fault(corpus):
    assert checked(corpus.pipeline(ad.SpeedPerturb([0.2]), ad.PadAudio(5), ad.BatchBySize(2), ad.Decode()))["sound"]


def test_steps_and_padding_are_those_of_the_batches(corpus):
    pipeline = corpus.pipeline(ad.Shuffle(), ad.BatchByDuration(0.7), ad.Decode(), seed=3)
    batches = list(pipeline)
    plan = checked(pipeline, ranks=4)["plan"]
    assert plan["steps_per_epoch"] == len(list(pipeline.options(rank=1, world_size=4)))
    assert plan["samples_per_batch"] == len(ids(batches)) / len(batches)
    used, room = sum(int(b.audio_lengths.sum()) for b in batches), sum(b.audio.numel() for b in batches)
    assert plan["padding"] == pytest.approx(1 - used / room)
    assert checked(ad.mix([corpus.pipeline()], [1]).then(ad.BatchBySize(4)))["plan"]["steps_per_epoch"] is None


def test_a_users_stages_and_bare_counts(corpus):
    def picky(samples):
        for sample in samples:
            if sample.id == "s0_1.wav":
                raise ad.DataError("no", reason="disliked")
            yield sample

    class Counting(SampleStage):
        def apply(self, sample):
            current().report.notes += Counter({"odd": sample.id.startswith("s3")})
            return sample

    result = checked(corpus.pipeline(picky, Counting()))
    assert places(result) == {("disliked", "s0_1.wav", "manifest_0.json", 2)}
    (note,) = result["notes"][0]["listed"]
    assert (note["shard"], note["count"]) == (str(corpus.tars[3]), 17)


def test_a_corpus_may_lack_all_text_but_not_all_rows():
    samples = [ad.Sample(name, source=wav(1, name)) for name in "ab"]
    assert checked(ad.Pipeline(samples))["sound"]
    assert counts(checked(ad.Pipeline([samples[0].replace(text="a"), samples[1]]))) == {"empty text": 1}
    assert counts(checked(ad.Pipeline([]))) == {"no samples": 1}
    marked = ad.Pipeline([ad.Sample("a", fields={"_skipme": 1})]).then(ad.SkipMarked())
    assert counts(checked(marked), "notes") == {"no samples": 1}


def test_real_corpora(data):
    speech = checked(ad.nemo(data / "speech/manifest.jsonl"))
    assert speech["sound"]
    assert (speech["clips"], round(speech["hours"] * 3600)) == (73, 321)
    assert {each["value"]: each["clips"] for each in speech["sample_rates"]} == {16_000: 65, 22_050: 8}
    an4 = data / "nemo/tarred_an4"
    assert checked(ad.corpus(an4))["sound"]
    assert counts(checked(ad.corpus(an4 / "tarred_duplicate_audio_manifest.json"))) == {"member without a row": 27}
    assert counts(checked(ad.corpus(data / "nemo/an4_val"))) == {"wrong duration": 10}


def test_a_shard_that_is_gone_with_its_manifest(corpus, tmp_path):
    ad.pack(corpus.pipeline(), out := tmp_path / "out", 3, num_workers=0)
    assert checked(ad.corpus(out / "sharded_manifests/manifest_0.json"))["sound"]
    (out / "audio_1.tar").unlink()
    assert counts(checked(ad.corpus(out))) == {"missing file": 15}
    (out / "sharded_manifests/manifest_1.json").unlink()
    (kind,) = checked(ad.corpus(out))["faults"]
    assert (kind["kind"], kind["count"], kind["listed"][0]["shard"]) == ("missing shard", 1, f"{out}/audio_1.tar")
    assert checked(ad.corpus(out), allow=["missing shard"])["sound"]


def test_a_long_recording_is_read_in_chunks_and_may_be_cut_later(faulty, tmp_path, monkeypatch):
    monkeypatch.setattr("asrdata.jobs.check.clips._CHUNK_SAMPLES", 3000)
    assert places(checked(ad.corpus(faulty))) == FAULTS
    monkeypatch.setattr("asrdata.audio.recording.MAX_SAMPLES", 20_000)
    long = ad.Pipeline([ad.Sample("a", source=wav(2))])
    assert counts(checked(long)) == counts(checked(long, quick=True)) == {"audio too large": 1}
    assert checked(long.then(ad.CutWindows(1), ad.Decode()))["sound"]


@pytest.mark.parametrize("channel", [-1, "1", "left"])
def test_a_channel_that_decode_refuses(channel):
    sample = ad.Sample("a", source=wav(1), fields={"_channel": channel})
    assert counts(checked(ad.Pipeline([sample]))) == {"no such channel": 1}


def test_an_indexed_remote_tar_takes_no_request_for_each_member(tmp_path, server):
    corpus = write_tarred(tmp_path, [30])
    url = f"{server.url}/audio_0.tar"
    assert index_tar(url)
    remote = ad.nemo_tarred(corpus.manifests, url)
    server.requests.clear()
    assert checked(remote)["rows"]["sound"] == ad.pack(remote, tmp_path / "out", 1, num_workers=0).delivered == 30
    assert [method for method, _, _ in server.requests].count("GET") == 2
