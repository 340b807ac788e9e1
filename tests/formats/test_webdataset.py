"""WebDataset, and WeNet, whose shards differ from it in little."""

import gzip
import json

import numpy as np
import pytest
import webdataset

import asrdata as ad
from asrdata.jobs.index import build_indexes
from asrdata.jobs.workers import Workers
from tests.corpus import ids, noise, wav, write_manifest, write_tar
from tests.layouts import CLIPS, assert_clips, decoded, skipping, write, written

WAV = wav(0.1)


def test_equals_webdataset(tmp_path):
    with webdataset.ShardWriter(str(tmp_path / "part-%d.tar"), maxcount=2, verbose=0) as writer:
        for n in range(5):
            row = {"text": f" é {n} ", "language": "fr", "speaker_id": n, "duration": 99}
            writer.write({"__key__": f"d.1/{n % 2}", "seg.WAV": wav(0.1, n), "json": row, "cls": n, "npy": np.ones(2)})
    theirs = webdataset.WebDataset(str(tmp_path / "part-{0..2}.tar"), shardshuffle=False)
    samples = list(ad.webdataset(f"{tmp_path}/part-{{0..1}}.tar::{tmp_path}/part-2.tar"))
    for ours, raw in zip(samples, theirs, strict=True):
        row = json.loads(raw["json"])
        assert (ours.fields["__key__"], ours.origin.shard) == (raw["__key__"], raw["__url__"])
        assert (ours.source.read(), ours.fields["npy"].read()) == (raw["seg.wav"], raw["npy"])
        assert (ours.text, ours.language, ours.duration) == (row["text"], "fr", 0.1)
        assert ours.fields["speaker"] == ours.fields["cls"] == raw["cls"].decode()
    assert ids(samples)[1:3] == ["part-0/d.1/1", "part-1/d.1/0"]


def test_members_that_are_no_sample_and_keys_that_recur(tmp_path):
    members = [("a.wav", WAV), ("README", b""), ("__meta__/x.json", b""), ("a.txt", b"\xef\xbb\xbf x\r\n")]
    pipeline = ad.webdataset(write_tar(tmp_path / "t.tar", [*members, ("b.wav", WAV), ("a.wav", WAV)]))
    assert [(s.id, s.text) for s in pipeline] == [("t/a", " x"), ("t/b", None), ("t/a#2", None)]
    assert pipeline.report().notes == {"member without a key": 2, "audio without text": 2}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([("b.txt", b"x")], "no audio, only 'txt'.*--sort=name"),
        ([("b.wav", WAV), ("b.WAV", WAV)], "a field twice"),
        ([("b.a.wav", WAV), ("b.b.wav", WAV)], "set audio_field"),
        ([("b.wav", WAV), ("b.txt", b"\xff")], "utf-8"),
        ([("b.wav", WAV), ("b.json", b"[1]")], "JSON object"),
    ],
)
def test_faults(tmp_path, members, message):
    pipeline = ad.webdataset(write_tar(tmp_path / "t.tar", [("a.wav", WAV), ("a.txt", b"x"), *members]))
    with pytest.raises(ad.DataError, match=rf"t\.tar, member 'b\..*{message}"):
        list(pipeline)
    delivered, report = skipping(pipeline)
    assert (delivered, report.rows) == (["t/a"], 2)


def test_chosen_fields_and_a_tar_that_changes(tmp_path):
    members = {"a.clean.wav": WAV, "a.noisy.wav": wav(0.2), "a.de": b"ja", "a.json": b'{"text": "yes", "fr": "oui"}'}
    tar = write_tar(tmp_path / "t.tar", members)

    def read(*fields):
        return [(s.duration, s.text) for s in ad.webdataset(tar, audio_field=fields[0], text_field=fields[1])]

    assert read("clean.wav", "de") + read("noisy.wav", "fr") == [(0.1, "ja"), (0.2, "oui")]
    write_tar(tar, members | {"a.de": b"nein"})
    assert read("clean.wav", "de") == [(0.1, "nein")]


def test_every_kind_of_storage(tmp_path, server):
    for tar in list(written("webdataset", tmp_path).glob("*.tar")):
        write(tmp_path, {f"{tar.name}.gz": gzip.compress(tar.read_bytes())})
    local, remote = f"{tmp_path}/train-{{0..2}}.tar", ad.webdataset(f"{server.url}/train-{{0..2}}.tar")
    cached = remote.options(cache_dir=tmp_path / "cache")
    for pipeline in ad.webdataset(f"{local}.gz"), ad.webdataset(f"pipe:cat {local}"), remote, cached, cached:
        assert_clips(samples := decoded(pipeline))
        assert ids(samples) == ids(ad.webdataset(local))


def test_an_indexed_remote_tar_is_planned_without_reading_it(tmp_path, server):
    written("webdataset", tmp_path)
    pipeline = ad.webdataset(f"{server.url}/train-{{0..2}}.tar")
    build_indexes(pipeline, Workers(0))
    assert sum(method == "GET" for method, _, _ in server.requests) < 2 * len(CLIPS)  # fewer than the members
    server.sent.clear()
    assert ([s.text for s in pipeline], server.tar_bytes()) == ([text for _, text in CLIPS.values()], 0)
    assert_clips(decoded(pipeline))


@pytest.mark.parametrize(("end", "whole"), [(100, 0), (1024, 0), (2600, 1), (3072, 1), (3584, 1), (5120, 2)])
def test_a_cut_tar_gives_no_half_sample(tmp_path, end, whole):
    parts = {"wav": wav(0.01), "txt": b"x"}  # each takes 1,024 bytes
    tar = write_tar(tmp_path / "t.tar", {f"{key}.{kind}": part for key in "abc" for kind, part in parts.items()})
    tar.write_bytes(tar.read_bytes()[:end])
    with pytest.raises(ad.DataError, match=r"t\.tar: the tar is cut"):
        list(ad.webdataset(tar))
    pipeline = ad.webdataset(tar).options(on_error="skip")
    assert [s.text for s in pipeline] == ["x"] * whole
    assert (pipeline.report().skipped + pipeline.report().notes) == {"damaged tar": 1}


def test_real_wenet_lists(data):
    folder = data / "wenet/test/resources/dataset"
    shards, raw = decoded(ad.corpus(folder / "data.shards.list")), list(ad.corpus(folder / "data.list"))
    assert (
        [(s.id, s.text) for s in shards] == [(s.id, s.text) for s in raw] == [(s.id, s.text) for s in ad.kaldi(folder)]
    )
    assert [len(s.audio) for s in shards] == [(137_036 - 44) // 2, (279_404 - 44) // 2]
    with pytest.raises(ad.ConfigError, match=r"name one of 'data\.list', 'data\.shards\.list'"):
        ad.corpus(folder)


def test_wenet_keys_hold_dots_and_need_text(tmp_path):
    write_tar(tmp_path / "s.tar", {"a.1.txt": b" x \n", "a.1.flac": WAV, "a.2.wav": WAV, "a.3.txt": b"y"})
    pipeline = ad.wenet(write(tmp_path, {"data.list": "\ufeffs.tar\r\n\r\n"}) / "data.list").options(on_error="skip")
    assert [(s.id, s.text) for s in pipeline] == [("a.1", "x")]
    assert pipeline.report().skipped == {"audio without text": 1, "text without audio": 1}


def test_wenet_rounds_segments_down(tmp_path):
    start, end = 0.10005, 0.30006
    rows = [{"key": "a", "wav": "a.wav", "txt": "x", "start": start, "end": end, "speaker": "s"}, {"key": "b"}]
    pipeline = ad.wenet(write_manifest(write(tmp_path, {"a.wav": wav(1)}) / "data.list", rows))
    (sample,) = decoded(pipeline.options(on_error="skip"))
    assert np.array_equal(sample.audio, noise(16_000)[int(start * 16_000) : int(end * 16_000)])
    assert sample.fields == {"speaker": "s"}
    with pytest.raises(ad.DataError, match=r"data\.list line 2: .*no wav"):
        list(pipeline)


def test_wenet_lists_of_urls_commands_and_repeats(tmp_path, server):
    written("webdataset", tmp_path)
    lines = f"{server.url}/train-0.tar\npipe:touch {tmp_path}/ran; cat {tmp_path}/train-1.tar\ntrain-2.tar\n"
    pipeline = ad.corpus(write(tmp_path, {"data.list": lines}))
    with pytest.raises(ad.ConfigError, match=r"data\.list line 2.*allow_pipes"):
        list(ad.Loader(pipeline))
    assert not (tmp_path / "ran").exists()
    assert ids(pipeline.options(allow_pipes=True)) == list(CLIPS)
    with pytest.raises(ad.DataError, match=r"line 4: 'train-2\.tar' is also on .*line 3"):
        ad.corpus(write(tmp_path, {"data.list": lines + "train-2.tar"}))
