import gc
import os
import pickle

import pytest

import asrdata as ad
from tests.corpus import ids, write_tarred


@pytest.fixture
def remote(tmp_path, server):
    corpus = write_tarred(tmp_path, [8] * 6, seconds=(0.1, 0.1))
    pipeline = ad.nemo_tarred(f"{server.url}/tarred_audio_manifest.json", f"{server.url}/audio_{{0..5}}.tar")
    return corpus, pipeline.options(cache_dir=tmp_path / "cache")


def cached(corpus):
    return {path: path.stat().st_size for path in (corpus.folder / "cache").rglob("*") if path.is_file()}


def test_workers_share_one_download_and_later_epochs_need_none(remote, server):
    corpus, pipeline = remote
    stages = ad.Shuffle(), ad.BatchBySize(4), ad.Decode()
    loader, local = ad.Loader(pipeline.then(*stages), 4), ad.Loader(corpus.pipeline(*stages))
    assert [ids(loader), ids(loader)] == [ids(local), ids(local)]
    assert server.sent == {path.name: path.stat().st_size for path in [*corpus.tars, corpus.whole_manifest]}


@pytest.mark.parametrize("shards", [0.5, 2.5])
@pytest.mark.parametrize("workers", [0, 3])
def test_the_bound_holds_even_below_a_window(remote, server, shards, workers):
    corpus, pipeline = remote
    limit = shards * corpus.tars[0].stat().st_size
    pipeline = pipeline.then(ad.Shuffle(), ad.BatchBySize(4), ad.Decode()).options(cache_bytes=limit)
    assert sorted(ids(ad.Loader(pipeline, workers))) == sorted(corpus.names)
    assert sum(cached(corpus).values()) <= limit
    assert server.tar_bytes() <= max(workers, 1) * 6 * corpus.tars[0].stat().st_size


def test_the_least_recently_used_goes_first_and_other_files_stay(remote, server):
    corpus, _ = remote
    shards = ad.shards(f"{server.url}/audio_{{0..2}}.tar").then(ad.OpenTar())
    parts = shards.options(
        cache_dir=corpus.folder / "cache", cache_bytes=2.5 * corpus.tars[0].stat().st_size
    ).to_shards()
    list(parts[0])
    (mine := next(iter(cached(corpus))).with_name("notes.txt")).write_bytes(bytes(10**6))
    for number in 1, 0, 2, 0, 1:
        for path in cached(corpus):  # the clock of a file system is coarse
            os.utime(path, (0, path.stat().st_mtime - 10))
        list(parts[number])
    assert [name for method, name, _ in server.requests if method == "GET"] == [f"audio_{n}.tar" for n in (0, 1, 2, 1)]
    assert mine.exists()


def test_a_changed_file_is_fetched_again(remote):
    corpus, pipeline = remote
    before = next(iter(pipeline)).source.read()
    corpus.tars[0].write_bytes(corpus.tars[0].read_bytes().replace(b"RIFF", b"RIFX"))
    assert next(iter(pipeline)).source.read() == before.replace(b"RIFF", b"RIFX")


def test_a_half_written_entry_is_never_used(remote, server):
    corpus, pipeline = remote
    server.faults = iter([("cut", 9000), 500])
    with pytest.raises(ad.DataError, match="at byte 9,000"):
        list(pipeline.options(retries=1))
    assert not [path for path in cached(corpus) if path.suffix]
    list(pipeline)
    for path, size in cached(corpus).items():  # as a killed process leaves them
        if size:
            path.rename(path.with_suffix(".part")).write_bytes(b"junk")
    assert ids(pipeline.then(ad.Decode())) == corpus.names
    assert not [path for path in cached(corpus) if path.suffix]


def test_a_sample_outlives_its_entry_and_descriptors_are_returned(remote):
    corpus, pipeline = remote
    list(pipeline)
    gc.collect()
    descriptors, sample = len(os.listdir("/dev/fd")), next(iter(pipeline))
    expected, sent = next(iter(corpus.pipeline())).source.read(), pickle.dumps(sample)
    for path in cached(corpus):
        path.unlink()
    assert sample.source.read() == pickle.loads(sent).source.read() == expected
    del sample
    gc.collect()
    assert len(os.listdir("/dev/fd")) <= descriptors + 2  # the server's side of connections may linger


def test_a_cut_tar_is_not_kept(tmp_path):
    corpus = write_tarred(tmp_path, [3])
    whole, pipeline = corpus.tars[0].read_bytes(), ad.nemo_tarred(corpus.manifests, f"pipe:cat {corpus.tars[0]}")
    for content, names in (whole[:600], []), (whole, corpus.names):
        corpus.tars[0].write_bytes(content)
        assert ids(pipeline.options(cache_dir=tmp_path / "cache", on_error="skip")) == names
