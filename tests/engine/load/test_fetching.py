"""The read-ahead: it changes no batch, fetches each byte once, and leaves the loading thread no request to make."""

import itertools
import multiprocessing
import os
import threading
from collections import Counter
from concurrent.futures import CancelledError
from unittest import mock

import numpy as np
import pytest

import asrdata as ad
from asrdata.engine.load import fetching
from asrdata.jobs.index import build_indexes
from asrdata.jobs.workers import Workers
from asrdata.storage import remote
from asrdata.storage.parquet import GroupAudio
from asrdata.storage.ranges import remote_range
from asrdata.storage.replies import Replies
from asrdata.storage.tasks import Task, cancel, concurrently, in_task, sleep, stop_if_cancelled
from tests.corpus import RATE, encode, ids, noise, row, wav, write_manifest, write_tar, write_tarred
from tests.jobs.test_workers import wait_for
from tests.layouts import write, write_parquet, written


@pytest.fixture
def reads(monkeypatch):
    """Counts the downloads by file name. None starts before four are wanted at once."""
    counts, real, waiting, enough = Counter(), remote._stored, set(), threading.Event()

    def stored(driver, *arguments):
        name = driver.url.rpartition("/")[2]
        counts[name] += 1
        if not name.endswith(".json"):
            waiting.add(threading.get_ident())
            if len(waiting) >= 4:
                enough.set()
            assert enough.wait(20), "the reads came one after another"
        return real(driver, *arguments)

    monkeypatch.setattr(remote, "_stored", stored)
    return counts


@pytest.fixture
def made_late(monkeypatch):
    """The downloads of audio that were not made ahead of time."""
    real, late = remote._stored, []

    def stored(driver, *arguments):
        if not driver.url.endswith(".json") and not in_task():
            late.append(arguments)
        return real(driver, *arguments)

    monkeypatch.setattr(remote, "_stored", stored)
    return late


def loose(folder, count=40, name="m.json"):
    write(folder, {f"{name}{number}.wav": wav(0.1 + number / 100, (name, number)) for number in range(count)})
    write_manifest(folder / name, [row(f"{name}{number}.wav", 0.1 + number / 100) for number in range(count)])
    return name


def same(first, second):
    pairs = list(zip(first, second, strict=True))
    return pairs and all(a.ids == b.ids and a.audio.equal(b.audio) for a, b in pairs)


@pytest.mark.parametrize("buffer_bytes", [0, 100_000, 1 << 30])
@pytest.mark.parametrize("edits", [[], [ad.JoinClips(1), ad.SpeedPerturb()]])
def test_loose_files_come_at_once_and_each_only_once(tmp_path, server, reads, edits, buffer_bytes):
    name, stages = loose(tmp_path), (ad.Shuffle(), *edits, ad.BatchBySize(8), ad.Decode())
    pipeline = ad.nemo(f"{server.url}/{name}").then(*stages).options(buffer_bytes=buffer_bytes)
    assert same(pipeline, ad.nemo(tmp_path / name).then(*stages))
    assert [count for name, count in reads.items() if name.endswith(".wav")] == [1] * 40


def test_a_pipeline_that_uses_no_audio_fetches_none(tmp_path, server, reads):
    assert len(ids(ad.nemo(f"{server.url}/{loose(tmp_path)}").then(ad.EncodeText()))) == 40
    assert list(reads) == ["m.json"]


def test_a_missing_file_costs_its_own_row_and_one_request(tmp_path, server, reads, caplog):
    pipeline = ad.nemo(f"{server.url}/{loose(tmp_path)}").then(ad.BatchBySize(8), ad.Decode()).options(on_error="skip")
    os.remove(tmp_path / "m.json9.wav")
    assert len(ids(pipeline)) == 39
    assert (pipeline.report().skipped, reads["m.json9.wav"]) == ({"missing file": 1}, 1)
    assert "m.json line 10" in caplog.text


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
@pytest.mark.parametrize("tarred", [False, True])
def test_segments_are_read_ahead_without_the_rest_of_their_recording(tmp_path, server, made_late, format, tarred):
    name, data = f"talk.{format.lower()}", encode(noise(600 * RATE), format)
    write_tar(write(tmp_path, {name: data}) / "audio_0.tar", {name: data})
    write_manifest(tmp_path / "m_0.json", [row(name, 5, offset=70.0 * number) for number in range(8)])
    stages = ad.BatchBySize(8), ad.Decode()
    if tarred:
        build_indexes(source := ad.nemo_tarred(tmp_path / "m_0.json", f"{server.url}/audio_0.tar"), Workers(0))
        server.sent.clear()
        made_late.clear()
    else:
        source = ad.nemo(f"{server.url}/m_0.json")
    assert same(source.then(*stages), ad.nemo(tmp_path / "m_0.json").then(*stages))
    assert server.sent.total() < len(data) * (0.075 if format == "WAV" else 0.4)
    assert not made_late


@pytest.mark.parametrize("stage", [ad.AddNoise, ad.Reverberate])
def test_clips_that_a_stage_mixes_in_are_read_ahead(tmp_path, server, made_late, stage):
    speech = ad.nemo(tmp_path / loose(tmp_path, 8)).then(ad.BatchBySize(4), ad.Decode())
    write_manifest(write(tmp_path, {"n.wav": wav(40, "n")}) / "noise.json", [row("n.wav", 40)])
    expected = speech.then(stage(ad.nemo(tmp_path / "noise.json")))
    assert same(speech.then(stage(ad.nemo(f"{server.url}/noise.json"))), expected)
    assert not made_late


@pytest.mark.parametrize("combine", [lambda a: a, lambda a: a.repeat(), lambda a: ad.mix([a])])
def test_the_next_window_of_a_stream_is_read_ahead_and_no_more(tmp_path, server, combine):
    corpus = write_tarred(tmp_path, [4] * 8)
    pipeline = combine(ad.nemo_tarred(corpus.manifests, f"{server.url}/audio_{{0..7}}.tar")).options(window_rows=8)
    first = next(samples := iter(pipeline))
    wait_for(lambda: len(server.sent) == 4, 20)
    assert [first.id, *ids(itertools.islice(samples, 7))] == corpus.names[:8]
    assert sorted(server.sent) == [f"audio_{number}.tar" for number in range(4)]


def test_an_error_in_a_shard_that_was_read_ahead_waits_for_its_turn(tmp_path, server):
    corpus = write_tarred(tmp_path, [4] * 3)
    pipeline = ad.nemo_tarred(corpus.manifests, f"{server.url}/audio_{{0..2}}.tar").then(ad.Decode())
    build_indexes(pipeline, Workers(0))
    corpus.manifests[1].write_text("junk")
    samples = iter(pipeline.options(window_rows=4))
    assert ids(itertools.islice(samples, 4)) == corpus.names[:4]
    with pytest.raises(ad.DataError, match=r"manifest_1\.json line 1"):
        next(samples)


def test_the_first_batch_does_not_wait_for_the_window_and_later_windows_come_in_few_requests(tmp_path, server):
    corpus = write_tarred(tmp_path, [100] * 4, seconds=(2, 2.1))
    pipeline = ad.nemo_tarred(corpus.manifests, f"{server.url}/audio_{{0..3}}.tar")
    build_indexes(pipeline, Workers(0))
    server.requests.clear()
    pipeline = pipeline.then(ad.Shuffle(), ad.BatchBySize(4), ad.Decode()).options(window_rows=100)
    assert sorted(ids(pipeline)) == sorted(corpus.names)
    first, *later = Counter(name for method, name, _ in server.requests if method == "GET").values()
    assert (first > 10, later[1:]) == (True, [1, 1])


@pytest.mark.parametrize("rank", range(3))
def test_the_pieces_of_an_epochs_last_step_are_read_together(tmp_path, server, monkeypatch, rank):
    fetched, real = set(), fetching._Group.__init__

    def group(self, wanted):
        fetched.update(read for reads in wanted.values() for read in reads)
        real(self, wanted)

    def in_memory(sample):
        assert remote_range(sample.source) in fetched
        return sample

    monkeypatch.setattr(fetching._Group, "__init__", group)
    monkeypatch.setattr(fetching, "_in_memory", in_memory)
    pipeline = ad.nemo_tarred(write_tarred(tmp_path, [40]).manifests, f"{server.url}/audio_0.tar")
    build_indexes(pipeline, Workers(0))
    pipeline = pipeline.then(ad.BatchBySize(8), ad.Decode()).options(rank=rank, world_size=3)
    assert len(list(pipeline)) == 2


def parquet_files(folder, count, rows=2):
    for number in range(count):
        write_parquet(folder / f"{number}.parquet", [{"audio": {"bytes": wav(0.1), "path": "a"}, "text": "x"}] * rows)


def test_remote_footers_are_read_at_once_and_then_stored(tmp_path, server, reads):
    parquet_files(tmp_path, 20)
    pipeline = ad.hf_parquet(f"{server.url}/{{0..19}}.parquet").then(ad.Decode()).options(window_rows=2)
    assert len(ids(pipeline)) == 40
    server.requests.clear()
    next(iter(pipeline))
    assert {name for _, name, _ in server.requests} <= {"0.parquet", "1.parquet", "2.parquet", "19.parquet"}

    write_parquet(tmp_path / "7.parquet", [{"audio": {"bytes": wav(0.1), "path": "a"}, "text": "x"}] * 3)
    with pytest.raises(ad.DataError, match=r"7\.parquet has changed"):
        list(pipeline.options(on_error="skip"))
    assert len(ids(pipeline)) == 41


def test_tasks_that_wait_for_each_other_cannot_block_the_threads():
    sums = concurrently(lambda count: sum(concurrently(np.square, range(count))), range(100))
    assert list(sums) == [sum(n * n for n in range(count)) for count in range(100)]


def test_a_dropped_task_stops():
    started, ended = threading.Event(), threading.Event()

    def work():
        started.set()
        try:
            wait_for(stop_if_cancelled, 20)
        except CancelledError:
            ended.set()

    task = Task(work)
    assert started.wait(20)
    del task
    assert ended.wait(20)


def test_the_headers_of_remote_files_without_durations_are_read_together(tmp_path, server, reads):
    lines = "".join(f"u{n} {server.url}/{n}.wav\n" for n in range(8))
    write(tmp_path, {"wav.scp": lines} | {f"{n}.wav": wav(0.1 * (n + 1)) for n in range(8)})
    assert [sample.duration for sample in ad.kaldi(tmp_path)] == pytest.approx([0.1 * (n + 1) for n in range(8)])


def test_a_task_that_waits_to_try_again_stops_when_it_is_cancelled():
    started = threading.Event()
    task = Task(lambda: (started.set(), sleep(600)))
    started.wait()
    cancel([task])
    with pytest.raises(CancelledError):
        task.result()


def test_a_cancelled_row_group_gives_its_turn_back(tmp_path, monkeypatch):
    written("compressed parquet", tmp_path)
    monkeypatch.setattr("asrdata.storage.parquet.hold", mock.Mock(side_effect=CancelledError))
    failures = []
    for _ in range(10):  # more than there are turns
        with pytest.raises(CancelledError) as failure:
            _ = GroupAudio(str(tmp_path / "data/train-0-of-3.parquet"), 0, "audio").held
        failures.append(failure)
    assert len(failures) == 10


def test_a_forked_worker_asks_again_for_what_its_parent_was_still_fetching():
    replies, started, finish = Replies(), threading.Event(), threading.Event()
    task = Task(replies.once, "key", lambda: (started.set(), finish.wait()))
    started.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(replies.once("key", lambda: 7)))
    child.start()
    child.join(20)
    child.kill()
    finish.set()
    assert (child.exitcode, task.result()) == (7, (None, True))
