"""What takes a pass is done once and stored, and remote tars that have an index are read by ranges."""

import gzip
import os
import random
import subprocess
import sys
import warnings
from unittest import mock

import pytest

import asrdata as ad
from asrdata.engine.plan import planning
from asrdata.jobs.index import build_indexes
from asrdata.jobs.workers import Workers
from asrdata.storage import lines
from tests.corpus import ids, row, wav, write_manifest, write_tar, write_tarred
from tests.engine.simulate import in_step_order, run_job


def audio(items):
    return [(batch.ids, batch.audio.tolist()) for batch in items]


def test_headers_are_scanned_once(tmp_path):
    corpus = write_tarred(tmp_path, [3, 4])
    first = audio(corpus.pipeline(ad.BatchBySize(3), ad.Decode()))
    with mock.patch("asrdata.storage.tar.scan", None):
        assert audio(corpus.pipeline(ad.BatchBySize(3), ad.Decode())) == first


@pytest.mark.parametrize("reach", ["window", "corpus"])
def test_a_tar_replaced_by_one_of_its_size_and_date_is_scanned_again(tmp_path, reach):
    for members in {"a": b"1", "b": b"22"}, {"b": b"333", "a": b"4"}:
        os.utime(write_tar(tmp_path / "a.tar", members), ns=(1, 1))
        samples = ad.shards(tmp_path / "a.tar").then(ad.OpenTar(), ad.Shuffle(reach=reach))
        assert {sample.id: sample.source.read() for sample in samples} == members


def test_tars_and_counts_need_no_place_to_store(tmp_path, monkeypatch):
    corpus = write_tarred(tmp_path, [3, 4])
    monkeypatch.setenv("ASRDATA_CACHE_DIR", str(corpus.whole_manifest))  # a file
    assert ids(corpus.pipeline()) == corpus.names
    assert corpus.pipeline(window_rows=1).num_samples() == 7
    with pytest.raises(ad.DataError, match=r"cannot write .*sqlite: .*ASRDATA_CACHE_DIR"):
        list(ad.nemo_tarred(corpus.whole_manifest, corpus.tars))


@pytest.mark.parametrize("layout", ["whole", "sharded", "plain"])
def test_whole_passes_are_made_once(tmp_path, layout):
    corpus = write_tarred(tmp_path, [4] * 5)
    rows = corpus.rows if layout == "sharded" else random.Random(0).sample(corpus.rows, 20)
    (zipped := tmp_path / "all.json.gz").write_bytes(gzip.compress(write_manifest(tmp_path / "all", rows).read_bytes()))
    (tmp_path / "lines").write_text("\n".join(row["text"] for row in rows))
    sources = {"whole": ad.nemo_tarred(zipped, corpus.tars), "sharded": corpus.pipeline(), "plain": ad.nemo(zipped)}
    pipeline = sources[layout].then(ad.AttachLines("line", tmp_path / "lines"))
    with mock.patch.object(lines, "text_chunks", wraps=lines.text_chunks) as opened:
        samples = in_step_order(run_job(pipeline, 2, 2)[0])
    assert sorted(sample.fields["line"] for sample in samples if sample.fields["line"] == sample.id) == sorted(
        corpus.names
    )
    # One pass counts the rows, and one sorts them by shard. Only sharded manifests are read by all four workers.
    assert opened.call_count == 1 + {"whole": 1 + 1, "sharded": 5 * (1 + 4), "plain": 1}[layout]


def test_an_epoch_is_counted_once(tmp_path):
    corpus, wanted = write_tarred(tmp_path, [4] * 8), {f"s{shard}_0.wav" for shard in range(8)}

    def count(rank=0):
        stages = ad.Filter(lambda sample: sample.id in wanted), ad.BatchBySize(1)
        with mock.patch.object(planning, "read_window", wraps=planning.read_window) as read:
            steps = corpus.pipeline(*stages, window_rows=1, rank=rank, world_size=2).steps_per_epoch()
        return steps, read.call_count

    assert [count(0), count(1)] == [(4, 8), (4, 2)]
    wanted |= {"s7_1.wav"}
    assert count() == (5, 8)
    write_manifest(corpus.manifests[7], [])
    assert count() == (4, 8)


@pytest.fixture
def remote(tmp_path, server):
    corpus = write_tarred(tmp_path, [12] * 4, seconds=(0.5, 1))
    pipeline = ad.nemo_tarred(corpus.manifests, f"{server.url}/audio_{{0..3}}.tar")
    pipeline = pipeline.then(ad.Shuffle(), ad.BatchBySize(3), ad.Decode())
    return corpus, pipeline, sum(tar.stat().st_size for tar in corpus.tars)


def index(pipeline, server):
    tars = build_indexes(pipeline, Workers(0))[1]
    server.sent.clear()
    server.requests.clear()
    return tars


@pytest.mark.parametrize("buffer_bytes", [0, 200_000, 1 << 30])
def test_even_ranks_read_each_byte_of_an_indexed_tar_once(remote, server, buffer_bytes):
    corpus, pipeline, size = remote
    index(pipeline, server)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        received, _ = run_job(pipeline.options(buffer_bytes=buffer_bytes), 2, 2)
    assert audio(in_step_order(received)) == audio(corpus.pipeline(ad.Shuffle(), ad.BatchBySize(3), ad.Decode()))
    assert 0.9 * size < server.tar_bytes() <= size


def test_neighbours_share_a_request(remote, server):
    _, pipeline, _ = remote
    index(pipeline, server)
    assert len(ids(pipeline)) == 48
    assert [method for method, _, _ in server.requests].count("GET") == 4


def test_planning_reads_no_audio_of_an_indexed_tar(remote, server):
    corpus, pipeline, _ = remote
    index(pipeline, server)
    assert (pipeline.num_samples(), server.tar_bytes()) == (len(corpus.rows), 0)


def test_ranges_are_retried(remote, server):
    _, pipeline, _ = remote
    streamed = audio(pipeline)
    index(pipeline, server)
    server.faults = iter([("cut", 1000), 503, ("cut", 70_000)])
    assert audio(pipeline) == streamed


def test_a_tar_that_changes_is_an_error_in_the_epoch_and_a_stream_after_it(remote, server):
    corpus, pipeline, _ = remote
    index(pipeline, server)
    next(batches := iter(pipeline.options(buffer_bytes=0, on_error="skip")))
    for number, tar in enumerate(corpus.tars):
        write_tar(tar, {name: wav(0.2) for name in corpus.names[12 * number :][:12]})
    with pytest.raises(ad.DataError, match="changed while it was being read"):
        list(batches)
    assert {length for batch in pipeline for length in batch.audio_lengths.tolist()} == {3200}


def test_a_server_without_ranges_stays_a_stream(remote, server):
    _, pipeline, size = remote
    server.ranges = False
    assert [tar.members for tar in index(pipeline, server)] == [None] * 4
    assert (len(ids(pipeline)), server.tar_bytes()) == (48, size)


def test_a_worker_that_serves_several_lanes_reads_each_byte_once(remote, server):
    _, pipeline, size = remote
    index(pipeline, server)
    assert len(ids(pipeline.options(lanes=2))) == 48
    assert server.tar_bytes() <= size


def test_segments_of_one_remote_member_in_a_last_step_that_is_cut(tmp_path, server):
    write_tar(tmp_path / "audio_0.tar", {"a.wav": wav(1)})
    rows = [row("a.wav", 0.01, offset=number / 50) for number in range(31)]
    pipeline = ad.nemo_tarred(write_manifest(tmp_path / "manifest_0.json", rows), f"{server.url}/audio_0.tar")
    index(pipeline, server)
    assert len(set(ids(in_step_order(run_job(pipeline.then(ad.BatchBySize(6), ad.Decode()), 4, 1)[0])))) == 31


def test_the_command_notices_a_change_in_any_url(remote, server):
    corpus, _, _ = remote
    pipeline = ad.nemo_tarred(f"{server.url}/sharded_manifests/manifest_{{0..3}}.json", corpus.tars)
    index(pipeline := pipeline.then(ad.Shuffle(reach="corpus")), server)
    write_manifest(corpus.manifests[1], [each | {"text": "new"} for each in corpus.rows[12:24]])
    index(pipeline, server)
    assert [sample.text for sample in pipeline].count("new") == 12


def test_the_key_of_a_count_is_the_same_in_every_process():
    code = (
        "from asrdata.engine.identity.slots import _digest; bad = set('abcdefgh'); print(_digest(lambda s: s in bad))"
    )
    environments = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    assert len({subprocess.check_output([sys.executable, "-c", code], env=each) for each in environments}) == 1
