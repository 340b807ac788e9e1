"""The table of guarantees in docs/how-it-works.md: one test for each of its rows, on each of its columns."""

import gzip
import itertools
import warnings
from collections import Counter

import pytest

import asrdata as ad
from tests.corpus import ids, write_tarred
from tests.engine.simulate import in_step_order, loaders, run_job, take

COLUMNS = {
    "seekable": ("local", {}),
    "cached": ("http", {"cache_dir": "cache"}),
    "one lane": ("http", {"lanes": 1}),
    "one lane, piped": ("pipe", {"lanes": 1}),
    "fallen back": ("gzip", {}),
    "lanes, endless": ("http", {"lanes": 4}),
    "lanes, uneven": ("http", {"lanes": 4, "even": False}),
}


class Job:
    def __init__(self, column, folder, server):
        self.corpus = write_tarred(folder, [9, 4, 11, 6, 8, 2, 7, 10], bad={3, 30})
        for tar in self.corpus.tars:
            tar.with_suffix(".tar.gz").write_bytes(gzip.compress(tar.read_bytes(), 1))
        kind, options = COLUMNS[column]
        tars = {
            "local": f"{folder}/@",
            "http": f"{server.url}/@",
            "pipe": f"pipe:cat {folder}/@",
            "gzip": f"{folder}/@.gz",
        }
        self.source = ad.nemo_tarred(self.corpus.manifests, tars[kind].replace("@", "audio_{0..7}.tar"))
        self.stages = ad.Shuffle(), ad.Truncate(0.1, "random"), ad.BatchByDuration(0.3), ad.Decode()
        self.once = self.source.then(*self.stages).options(window_rows=12, on_error="skip", **options)
        self.column, self.endless = column, "endless" in column
        self.pipeline = self.once.repeat() if self.endless else self.once
        self.good = Counter(name for number, name in enumerate(self.corpus.names) if number not in (3, 30))

    def run(self, world_size, workers, batches=60):
        return run_job(self.pipeline, world_size, workers, batches // world_size if self.endless else None)


def content(batches):
    real = (batch for batch in batches if not batch.is_filler)
    return [(name, b.audio[n, :9].tolist()) for b in real for n, name in enumerate(b.ids)]


@pytest.fixture(params=COLUMNS)
def job(request, tmp_path, server, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A finite epoch")
        yield Job(request.param, tmp_path, server)


def test_once(job):
    if not job.endless:
        assert Counter(ids(in_step_order(job.run(3, 2)[0]))) == job.good
        return
    batches = in_step_order(job.run(3, 2, batches=150)[0])
    epochs = [next(iter(batch.position.bookmarks.values())).epoch for batch in batches]
    for epoch in 0, 1:
        assert Counter(ids(itertools.compress(batches, (each == epoch for each in epochs)))) == job.good


def test_in_step(job):
    lengths = {len(rank) for rank in job.run(4, 2)[0]}
    assert (len(lengths) == 1) == (job.column != "lanes, uneven")


def test_same_everywhere(job):
    few, many = (content(in_step_order(job.run(*topology)[0])) for topology in [(2, 1), (3, 2)])
    assert sorted(few) == sorted(many) if job.column == "lanes, uneven" else few == many
    if "lanes," not in job.column:
        assert few == content(job.corpus.pipeline(*job.stages, window_rows=12, on_error="skip"))


def test_resumable(job):
    first = loaders(job.pipeline, 2, 2)
    before = take(first, 2)
    after = take(loaders(job.pipeline, 3, 1, first[0].state_dict()), 10 if job.endless else None)
    expected = content(in_step_order(job.run(2, 1, batches=34)[0]))
    assert sorted(content(before + after)) == sorted(expected)


def test_accounted_for(job):
    received, report = job.run(3, 2)
    if job.endless:
        assert report.delivered >= len(ids(in_step_order(received))) > 0
        assert report.skipped.keys() == {"damaged audio"}
    else:
        assert (report.rows, report.skipped) == (57, {"damaged audio": 2})


def test_within_budget(job):
    assert all(len(batch) * max(batch.durations) <= 0.3 + 1e-9 for batch in in_step_order(job.run(3, 2)[0]))


@pytest.mark.parametrize(
    ("options", "reads"),
    [({"even": False}, 1), ({"even": False, "lanes": 2}, 2), ({"lanes": 1}, 4), ({"cache_dir": "cache"}, 1)],
)
def test_bytes_read(tmp_path, server, monkeypatch, options, reads):
    monkeypatch.chdir(tmp_path)
    job = Job("fallen back", tmp_path, server)
    remote = ad.nemo_tarred(job.corpus.manifests, f"{server.url}/audio_{{0..7}}.tar")
    received, _ = run_job(remote.then(ad.BatchBySize(3)).options(**options), 2, 2)
    assert sorted(ids(in_step_order(received))) == sorted(job.corpus.names)
    assert server.tar_bytes() == reads * sum(tar.stat().st_size for tar in job.corpus.tars)


def test_an_endless_stream_reads_each_shard_once_an_epoch(tmp_path, server):
    corpus = write_tarred(tmp_path, [6] * 8)
    pipeline = ad.nemo_tarred(corpus.manifests, f"{server.url}/audio_{{0..7}}.tar").then(
        ad.Shuffle(), ad.BatchBySize(3)
    )
    received, _ = run_job(pipeline.repeat(), 2, 2, limit=4)  # each worker takes 4 batches: its share of one epoch
    epochs = server.tar_bytes() / sum(tar.stat().st_size for tar in corpus.tars)
    assert 1 <= epochs <= 2  # the next one may have been read ahead
    assert len(set(ids(in_step_order(received)))) == 24


def test_falling_back_to_one_lane_warns_with_the_ways_out(tmp_path, server):
    pipeline = Job("fallen back", tmp_path, server).pipeline.options(rank=0, world_size=2)
    for make in lambda: iter(pipeline), lambda: iter(ad.Loader(pipeline)):
        with pytest.warns(UserWarning, match=r"reads the whole stream.*repeat.*cache.*even=False"):
            make()


@pytest.mark.parametrize("workers", [1, 3])
def test_steps_per_epoch_on_a_stream(tmp_path, server, workers):
    pipeline = Job("fallen back", tmp_path, server).source.then(ad.BatchBySize(4)).options(even=False)
    steps = [pipeline.options(rank=rank, world_size=2).steps_per_epoch(workers) for rank in range(2)]
    assert steps == list(map(len, run_job(pipeline, 2, workers)[0]))


def test_fewer_shards_than_workers_are_read_as_seldom_as_can_be_with_a_warning(tmp_path, server):
    corpus = write_tarred(tmp_path, [4, 4, 4])
    with pytest.warns(UserWarning, match="3 shard.* for 4 workers, so each is read 2 times"):
        received, _ = run_job(ad.nemo_tarred(corpus.manifests, f"{server.url}/audio_{{0..2}}.tar"), 1, 4)
    assert sorted(ids(received[0])) == corpus.names
    assert server.tar_bytes() == 2 * sum(tar.stat().st_size for tar in corpus.tars)
