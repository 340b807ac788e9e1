"""Before plus after equals the uninterrupted run, whatever happens to ranks and workers in between."""

import json
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrdata as ad
from tests.corpus import ids
from tests.engine.simulate import in_memory, loaders, take
from tests.engine.test_guarantees import (
    batchers,
    fail_on_threes,
    ranks,
    shuffles,
    sizes,
    tag_at_random,
    windows,
    workers,
)

legs = st.lists(st.tuples(ranks, workers, st.integers(0, 6)), min_size=1, max_size=3)


def content(batches):
    return [list(zip(batch.ids, batch.texts, strict=True)) for batch in batches if not batch.is_filler]


def flat(batches):
    return [pair for batch in content(batches) for pair in batch]


def interrupted(pipeline, legs):
    """Take some steps on each topology in turn. Returns the batches, and rank 0's last state."""
    batches, state = [], None
    for *topology, steps in legs:
        job = loaders(pipeline, *topology, state)
        batches += take(job, steps)
        state = job[0].state_dict()
        if state["epoch"]:
            break
    return batches, state


@given(sizes, windows, shuffles, batchers, legs, ranks, workers)
def test_a_finite_epoch_and_the_next(sizes, window_rows, shuffle, batcher, legs, world_size, workers):
    pipeline = in_memory(sizes).then(*shuffle, batcher, tag_at_random).options(window_rows=window_rows)
    reference = ad.Loader(pipeline)
    first, second = list(reference), list(reference)
    before, state = interrupted(pipeline, legs)
    job = loaders(pipeline, world_size, workers, state)
    received = before + ([] if state["epoch"] else take(job))
    assert flat(received) == flat(first)
    uncut = max(len(first) - 5, 0)  # only the last step, of at most 6 ranks, may be cut differently
    assert content(received)[:uncut] == content(first)[:uncut]
    assert flat(take(job)) == flat(second)


@given(sizes.filter(sum), windows, shuffles, batchers, legs, st.integers(1, 5), st.booleans())
def test_endless_on_any_lanes(sizes, window_rows, shuffle, batcher, legs, lanes, mixed):
    source = in_memory(sizes)
    if mixed:
        source = ad.mix([source, ad.mix([in_memory([3]), in_memory([4, 0, 9])], by="hours")], [3, 1])
    pipeline = source.then(*shuffle, batcher, tag_at_random).repeat().options(window_rows=window_rows, lanes=lanes)
    received, _ = interrupted(pipeline, [*legs, (2, 3, 5)])
    assert content(received) == content(take([ad.Loader(pipeline)], len(received)))


@given(
    sizes,
    windows,
    batchers,
    st.integers(2, 5),
    st.lists(st.tuples(st.just(1), workers, st.integers(0, 6)), min_size=1),
    ranks,
)
def test_finite_lanes_that_end_at_different_times(sizes, window_rows, batcher, lanes, legs, world_size):
    pipeline = in_memory(sizes).then(ad.Shuffle(), batcher, fail_on_threes)
    pipeline = pipeline.options(window_rows=window_rows, lanes=lanes, even=False, on_error="skip")
    expected, (before, state) = list(ad.Loader(pipeline)), interrupted(pipeline, legs)
    assert sorted(map(int, ids(expected))) == [n for n in range(sum(sizes)) if n % 3]
    assert content(before) == content(expected)[: len(before)]
    after = [] if state["epoch"] else take(loaders(pipeline, world_size, 2, state))
    assert sorted(content(before + after)) == sorted(content(expected))


@given(sizes, windows, legs)
def test_without_a_batching_stage(sizes, window_rows, legs):
    pipeline = in_memory(sizes).then(ad.Shuffle()).options(window_rows=window_rows)
    before, state = interrupted(pipeline, legs)
    assert ids(before + ([] if state["epoch"] else take(loaders(pipeline, 3, 2, state)))) == ids(pipeline)


@pytest.fixture
def pipeline():
    return in_memory([10] * 100).then(ad.Shuffle(), ad.BatchBySize(5)).options(window_rows=50)


def test_a_save_straight_after_a_load_or_an_iter(pipeline):
    _, state = interrupted(pipeline, [(2, 2, 7)])
    (loader,) = loaders(pipeline, 1, 3, state)
    assert loader.state_dict() == state
    iter(loader)
    assert loader.state_dict() == state
    assert len(list(loader)) == 200 - 14


def test_a_save_at_an_epochs_last_batch_leaves_that_epoch_empty(pipeline):
    reference = ad.Loader(pipeline)
    states = [reference.state_dict() for _ in reference]
    (loader,) = loaders(pipeline, 1, 2, states[-1])
    assert (loader.epoch, list(loader), loader.epoch) == (0, [], 1)
    assert loader.state_dict() == reference.state_dict()
    assert ids(loader) == ids(reference)


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("steps", [21, 181])
def test_resuming_plans_one_window_and_loads_nothing_consumed(steps, mixed):
    planned, loaded = [], []
    source = in_memory([10] * 100).then(ad.Filter(lambda s: not planned.append(s.id)))
    note = ad.needs_audio(lambda samples: (s for s in samples if not loaded.append(s.id)))
    pipeline = (ad.mix([source]) if mixed else source).then(ad.Shuffle(), ad.BatchBySize(5), note)
    _, state = interrupted(pipeline := pipeline.options(window_rows=50), [(1, 1, steps)])
    planned.clear()
    loaded.clear()
    assert ids(take(loaders(pipeline, 1, 1, state), 1)) == loaded
    assert len(planned) == 50


def test_a_missing_lane_is_replanned(pipeline):
    pipeline = pipeline.repeat().options(lanes=4)
    _, state = interrupted(pipeline, [(1, 1, 303)])
    assert len(state["windows"]) == 4
    expected = ids(take(loaders(pipeline, 1, 1, state), 20))
    assert ids(take(loaders(pipeline, 1, 1, state | {"windows": state["windows"][2:]}), 20)) == expected


def test_a_loaded_states_lanes_win_for_good(pipeline):
    (reference,) = loaders(pipeline.options(lanes=3), 1, 1)
    take([reference], 4)
    state = reference.state_dict()
    (loader,), (same,) = (
        loaders(pipeline.options(lanes=5), 1, 2, state),
        loaders(pipeline.options(lanes=3), 1, 1, state),
    )
    assert [ids(loader), ids(loader)] == [ids(same), ids(same)]


def test_even_ranks_cannot_finish_a_finite_epoch_that_began_on_lanes(pipeline):
    _, state = interrupted(pipeline.options(lanes=3), [(1, 1, 4)])
    with pytest.raises(ad.ConfigError, match="on 3 lanes"):
        take(loaders(pipeline, 2, 1, state))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert len(take(loaders(pipeline, 2, 1, state | {"batches": 0, "windows": []}))) == 200
    assert "one lane" in str(caught[0].message)


def test_ranks_that_drifted_apart_need_their_own_states():
    pipeline = in_memory([30]).then(ad.BatchBySize(1), fail_on_threes).options(even=False, on_error="skip")
    job = loaders(pipeline, 2, 2)
    before, states = take(job, 3), [loader.state_dict() for loader in job]
    with pytest.raises(ad.ConfigError, match="its own state"):
        take(loaders(pipeline, 2, 2, states[0]))
    after = take([loaders(pipeline, 2, 3, state)[rank] for rank, state in enumerate(states)])
    assert sorted(map(int, ids(before + after))) == [n for n in range(30) if n % 3]


def test_the_state_is_small_whatever_the_corpus():
    corpora = [in_memory([30] * 40).then(ad.Filter(bool, f"filter of corpus {n}")) for n in range(60)]
    stages = [ad.Map(lambda s: s)] * 40
    _, state = interrupted(
        ad.mix(corpora).then(*stages, ad.Shuffle(), ad.BatchBySize(500)).options(window_rows=5000), [(1, 1, 25)]
    )
    assert len(json.dumps(state | {"used": {}})) < 2500
    assert len(json.dumps(state["used"])) < 5000 / 6 + 60 * 30  # a bit a row in base 64, and each corpus's place
