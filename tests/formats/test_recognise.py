import shutil

import pytest

import asrdata as ad
from tests.corpus import encode, ids, noise, row, wav, write_manifest, write_tar, write_tarred
from tests.layouts import cut

FLAC = encode(noise(1600), "FLAC")


def write_reazon(tars, table, count, prefix=""):
    """The table lists a clip for each of 20 tars."""
    for number in range(count):
        write_tar(tars / f"{prefix}{number:03x}.tar", {f"{number:03x}": None, f"{number:03x}/clip.flac": FLAC})
    table.parent.mkdir(parents=True, exist_ok=True)
    table.write_text(
        "".join(f'{number:03x}/clip.flac\t"こんにちは"\t{number}\r\n\n' for number in range(20)), "utf-8-sig"
    )


def clips(count):
    return [f"{number:03x}/clip.flac" for number in range(count)]


def test_reazonspeech_as_published(tmp_path):
    for size in "small", "tiny":
        write_reazon(tmp_path / "v2", tmp_path / f"v2-tsv/{size}.tsv", 18)
    assert ids(small := ad.reazonspeech(tmp_path, "small")) == clips(12)
    assert small.report().skipped == {"row without a member": 8}
    assert [(s.text, s.duration) for s in ad.reazonspeech(tmp_path / "v2", "tiny")] == [('"こんにちは"\t0', 0.1)]
    assert ids(ad.corpus(tmp_path / "v2-tsv/small.tsv")) == clips(12)
    for size in None, "all":
        with pytest.raises(ad.ConfigError, match="sizes tiny, small: choose one"):
            ad.reazonspeech(tmp_path, size)


def test_reazonspeech_as_downloaded_and_in_part(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(ad.ConfigError, match=r"no ReazonSpeech in .*reazon_manual_download"):
        ad.reazonspeech()
    folder = tmp_path / ".cache/reazon_manual_download/medium"
    write_reazon(folder, folder / "medium.medium.tsv", 17, "medium.")
    for pipeline in ad.reazonspeech(), ad.reazonspeech(folder), ad.corpus(folder), ad.corpus(folder.parent):
        assert ids(pipeline) == clips(17)


def test_metadata_beside_clips(tmp_path):
    write_tar(tmp_path / "clips/b.TGZ", {"2.mp3": wav(0.1)}, "w:gz")
    write_tar(tmp_path / "clips/a.tar", {"./1.mp3": wav(0.1)})
    (tmp_path / "metadata.csv").write_text("2.mp3\tNA\n1.mp3\t001\n")
    assert (
        [s.text for s in ad.corpus(tmp_path)] == [s.text for s in ad.corpus(tmp_path / "metadata.csv")] == ["001", "NA"]
    )


def test_nemo_tarred(tmp_path):
    corpus = write_tarred(tmp_path, [1] * 11)
    assert ids(ad.corpus(tmp_path)) == ids(ad.corpus(corpus.whole_manifest)) == corpus.names
    assert ids(ad.corpus(corpus.manifests[1])) == corpus.names[1:2]
    shutil.rmtree(tmp_path / "sharded_manifests")
    corpus.whole_manifest.rename(tmp_path / "tarred_audio_manifest_version_1.json")
    write_manifest(corpus.whole_manifest, corpus.rows[:5])
    assert ids(ad.corpus(tmp_path)) == corpus.names


def test_nemo_buckets(tmp_path):
    for name in "bucket1", "bucket2":
        write_tarred(tmp_path / name, [1])
    assert ids(ad.corpus(tmp_path)) == ["bucket1/s0_0.wav", "bucket2/s0_0.wav"]


def test_real_nemo_files(data):
    sizes = {"nemo/tarred_an4": 32, "nemo/an4_val": 10, "nemo/an4_val/an4_val.json": 10, "speech": 73}
    assert {name: ad.corpus(data / name).num_samples() for name in sizes} == sizes


def test_single_files_and_their_folders(tmp_path):
    (tmp_path / "train.csv").write_text("Title\nWAV_FILENAME;wav_filesize;transcript\na.wav;1;x\n")
    (tmp_path / "other.csv").write_text("a,b\n")
    assert ids(ad.corpus(tmp_path)) == ids(ad.corpus(tmp_path / "train.csv")) == ["a.wav"]
    for name in "train.json", "dev.jsonl":
        write_manifest(tmp_path / name, [row("b")])
    with pytest.raises(ad.ConfigError, match=r"several corpora; name one of 'dev\.jsonl', 'train\.json'"):
        ad.corpus(tmp_path)


def test_it_says_what_it_looked_for(tmp_path):
    (tmp_path / "metadata.csv").write_text("clip,text\na,x\n")
    with pytest.raises(
        ad.ConfigError,
        match=r"(?s)holds 'metadata.csv'. The nearest call is ad.table.*ReazonSpeech.*wav_filename",
    ):
        ad.corpus(tmp_path)
    with pytest.raises(ad.ConfigError, match="does not exist"):
        ad.corpus(tmp_path / "nothing")


def test_cuts_and_nemo_manifests_that_were_made_from_each_other(tmp_path):
    cuts = [cut("c", 0.1, "x", "a.wav") | {"custom": {"audio_filepath": "a.wav"}}]
    write_manifest(tmp_path / "cuts.jsonl", cuts)
    write_manifest(tmp_path / "nemo.jsonl", [{"audio_filepath": "a.wav", "supervisions": []}])
    assert [ids(ad.corpus(tmp_path / name)) for name in ("cuts.jsonl", "nemo.jsonl")] == [["c"], ["a.wav"]]


def test_recordings_alone_are_refused_by_name(tmp_path):
    write_manifest(tmp_path / "recordings.jsonl", [cut("c", 0.1, "x", "a.wav")["recording"]])
    with pytest.raises(ad.ConfigError, match="recordings, but no supervisions"):
        ad.corpus(tmp_path)


def test_a_url_is_told_to_name_its_layout():
    with pytest.raises(ad.ConfigError, match=r"not http://127.0.0.1:1/a.tar\?\.\.\..*ad.webdataset\(url\)"):
        ad.corpus("http://127.0.0.1:1/a.tar?signature=secret")
