import itertools

import numpy as np
import pytest

import asrdata as ad
from tests.corpus import ids
from tests.engine.simulate import in_memory


def clips(durations):
    return [ad.Sample(str(number), duration=float(seconds)) for number, seconds in enumerate(durations)]


def speech_like(count):
    return np.exp(np.random.default_rng(0).normal(np.log(6), 0.6, count)).clip(1, 20)


def test_by_size():
    assert [len(batch) for batch in ad.BatchBySize(3)(clips([1] * 7))] == [3, 3, 1]


@pytest.mark.parametrize("sort", [True, False])
def test_the_budget_is_hard(sort):
    for batch in ad.BatchByDuration(10, sort=sort)(clips([1, 1, 1, 9])):
        assert len(batch) * max(sample.duration for sample in batch) <= 10


def test_unsorted_keeps_the_order():
    batches = ad.BatchByDuration(10, sort=False)(clips([1, 1, 1, 9, 5, 5]))
    assert [ids(batch) for batch in batches] == [["0", "1", "2"], ["3"], ["4", "5"]]


@pytest.mark.parametrize(("options", "size"), [({}, 10), ({"quadratic_seconds": 30}, 7), ({"max_samples": 5}, 5)])
def test_batches_are_full(options, size):
    assert {len(batch) for batch in ad.BatchByDuration(100, **options)(clips([10] * 70))} == {size}


def test_a_clip_beyond_the_budget_is_bad_input():
    pipeline = ad.Pipeline(clips([1, 11])).then(ad.BatchByDuration(10))
    with pytest.raises(ad.DataError, match="sample '1': a clip of 11 s is longer than the batch budget"):
        list(pipeline)
    assert ids(skipping := pipeline.options(on_error="skip")) == ["0"]
    assert skipping.report().skipped == {"longer than the budget": 1}


@pytest.mark.parametrize(("count", "budget"), [(150, 30), (150, 60), (150, 200), (150, 600), (5000, 200)])
@pytest.mark.parametrize("equal", [False, True])
def test_batches_change_between_epochs(count, budget, equal):
    pipeline = ad.Pipeline(clips([6] * count if equal else speech_like(count)))
    pipeline, epochs = pipeline.then(ad.Shuffle(), ad.BatchByDuration(budget)), []
    for epoch in range(6):
        pipeline.set_epoch(epoch)
        epochs.append({frozenset(batch.ids) for batch in pipeline})
    assert all(len(this & following) < len(this) / 3 for this, following in itertools.pairwise(epochs))


def test_padding_is_low_and_long_batches_do_not_come_first():
    batches = list(ad.Pipeline(clips(speech_like(20_000))).then(ad.BatchByDuration(200)))
    longest = [max(batch.durations) for batch in batches]
    assert sum(speech_like(20_000)) / np.dot(longest, list(map(len, batches))) > 0.99
    assert abs(np.corrcoef(longest, range(len(batches)))[0, 1]) < 0.15


def test_shuffling_shards_alone_keeps_each_in_order():
    order = list(map(int, ids(in_memory([5] * 10).then(ad.Shuffle(samples=False)))))
    assert order != sorted(order) == list(range(50))
    assert all(order[start : start + 5] == list(range(order[start], order[start] + 5)) for start in range(0, 50, 5))


def test_shuffling_reaches_across_shards_and_windows_change():
    pipeline, firsts = in_memory([10] * 20).then(ad.Shuffle()).options(window_rows=40), set()
    for epoch in range(3):
        pipeline.set_epoch(epoch)
        shards = [int(name) // 10 for name in ids(pipeline)]
        assert len(set(shards[:10])) > 1
        assert len(set(shards[:40])) == 4
        firsts.add(frozenset(shards[:40]))
    assert len(firsts) == 3
