import bz2
import gc
import gzip
import lzma
import os
import pickle
import time
import tracemalloc

import pytest

import asrdata as ad
from asrdata.storage import buffer
from tests.corpus import ids, write_tar, write_tarred


def compressed(corpus, compress, spoil=lambda data: data, suffix=".tar.gz"):
    corpus.tars[0].with_suffix(suffix).write_bytes(spoil(compress(corpus.tars[0].read_bytes())))
    return ad.nemo_tarred(corpus.manifests, corpus.tars[0].with_suffix(suffix))


@pytest.mark.parametrize(
    ("compress", "suffix"), [(gzip.compress, ".tgz"), (bz2.compress, ".tar.bz2"), (lzma.compress, ".tar")]
)
def test_compression_goes_by_content(tmp_path, compress, suffix):
    corpus = write_tarred(tmp_path, [5])
    expected = [sample.source.read() for sample in corpus.pipeline()]
    assert [sample.source.read() for sample in compressed(corpus, compress, suffix=suffix)] == expected


@pytest.mark.parametrize("cached", [False, True])
def test_a_cut_saves_the_members_before_it_and_a_wrong_checksum_saves_none(tmp_path, cached):
    corpus, cache = write_tarred(tmp_path, [20]), {"cache_dir": tmp_path / "cache"} if cached else {}
    cut = compressed(corpus, gzip.compress, lambda data: data[: len(data) // 2]).options(**cache)
    with pytest.raises(ad.DataError, match=r"audio_0\.tar\.gz: the compressed data is cut.*line \d+"):
        list(cut)
    saved = ids(cut := cut.options(on_error="skip"))
    assert 5 < len(saved) == 20 - cut.report().skipped["damaged tar"] < 15
    assert saved == corpus.names[: len(saved)]
    flipped = compressed(corpus, lambda data: gzip.compress(data, 0), lambda data: data[:900] + b"?" + data[901:])
    assert list(flipped := flipped.options(on_error="skip", **cache)) == []
    assert flipped.report().skipped == {"damaged tar": 20}


def test_a_tar_cut_anywhere_is_an_error_on_a_stream_too(tmp_path):
    whole = write_tar(tmp_path / "a.tar", {"a": b"x" * 700, "b" * 200: b"y"}).read_bytes()
    for size in range(0, whole.rindex(b"y") + 1536, 128):
        (tmp_path / "a.tgz").write_bytes(gzip.compress(whole[:size]))
        with pytest.raises(ad.DataError, match=f"cut at byte {size}"):
            list(ad.shards(tmp_path / "a.tgz").then(ad.OpenTar()))


@pytest.fixture
def empty_buffer(monkeypatch):
    """The buffer is the process's, and samples of other tests may still be in it."""
    monkeypatch.setattr(buffer, "_Held", type("_Held", (buffer._Held,), {"total": 0}))


def test_memory_stays_under_the_cap_and_the_rest_goes_to_disk(tmp_path, empty_buffer):
    members = {f"{number}.wav": bytes([number]) * 500_000 for number in range(80)} | {"huge.wav": bytes(20_000_000)}
    pipeline = ad.shards(f"pipe:cat {write_tar(tmp_path / 'a.tar', members)}").then(ad.OpenTar())
    gc.collect()
    descriptors = set(os.listdir("/dev/fd"))
    tracemalloc.start()
    samples = list(pipeline.options(buffer_bytes=3e6))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 2e6 < peak < 3e6 + 5e6  # a few megabytes are in flight
    assert {s.id: pickle.loads(pickle.dumps(s)).source.read() for s in samples} == members
    del samples
    assert set(os.listdir("/dev/fd")) <= descriptors


@pytest.mark.parametrize("world_size", [1, 2])
def test_only_the_open_window_and_the_next_are_held(tmp_path, monkeypatch, empty_buffer, world_size):
    tars = [write_tar(tmp_path / f"{n}.tgz", {str(m): bytes(100_000) for m in range(10)}, "w:gz") for n in range(5)]
    monkeypatch.setattr(buffer, "_spill_file", None)
    pipeline = ad.shards(tars).then(ad.OpenTar(), ad.Shuffle(), ad.BatchBySize(5))
    gc.collect()
    pipeline = pipeline.options(window_rows=10, buffer_bytes=2.1e6, lanes=1, rank=0, world_size=world_size)
    assert len(ids(time.sleep(0.02) or batch for batch in pipeline)) == 50 // world_size  # with time to read ahead
