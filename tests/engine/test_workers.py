"""Real DataLoader workers."""

import multiprocessing
from collections import Counter

import pytest
import torch
from torch.utils.data import DataLoader

import asrdata as ad
from tests.corpus import ids, write_tarred


def augmenting(corpus, **options):
    return corpus.pipeline(
        ad.Filter(lambda s: s.duration > 0.04),
        ad.Shuffle(),
        ad.Truncate(0.1, "random"),
        ad.BatchByDuration(0.4),
        ad.Decode(),
        ad.Mfcc(),
        window_rows=15,
        **options,
    )


@pytest.mark.parametrize(("start", "persistent"), [("fork", False), ("fork", True), ("spawn", True)])
def test_workers_give_what_the_main_process_gives(corpus, start, persistent):
    pipeline = augmenting(corpus)
    loader = DataLoader(pipeline, None, num_workers=2, multiprocessing_context=start, persistent_workers=persistent)
    orders = set()
    for epoch in 3, 0, 1:
        pipeline.set_epoch(epoch)
        reference = pipeline.options()
        expected, received = list(reference), list(loader)
        assert [batch.ids for batch in received] == [batch.ids for batch in expected]
        assert all(torch.equal(a.features, b.features) for a, b in zip(received, expected, strict=True))
        assert pipeline.report() == reference.report()
        assert pipeline.report().rows == len(corpus.rows)
        orders.add(tuple(ids(received)))
    assert len(orders) == 3


def test_fewer_shards_than_workers(tmp_path):
    corpus = write_tarred(tmp_path, [11])
    pipeline = corpus.pipeline(ad.BatchBySize(2), ad.Decode(), world_size=2)
    ranks = [list(DataLoader(pipeline.options(rank=rank), None, num_workers=3)) for rank in range(2)]
    assert sorted(ids(ranks[0] + ranks[1])) == sorted(corpus.names)
    assert len(ranks[0]) == len(ranks[1]) == 3


def test_dataloader_can_do_the_batching(corpus):
    pipeline = corpus.pipeline(ad.Decode(), world_size=2)
    ranks = [list(DataLoader(pipeline.options(rank=r), 4, num_workers=2, collate_fn=ad.collate)) for r in range(2)]
    assert Counter(ids(ranks[0] + ranks[1])) == Counter(corpus.names)  # 45 samples, so one rank had a filler
    assert len(ranks[0]) == len(ranks[1])


def test_an_error_in_a_worker_keeps_its_type_and_place(tmp_path):
    pipeline = write_tarred(tmp_path, [3, 3], bad={4}).pipeline(ad.BatchBySize(2), ad.Decode())
    with pytest.raises(ad.DataError, match=r"audio_1\.tar, member 's1_1\.wav', .*manifest_1\.json line 2"):
        list(DataLoader(pipeline, None, num_workers=2))


def test_report_is_that_of_the_latest_iteration(corpus):
    pipeline = augmenting(corpus)
    assert pipeline.report().rows == 0
    for workers in 3, 1, 0, 2:
        assert len(ids(DataLoader(pipeline, None, num_workers=workers))) == pipeline.report().delivered
        assert pipeline.report().rows == len(corpus.rows)


def test_set_epoch_does_not_disturb_a_running_iteration(corpus):
    pipeline = augmenting(corpus)
    expected, running = ids(pipeline), iter(DataLoader(pipeline, None, num_workers=3))
    pipeline.set_epoch(1)
    assert ids(running) == expected


def rank_main(pipeline, rank, barrier, results):
    pipeline.set_epoch(0)
    delivered = len(ids(DataLoader(pipeline, None, num_workers=1)))
    barrier.wait()
    results.put((delivered, pipeline.report().delivered))


def test_ranks_forked_from_one_pipeline_keep_their_own_reports(corpus, monkeypatch):
    fork, pipeline = multiprocessing.get_context("fork"), corpus.pipeline()
    pipeline = pipeline.options(even=False)
    barrier, results = fork.Barrier(2), fork.Queue()
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        fork.Process(target=rank_main, args=(pipeline, rank, barrier, results)).start()
    assert sorted(results.get(timeout=60) for _ in range(2)) == [(22, 22), (23, 23)]


def test_set_epoch_cannot_split_persistent_workers_that_are_just_starting(corpus):
    pipeline = corpus.pipeline(ad.Shuffle(), ad.BatchBySize(9))
    loader = DataLoader(pipeline, None, num_workers=2, persistent_workers=True)
    for epoch in range(40):
        running = iter(loader)
        pipeline.set_epoch(epoch)
        assert sorted(ids(running)) == sorted(corpus.names)
