import contextlib
import itertools
import json
import multiprocessing
import os
import pickle
import random
import time

import pytest
import torch
import torchdata.nodes
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import asrdata as ad
from tests.corpus import ids
from tests.engine.simulate import in_memory
from tests.engine.test_workers import augmenting


def epoch(pipeline, number):
    pipeline = pipeline.options()
    pipeline.set_epoch(number)
    return ids(pipeline)


@pytest.mark.parametrize(("start", "persistent"), [("fork", False), ("fork", True), ("spawn", True)])
def test_real_workers_count_consumed_batches_and_advance_epochs(corpus, start, persistent):
    pipeline = augmenting(corpus)
    loader = ad.Loader(pipeline, 2, multiprocessing_context=start, persistent_workers=persistent, prefetch_factor=4)
    assert ids(loader) == epoch(pipeline, 0)
    assert loader.report().rows == pipeline.report().rows == len(corpus.rows)
    before = ids(itertools.islice(loader, 3))
    loader.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert before + ids(loader) == epoch(pipeline, 1)
    assert ids(loader) == epoch(pipeline, 2)


@pytest.fixture
def pipeline():
    return in_memory([7] * 6).then(ad.Shuffle(), ad.BatchBySize(3)).options(window_rows=10)


def test_after_saves_from_a_given_batch_even_across_the_end_of_an_epoch(pipeline):
    loader = ad.Loader(pipeline)
    batches = pickle.loads(pickle.dumps(list(loader)))
    next(iter(loader))
    loader.load_state_dict(loader.state_dict(after=batches[4].to("cpu")))
    assert ids(loader) == ids(batches[5:])


def test_set_epoch_keeps_a_loaded_position_only_in_its_epoch(pipeline):
    loader = ad.Loader(pipeline)
    loader.set_epoch(4)
    first, state = next(iter(loader)), loader.state_dict()
    for setter in loader.set_epoch, pipeline.set_epoch:
        loader.load_state_dict(state)
        setter(4)
        assert first.ids + ids(loader) == epoch(pipeline, 4)
        setter(4)
        assert ids(loader) == epoch(pipeline, 4)
        loader.load_state_dict(state)
        setter(2)
        assert ids(loader) == epoch(pipeline, 2)


def test_a_break_or_an_error_loses_nothing_of_the_epoch(pipeline):
    faults = [OSError]

    @ad.needs_audio
    def flaky(samples):
        for sample in samples:
            if sample.id == epoch(pipeline, 0)[9] and faults:
                raise faults.pop()
            yield sample

    loader = ad.Loader(pipeline.then(flaky))
    received = []
    with pytest.raises(OSError, match=r"^$"):
        received.extend(loader)
    received += [next(iter(loader)), *loader]
    assert (ids(received), loader.epoch) == (epoch(pipeline, 0), 1)
    endless = ad.Loader(pipeline.repeat())
    assert ids(next(iter(endless)) for _ in range(20)) == ids(itertools.islice(pipeline.repeat(), 20))


def test_an_old_iterator_cannot_move_the_position(pipeline):
    loader = ad.Loader(pipeline)
    old = iter(loader)
    iter(loader)
    with pytest.raises(ad.ConfigError, match="out of date"):
        next(old)


def test_batch_size_and_collate_fn(corpus):
    samples = corpus.pipeline(ad.Decode())
    assert [len(batch.audio) for batch in ad.Loader(samples, 2, batch_size=20)] == [20, 20, 5]
    assert list(ad.Loader(samples, batch_size=20, collate_fn=len)) == [20, 20, 5]
    assert (
        list(ad.Loader(corpus.pipeline(ad.BatchBySize(40)), collate_fn=lambda batch: batch.ids[0]))
        == corpus.names[::40]
    )


@pytest.mark.parametrize("option", [{"shuffle": True}, {"drop_last": True}, {"in_order": False}, {"batch_size": 2}])
def test_options_that_would_break_a_guarantee(pipeline, option):
    with pytest.raises(ad.ConfigError, match=next(iter(option))):
        ad.Loader(pipeline, **option)


def test_a_random_seed_is_drawn_once_and_saved(pipeline):
    drawn = pipeline.options(seed="random")
    loader = ad.Loader(drawn, 2)
    first, state = next(iter(loader)), loader.state_dict()
    expected = ids(pipeline.options(seed=state["seed"]))
    assert ids(DataLoader(drawn, None, num_workers=2)) == expected != ids(pipeline.options(seed="random"))
    again = ad.Loader(pipeline.options(seed="random"))
    again.load_state_dict(state)
    assert first.ids + ids(again) == expected
    assert ids(again) == epoch(pipeline.options(seed=state["seed"]), 1)
    with pytest.raises(ad.ConfigError, match="process group"):
        iter(drawn.options(rank=0, world_size=2))


@pytest.mark.parametrize(("workers", "lanes"), [(0, 1), (3, 1), (2, 3)])
def test_stateful_dataloader(pipeline, workers, lanes):
    pipeline = pipeline.options(lanes=lanes)
    pipeline.set_epoch(3)
    expected = ids(DataLoader(pipeline, None, num_workers=workers))
    received, state = [], None
    for steps in 1, 0, 7, None:
        loader = StatefulDataLoader(pipeline, None, num_workers=workers)
        if state:
            loader.load_state_dict(state)
        received += ids(itertools.islice(loader, steps))
        state = loader.state_dict()
        pipeline = pipeline.options()
        pipeline.set_epoch(0)  # the state holds the epoch
    assert received == expected


def test_stateful_dataloader_with_its_own_batching_on_a_rank():
    pipeline = in_memory([41]).then(ad.Shuffle()).options(rank=1, world_size=2)
    first, second = (StatefulDataLoader(pipeline, 4, num_workers=2, collate_fn=ad.collate) for _ in range(2))
    before = ids(itertools.islice(first, 3))
    second.load_state_dict(first.state_dict())
    assert before + ids(second) == ids(DataLoader(pipeline, 4, num_workers=2, collate_fn=ad.collate))
    other = StatefulDataLoader(pipeline.options(world_size=3), 4, num_workers=2, collate_fn=ad.collate)
    other.load_state_dict(first.state_dict())
    with pytest.raises(ad.ConfigError, match="world size 2"):
        next(iter(other))


@pytest.mark.parametrize("wrap", [lambda pipeline: pipeline, ad.Loader])
def test_torchdata_nodes(pipeline, wrap):
    def build():
        node = torchdata.nodes.IterableWrapper(wrap(pipeline))
        return torchdata.nodes.Loader(torchdata.nodes.Mapper(node, lambda batch: batch.ids))

    first, second = build(), build()
    before = list(itertools.islice(first, 4))
    second.load_state_dict(first.state_dict())
    assert before + list(second) == [batch.ids for batch in pipeline]


@pytest.mark.parametrize("make", [ad.Loader, lambda pipeline, workers: DataLoader(pipeline, None, num_workers=workers)])
@pytest.mark.parametrize(
    "keep", [lambda s: random.random() < 0.5, lambda s: torch.rand(1) < 0.5, lambda s: (os.getpid() + int(s.id)) % 97]
)
def test_workers_that_disagree_are_reported(make, keep):
    with pytest.raises(ad.ConfigError, match="disagree on the plan"):
        list(make(in_memory([200]).then(ad.Filter(keep), ad.BatchBySize(4)), 2))


def test_a_global_generator_that_leaves_the_plan_alone_is_no_error():
    pipeline = in_memory([20, 20]).then(ad.Filter(lambda s: random.random() < 2)).options(window_rows=5)
    assert len(ids(ad.Loader(pipeline, 2))) == 40


@pytest.mark.parametrize("steps", [0, 5])
def test_the_next_for_replaces_a_persistent_worker_that_was_killed(pipeline, steps):
    loader = ad.Loader(pipeline, 2, persistent_workers=True, collate_fn=lambda batch: (os.getpid(), batch.ids))
    received = [*loader, *itertools.islice(loader, steps)]
    worker = next(child for child in multiprocessing.active_children() if child.pid == received[0][0])
    with contextlib.suppress(RuntimeError):  # from torch's signal handler
        worker.kill()
        worker.join()
    received += loader
    assert [name for _, names in received for name in names] == epoch(pipeline, 0) + epoch(pipeline, 1)


@pytest.mark.parametrize("fault", [lambda: os._exit(1), lambda: time.sleep(60)], ids=["dies", "sticks"])
def test_the_next_for_replaces_a_persistent_worker_that_failed_in_a_batch(pipeline, tmp_path, monkeypatch, fault):
    monkeypatch.setattr("torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL", 0.2)
    expected, failed = epoch(pipeline, 0), tmp_path / "failed"

    def fail_once(batch):
        if expected[20] in batch.ids and not failed.exists():
            failed.touch()
            fault()
        return batch

    loader, received = ad.Loader(pipeline, 2, persistent_workers=True, collate_fn=fail_once, timeout=3), []
    with pytest.raises(RuntimeError, match="DataLoader"):
        received.extend(loader)
    assert ids([*received, *loader]) == expected
    assert ids(loader) == epoch(pipeline, 1)
    loader._workers._stop(loader._loader._iterator)  # the error's traceback keeps the loader alive
