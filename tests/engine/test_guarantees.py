"""The guarantees, over shard sizes, windows, ranks and workers."""

from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import asrdata as ad
from tests.corpus import ids, noise, write_tarred
from tests.engine.simulate import in_memory, in_step_order, run_job

sizes = st.lists(st.integers(0, 25), min_size=1, max_size=8)
windows = st.integers(1, 60)
ranks = st.integers(1, 6)
workers = st.integers(1, 4)
shuffles = st.sampled_from([(), (ad.Shuffle(),), (ad.Shuffle(samples=False),)])
batchers = st.one_of(
    st.builds(ad.BatchBySize, st.integers(1, 9)),
    st.builds(ad.BatchByDuration, st.integers(10, 80), st.none() | st.integers(1, 6), sort=st.booleans()),
)


@ad.needs_audio
def tag_at_random(samples):
    for sample in samples:
        yield sample.replace(text=str(ad.rng(sample).random()))


@ad.needs_audio
def fail_on_threes(samples):
    for sample in samples:
        if int(sample.id) % 3:
            yield sample
        else:
            raise ad.DataError("unreadable", reason="three")


def everything(sizes):
    return Counter(map(str, range(sum(sizes))))


@given(sizes, windows, ranks, workers, shuffles, st.lists(batchers, max_size=1), st.booleans())
def test_once_and_in_step(sizes, window_rows, world_size, workers, shuffle, batcher, even):
    pipeline = in_memory(sizes).then(*shuffle, *batcher).options(window_rows=window_rows, even=even)
    received, report = run_job(pipeline, world_size, workers)
    assert Counter(ids(in_step_order(received))) == everything(sizes)
    assert pipeline.num_samples() == report.delivered == report.rows == sum(sizes)
    steps = [pipeline.options(rank=rank, world_size=world_size).steps_per_epoch() for rank in range(world_size)]
    assert list(map(len, received)) == steps
    fillers = [item for item in in_step_order(received) if item.is_filler]
    assert len(fillers) == report.fillers
    if even:
        assert len(set(steps)) == 1
    if fillers:
        assert even
        assert len(ids(rank[-1] for rank in received)) == world_size - len(fillers)


@given(sizes, windows, ranks, workers, shuffles, batchers, st.integers(0, 3))
def test_same_everywhere(sizes, window_rows, world_size, workers, shuffle, batcher, epoch):
    pipeline = in_memory(sizes).then(*shuffle, batcher, tag_at_random).options(window_rows=window_rows, seed=5)
    pipeline.set_epoch(epoch)
    alone, spread = list(pipeline), in_step_order(run_job(pipeline, world_size, workers)[0])
    whole_steps = len(alone) // world_size * world_size
    assert [b.ids for b in spread[:whole_steps]] == [b.ids for b in alone[:whole_steps]]
    assert ids(spread) == ids(alone)
    assert [t for b in spread if not b.is_filler for t in b.texts] == [t for b in alone for t in b.texts]


@given(sizes, windows, ranks, workers, batchers, st.booleans())
def test_accounted_for_and_in_step_despite_errors(sizes, window_rows, world_size, workers, batcher, even):
    sizes = [2, *sizes]  # so that one sample loads
    stages = ad.Filter(lambda s: int(s.id) % 5 != 4, "fifth"), ad.Shuffle(), batcher, fail_on_threes
    pipeline = in_memory(sizes).then(*stages).options(window_rows=window_rows, on_error="skip", even=even)
    received, report = run_job(pipeline, world_size, workers)
    kept = [n for n in range(sum(sizes)) if n % 5 != 4]
    assert sorted(map(int, ids(in_step_order(received)))) == [n for n in kept if n % 3]
    assert report.filtered == Counter(fifth=sum(sizes) - len(kept))
    assert report.skipped == Counter(three=sum(n % 3 == 0 for n in kept))
    assert report.rows == sum(sizes)
    assert all(len(batch) for batch in in_step_order(received))
    assert len(set(map(len, received))) == 1 if even else not report.fillers


@given(sizes, windows, ranks, st.floats(20, 90), st.none() | st.floats(10, 40), st.booleans())
def test_within_budget(sizes, window_rows, world_size, budget, quadratic, sort):
    batcher = ad.BatchByDuration(budget, quadratic_seconds=quadratic, sort=sort)
    pipeline = in_memory(sizes).then(ad.Shuffle(), batcher).options(window_rows=window_rows)
    for batch in in_step_order(run_job(pipeline, world_size, 1)[0]):
        longest = max(batch.durations)
        assert len(batch) * (longest + (longest**2 / quadratic if quadratic else 0)) <= budget


@given(sizes.filter(sum), windows, ranks, workers, batchers)
def test_repeat_runs_through_the_epochs_without_fillers(sizes, window_rows, world_size, workers, batcher):
    pipeline = in_memory(sizes).then(ad.Shuffle(), batcher).options(window_rows=window_rows)
    expected = []
    for epoch in range(3):
        pipeline.set_epoch(epoch)
        expected += [batch.ids for batch in pipeline]
    pipeline.set_epoch(0)
    received = in_step_order(run_job(pipeline.repeat(), world_size, workers, limit=len(expected) // world_size + 1)[0])
    assert [batch.ids for batch in received][: len(expected)] == expected
    assert not any(batch.is_filler for batch in received)


@pytest.fixture(scope="module")
def damaged(tmp_path_factory):
    return write_tarred(tmp_path_factory.mktemp("damaged"), [7, 0, 12, 3], bad={0, 1, 2, 3, 15})


@settings(max_examples=25)
@given(windows, ranks, workers, st.integers(1, 5))
def test_on_real_tars(damaged, window_rows, world_size, workers, size):
    pipeline = damaged.pipeline(ad.BatchBySize(size), ad.Decode(), window_rows=window_rows, on_error="skip")
    received, report = run_job(pipeline, world_size, workers)
    assert ids(in_step_order(received)) == damaged.names[4:15] + damaged.names[16:]
    assert (report.rows, report.skipped) == (22, {"damaged audio": 5})
    assert len(set(map(len, received))) == 1
    for batch in in_step_order(received):
        for name, audio, length in zip(batch.ids, batch.audio, batch.audio_lengths.tolist(), strict=True):
            assert torch.equal(audio[:length], torch.from_numpy(noise(length, name)))
