"""Files that change under an iteration."""

import os
import re
import shutil
import time

import numpy as np
import pytest

import asrdata as ad
from tests.corpus import encode, ids, row, wav, write_manifest, write_tar, write_tarred
from tests.layouts import write, write_parquet, written


def tarred(folder):
    return write_tarred(folder, [4] * 3).pipeline()


def with_table(folder):
    tars = [write_tar(folder / f"{n}.tar", {f"{n}{k}.wav": wav(0.1, k) for k in "ab"}) for n in range(3)]
    return ad.tar_table(
        tars, write(folder, {"t.tsv": "".join(f"{n}{k}.wav\tx\n" for n in range(3) for k in "ab")}) / "t.tsv"
    )


def plain(folder):
    return ad.nemo(write_manifest(write(folder, {"a.wav": wav(0.1)}) / "m.json", [row("a.wav")] * 1001))


def cache(folder):
    return ad.cached(tarred(folder).then(ad.Decode(), ad.Fbank()), folder / "c.h5", num_workers=0)


def replace(path):
    """By a copy with the same size and date, which is the hardest to notice."""
    os.replace(shutil.copy2(path, f"{path}.new"), path)


def overwrite_keeping_the_date(path):
    before = path.stat()
    overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def overwrite(path):
    path.write_bytes(path.read_bytes()[::-1])


@pytest.mark.parametrize("change", [replace, overwrite, os.remove])
@pytest.mark.parametrize(
    ("make", "name", "stages", "window_rows"),
    [
        (tarred, "audio_2.tar", [], 100),
        (tarred, "audio_2.tar", [], 1),
        (tarred, "audio_2.tar", [ad.Shuffle(reach="corpus")], 100),
        (tarred, "sharded_manifests/manifest_2.json", [], 1),
        (with_table, "t.tsv", [], 1),
        (plain, "m.json", [], 1),
        (lambda folder: ad.corpus(written("webdataset", folder)), "train-2.tar", [], 100),
        (lambda folder: ad.corpus(written("shar", folder)), "cuts.000002.jsonl.gz", [], 1),
        (lambda folder: ad.corpus(written("parquet", folder)), "data/train-2-of-3.parquet", [], 100),
        (lambda folder: ad.corpus(written("compressed parquet", folder)), "data/train-2-of-3.parquet", [], 2),
        (cache, "c.h5", None, 100),
    ],
)
def test_a_change_in_an_epoch_is_an_error_that_names_the_file(tmp_path, make, name, stages, window_rows, change):
    pipeline = make(tmp_path).then(*([] if stages is None else [*stages, ad.Decode()]))
    next(samples := iter(pipeline.options(on_error="skip", window_rows=window_rows)))
    change(tmp_path / name)
    with pytest.raises(ad.DataError, match=re.escape(name) + " was (replaced or changed|deleted)"):
        list(samples)


def test_a_tar_in_use_that_is_overwritten_and_keeps_its_size_and_date_is_noticed(tmp_path):
    next(samples := iter(tarred(tmp_path).then(ad.Decode())))
    time.sleep(0.02)  # for the clock of the file system
    overwrite_keeping_the_date(tmp_path / "audio_2.tar")
    with pytest.raises(ad.DataError, match=r"audio_2\.tar was replaced or changed"):
        list(samples)


def test_a_noise_corpus_may_change_between_epochs(tmp_path):
    noisy = tarred(tmp_path / "speech").then(ad.Decode(), ad.AddNoise(tarred(tmp_path / "noise")))
    before = [sample.audio.tolist() for sample in noisy]
    for path in tmp_path.glob("noise/*.tar"):
        replace(path)
    assert [sample.audio.tolist() for sample in noisy] == before


def test_a_cached_parquet_file_gives_text_and_audio_of_one_version(tmp_path, server):
    def save(name, numbers):
        rows = [{"audio": {"bytes": encode(np.full(1600, n / 128)), "path": None}, "text": str(n)} for n in numbers]
        write_parquet(tmp_path / name, rows, row_group_size=2)

    save("a.parquet", range(40))
    pipeline = ad.hf_parquet(f"{server.url}/a.parquet").then(ad.Decode())
    pipeline = pipeline.options(cache_dir=tmp_path / "cache", window_rows=4)
    assert len(ids(pipeline)) == 40
    next(samples := iter(pipeline))
    save("new.parquet", range(79, 39, -1))
    os.replace(tmp_path / "new.parquet", tmp_path / "a.parquet")
    assert [(int(each.text), round(float(each.audio[0]) * 128)) for each in samples] == [(n, n) for n in range(1, 40)]


def test_permissions_and_links_may_change_and_so_may_anything_between_epochs(tmp_path):
    pipeline = tarred(tmp_path).then(ad.Decode())
    next(samples := iter(pipeline))
    os.chmod(tmp_path / "audio_1.tar", 0o400)
    os.link(tmp_path / "audio_2.tar", tmp_path / "backup")
    time.sleep(0.02)
    os.chmod(tmp_path / "audio_0.tar", (tmp_path / "audio_0.tar").stat().st_mode)  # as `chmod -R` does to most
    assert len(ids(samples)) == 11
    replace(tmp_path / "audio_2.tar")
    assert len(ids(pipeline)) == 12


def test_a_loose_clip_that_is_gone_is_a_missing_file(tmp_path):
    pipeline = ad.corpus(written("kaldi", tmp_path)).then(ad.Decode()).options(on_error="skip")
    next(samples := iter(pipeline))
    os.remove(tmp_path / "7-2-0012.wav")
    assert (len(ids(samples)), pipeline.report().skipped) == (11, {"missing file": 1})


def test_a_remote_parquet_file_that_is_gone_is_never_skipped(tmp_path, server):
    written("parquet", tmp_path)
    pipeline = ad.hf_parquet(f"{server.url}/data/train-{{0..2}}-of-3.parquet").options(on_error="skip")
    assert len(ids(pipeline)) == 13
    os.remove(tmp_path / "data/train-1-of-3.parquet")
    with pytest.raises(ad.DataError, match=r"train-1-of-3\.parquet"):
        list(pipeline)


@pytest.mark.parametrize("name", ["50%.wav", "a%20b.wav", "#1.wav", "why?.wav", "a b/ü.wav"])
def test_a_name_beside_an_http_manifest_is_a_name_and_no_url(tmp_path, server, name):
    write_manifest(write(tmp_path, {name: wav(0.1), "a b.wav": wav(0.2)}) / "m.json", [row(name)])
    (sample,) = ad.nemo(f"{server.url}/m.json").then(ad.Decode())
    assert (sample.id, len(sample.audio)) == (name, 1600)


def test_the_indexes_in_a_remote_shar_folder_are_no_cuts(tmp_path):
    write(written("shar", tmp_path), {"cuts.000000.jsonl.idx": b"\0\1"})
    assert ids(ad.lhotse_shar(f"file://{tmp_path}")) == ids(ad.lhotse_shar(tmp_path))
