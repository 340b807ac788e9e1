"""Ranks that come and go, on a store that outlives them."""

import itertools
import random
from contextlib import contextmanager
from unittest import mock

import pytest
import torch.distributed as dist

import asrdata as ad
from asrdata.engine.sync import exchange
from tests.corpus import ids
from tests.engine.simulate import in_memory

PIPELINE = in_memory([12] * 4).then(ad.Shuffle(), ad.BatchBySize(2))


class Rank:
    """A process on a node of its own, which has its own count of restarts."""

    def __init__(self, store, rank, world_size, restarts=0, nodes=2):
        self.place, self.exchange, self.seeds = (store, rank, world_size), None, itertools.count()
        self.environment = {"TORCHELASTIC_RESTART_COUNT": restarts, "GROUP_WORLD_SIZE": nodes}
        self.environment |= {"RANK": rank, "WORLD_SIZE": world_size}

    @contextmanager
    def running(self):
        with (
            mock.patch.dict("os.environ", {name: str(value) for name, value in self.environment.items()}),
            mock.patch.multiple(exchange, is_open=lambda: True, current=lambda: self.exchange),
            mock.patch("asrdata.engine.seed._numbers", self.seeds),
        ):
            self.exchange = self.exchange or exchange.Exchange(*self.place)
            yield self.exchange

    def build(self, state=None, **options):
        with self.running():
            self.loader, self.batches = ad.Loader(PIPELINE.options(**options)), None
            if state:
                self.loader.load_state_dict(state)

    def step(self):
        with self.running():
            self.batches = self.batches or iter(self.loader)
            return next(self.batches, None)

    def state(self):
        with self.running():
            return self.loader.state_dict()


def train(ranks, steps=30, state=None, **options):
    """The ranks arrive in the given order, and then keep in step."""
    batches = []
    for rank in ranks:
        rank.build(state, **options)
        batches.append(rank.step())
    while len(batches) < steps * len(ranks) and batches[-1] is not None:
        batches += [rank.step() for rank in ranks]
    return ids(batch for batch in batches if batch is not None and not batch.is_filler)


@pytest.mark.parametrize("seed", range(20))
def test_each_sample_comes_once_whatever_became_of_earlier_attempts(seed):
    store, draw = dist.HashStore(), random.Random(seed)

    def attempt():
        size = draw.choice([2, 3, 3, 3])
        return [Rank(store, rank, size, restarts=draw.randrange(2)) for rank in draw.sample(range(size), size)]

    for _ in range(3):
        for _ in range(draw.randrange(3)):
            ranks = attempt()
            arrived = ranks[: draw.randint(1, len(ranks))]
            train(arrived, steps=draw.randint(1, 3), seed="random", window_rows=draw.choice([5, 20]))
        assert sorted(map(int, train(attempt(), seed="random"))) == list(range(48))


@pytest.mark.parametrize("arrived", [[0], [1], [0, 1]])
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_a_resumed_job_meets_no_old_notes(arrived, order):
    store = dist.HashStore()
    first = [Rank(store, rank, 2) for rank in arrived]
    train(first, steps=3)
    after = train([Rank(store, rank, 2, restarts=rank) for rank in order], state=first[0].state())
    assert sorted(after) == sorted(ids(PIPELINE)[12:])


@pytest.mark.parametrize("arrived", [[], [0], [1], [0, 1]])
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_ranks_that_disagree_are_reported_within_three_steps(arrived, order):
    store = dist.HashStore()
    for rank in arrived:
        train([Rank(store, rank, 2)], steps=1)
    ranks = [Rank(store, rank, 2, restarts=rank) for rank in order]
    with pytest.raises(ad.ConfigError, match="Ranks"):  # noqa: PT012
        for seed, rank in enumerate(ranks):
            rank.build(seed=seed)
        for rank in ranks * 3:
            rank.step()


def test_one_node_reports_a_disagreement_at_once():
    store = dist.HashStore()
    train([Rank(store, 0, 2, nodes=1)], seed=1)
    train([Rank(store, 1, 2, restarts=1, nodes=1)], seed=2)
    with pytest.raises(ad.ConfigError, match="its seed is 2 and ours is 3"):
        train([Rank(store, 0, 2, restarts=1, nodes=1)], steps=1, seed=3)


def test_a_restart_draws_a_new_seed():
    store, seeds = dist.HashStore(), set()
    for _ in range(3):
        ranks = [Rank(store, rank, 2) for rank in range(2)]
        train(ranks, steps=2, seed="random")
        seeds |= {rank.state()["seed"] for rank in ranks}
    assert len(seeds) == 3


def test_posts_follow_a_rank_out_of_a_dead_attempt():
    store = dist.HashStore()
    with Rank(store, 0, 2).running() as dead:
        dead.post("0", "old")
    with Rank(store, 1, 2).running() as early:
        early.post("1", "new")
        assert early.posted("0") is None
    with Rank(store, 0, 2).running() as late:
        early.keep_up()
        late.keep_up()
        assert (early.posted("0"), early.posted("1"), late.posted("1")) == (None, "new", "new")


def test_ranks_that_have_met_leave_the_store_alone_between_windows():
    store = mock.Mock(wraps=dist.HashStore())
    ranks = [Rank(store, rank, 2) for rank in range(2)]
    train(ranks, steps=2)
    store.reset_mock()
    assert all(rank.step() for rank in ranks)
    assert not store.mock_calls


def test_a_group_that_is_made_again_starts_afresh(monkeypatch):
    pytest.importorskip("torch.testing._internal.distributed.fake_pg")
    monkeypatch.setattr("sys.excepthook", None)  # a group wraps it
    store, drawn, seeds = dist.HashStore(), PIPELINE.options(seed="random"), set()
    for epoch in range(3):
        dist.init_process_group("fake", store=store, rank=0, world_size=2)
        try:
            assert exchange.current().posted("note") is None
            exchange.current().post("note", "old")
            loader = ad.Loader(drawn)
            loader.set_epoch(epoch)
            assert len(list(loader)) == 12
            seeds.add(loader.state_dict()["seed"])
        finally:
            dist.destroy_process_group()
    assert len(seeds) == 1
