import itertools
import json
from collections import Counter, defaultdict

import pytest

import asrdata as ad
from tests.chat import talk
from tests.corpus import ids
from tests.engine.simulate import in_memory, in_step_order, loaders, run_job, take

TAGS = [{"corpus": name} for name in "abc"]


def drawn(pipeline, count):
    return list(itertools.islice(pipeline, count))


def shares(samples, amount=lambda sample: 1):
    totals = Counter()
    for sample in samples:
        totals[sample.fields["corpus"]] += amount(sample)
    return [totals[name] / totals.total() for name in sorted(totals)]


def corpora():
    """900 clips of 2 s in very uneven shards, 100 of 6 s, and 4 of 1 s."""
    return [in_memory([5, 800, 0, 95], lambda n: 2), in_memory([10] * 10, lambda n: 6), in_memory([4], lambda n: 1)]


@pytest.mark.parametrize("lanes", [1, 3])
def test_shares_hold_over_50_000_samples_in_shuffled_batches(lanes):
    pipeline = ad.mix(corpora(), [70, 29, 1], tags=TAGS).then(ad.Shuffle(), ad.BatchByDuration(100))
    fields = (fields for batch in pipeline.options(lanes=lanes) for fields in batch.fields)
    counts = Counter(each["corpus"] for each in itertools.islice(fields, 50_000))
    assert [counts[name] / 50_000 for name in "abc"] == pytest.approx([0.7, 0.29, 0.01], abs=0.01)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 1, 1]),
        ({"weights": "examples"}, [900, 100, 4]),
        ({"weights": "hours"}, [1800, 600, 4]),
        ({"temperature": 2}, [30, 10, 2]),
        ({"weights": [16, 4, 1], "temperature": 2}, [4, 2, 1]),
        ({"weights": [2, 1, 1], "by": "hours"}, [2 / 2, 1 / 6, 1 / 1]),
        ({"weights": [3, 1, 0]}, [3, 1]),
    ],
)
def test_kinds_of_weights(options, expected):
    samples = drawn(ad.mix(corpora(), tags=TAGS, **options).options(window_rows=800), 4000)
    assert shares(samples) == pytest.approx([value / sum(expected) for value in expected], abs=0.001)


def test_the_size_of_a_large_corpus_is_estimated_from_a_few_shards():
    seen = []
    large = in_memory([10] * 1000).then(ad.Filter(lambda s: not seen.append(s.id)))
    pipeline = ad.mix([large, in_memory([2500])], "examples", tags=TAGS[:2])
    assert len(seen) == 320
    assert shares(drawn(pipeline.options(window_rows=500), 500)) == [0.8, 0.2]


def test_nesting_multiplies_weights_and_outer_tags_win():
    a, b, c = corpora()
    inner = ad.mix([a, b], [1, 3], tags=[tag | {"task": "asr"} for tag in TAGS[:2]])
    samples = drawn(ad.mix([c, inner], [1, 4], tags=[TAGS[2], {"task": "ast"}]).options(window_rows=100), 1000)
    assert shares(samples) == [0.2, 0.6, 0.2]
    assert {sample.fields.get("task") for sample in samples} == {None, "ast"}


@pytest.mark.parametrize("shuffle", [(), (ad.Shuffle(),)])
@pytest.mark.parametrize("lanes", [1, 4])
def test_each_pass_plans_each_row_once(shuffle, lanes):
    pipeline = ad.mix([in_memory([7, 0, 30, 12]), in_memory([3]) + in_memory([0, 2])], tags=TAGS[:2]).then(*shuffle)
    received, _ = run_job(pipeline.options(window_rows=23, lanes=lanes), 2, 2, limit=700)
    passes = defaultdict(list)
    for sample in in_step_order(received):
        passes[sample.fields["corpus"], sample.origin.pass_number].append(int(sample.id))
    for number in range(5):
        assert sorted(passes["a", number]) == list(range(49))
        assert sorted(passes["b", number]) == [0, 0, 1, 1, 2]
    assert (passes["a", 0] != passes["a", 1]) == bool(shuffle or lanes > 1)


def test_randomness_differs_between_passes_and_epochs():
    def draw(samples):
        return (sample.replace(text=f"{sample.text} {ad.rng(sample).random()}") for sample in samples)

    pipeline = ad.mix([in_memory([2]).then(draw)]).then(draw).options(window_rows=9)
    numbers = [word for sample in drawn(pipeline, 20) for word in sample.text.split()[1:]]
    pipeline.set_epoch(1)
    numbers += [word for sample in drawn(pipeline, 20) for word in sample.text.split()[1:]]
    assert len(set(numbers)) == 80


@pytest.mark.parametrize("batcher", [ad.BatchByDuration(80), ad.BatchBySize(16), ad.BatchByBucket([5, 10], [12, 8])])
def test_repeats_stay_out_of_one_batch(batcher):
    small = in_memory([60]).then(ad.Map(lambda s: s.replace(id=f"small {s.id}")))
    pipeline = ad.mix([in_memory([500] * 8), small]).then(ad.Shuffle(), batcher).options(window_rows=2000)
    batches = drawn(pipeline, 400)
    assert sum(len(batch) - len(set(batch.ids)) for batch in batches) <= 0.003 * len(ids(batches))


def test_batches_stay_full_when_repeats_cannot_be_avoided():
    pipeline = ad.mix([in_memory([3], lambda n: 1)]).then(ad.BatchByDuration(10)).options(window_rows=100)
    assert {len(batch) for batch in drawn(pipeline, 30)} == {10}


def test_what_members_drop_is_counted_once_a_pass():
    pipeline = ad.mix([in_memory([10]).then(ad.Filter(lambda s: s.id != "0"))]).options(window_rows=6)
    assert len(drawn(pipeline, 18)) == 18
    assert pipeline.report().filtered == {"Filter": 2}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p: ad.mix([]), "one or more"),
        (lambda p: ad.mix(p), "a list"),
        (lambda p: ad.mix([p, p], [1]), "one entry for each"),
        (lambda p: ad.mix([p, p], [1, -1]), "at least 0"),
        (lambda p: ad.mix([p, p], [0, 0]), "all zero"),
        (lambda p: ad.mix([p, p], "hour"), "did you mean 'hours'"),
        (lambda p: ad.mix([p, p], tags={"a": 1}), "one entry for each"),
        (lambda p: ad.mix([p.then(ad.Decode())]), "put it after mix"),
        (lambda p: ad.mix([p.options(seed=1), p.options(seed=2)]), "disagree"),
        (lambda p: ad.mix([p]).num_samples(), "endless"),
        (lambda p: ad.mix([p]).to_shards(), "endless"),
    ],
)
def test_mistakes(build, message):
    with pytest.raises(ad.ConfigError, match=message):
        build(in_memory([3]))


def test_a_mix_never_spins_on_nothing():
    some, nothing = in_memory([3]), ad.Filter(lambda s: False)
    with pytest.raises(ad.DataError, match="corpus 2 of the mix gives no sample"):
        drawn(ad.mix([some, some.then(nothing)]), 5)
    with pytest.raises(ad.DataError, match="nothing to repeat"):
        drawn(ad.mix([some]).then(nothing).options(window_rows=5), 5)


def test_no_rank_falls_in_step_with_one_corpus():
    for rank in run_job(ad.mix(corpora()[:2], tags=TAGS[:2]).options(window_rows=400), 2, 2, limit=300)[0]:
        assert shares(rank) == pytest.approx([0.5, 0.5], abs=0.1)


@pytest.mark.parametrize("shuffle", [(), (ad.Shuffle(),)])
@pytest.mark.parametrize(("sizes", "lanes"), [([0, 7], 4), ([7, 0], 8), ([0, 7, 0], 6)])
def test_a_lane_that_meets_only_empty_shards_keeps_its_shares_and_resumes(sizes, lanes, shuffle):
    mixed = ad.mix([in_memory(sizes), in_memory([5] * 8)], tags=TAGS[:2])
    pipeline = mixed.then(*shuffle).options(lanes=lanes, window_rows=4)
    expected = take(loaders(pipeline, 1, 1), 24 * lanes)
    assert shares(expected) == [0.5, 0.5]
    (first,) = loaders(pipeline, 1, 1)
    before = take([first], 10 * lanes)
    assert before + take(loaders(pipeline, 2, 1, first.state_dict()), 7 * lanes) == expected


def test_a_corpus_with_nothing_for_any_lane_is_an_error():
    with pytest.raises(ad.DataError, match="corpus 1 of the mix gives no sample"):
        drawn(ad.mix([in_memory([0, 0]), in_memory([5] * 4)]).options(lanes=4), 5)


def named(names="abc"):
    return {name: corpus for name, corpus in zip("abc", corpora(), strict=True) if name in names}


def test_a_named_mix_names_and_counts_its_members():
    pipeline = ad.mix(named(), {"a": 6, "b": 3, "c": 1}, tags={"b": {"tagged": True}}).options(window_rows=100)
    samples = drawn(pipeline, 500)
    assert Counter(sample.origin.corpus for sample in samples) == {"a": 300, "b": 150, "c": 50}
    assert {sample.origin.corpus for sample in samples if sample.fields.get("tagged")} == {"b"}
    report = pipeline.report()
    assert report.by_corpus == {
        "a": {"samples": 300, "hours": pytest.approx(600 / 3600), "passes": 1},
        "b": {"samples": 150, "hours": pytest.approx(900 / 3600), "passes": 2},
        "c": {"samples": 50, "hours": pytest.approx(50 / 3600), "passes": 13},
    }
    assert ad.Report.from_dict(json.loads(json.dumps(report.as_dict()))) == report
    assert (report + report).by_corpus["c"] == {"samples": 100, "hours": pytest.approx(100 / 3600), "passes": 13}


def test_the_counts_by_corpus_come_from_real_workers():
    loader = ad.Loader(ad.mix(named("ab")).then(ad.BatchBySize(10)), num_workers=2)
    drawn(loader, 6)
    report = loader.report()
    assert sum(own["samples"] for own in report.by_corpus.values()) == report.delivered >= 60


def test_a_named_member_keeps_its_order_whatever_the_others_are():
    def order_of_b(members):
        shuffled = {name: member.then(ad.Shuffle()) for name, member in members.items()}
        return [sample.id for sample in drawn(ad.mix(shuffled), 600) if sample.origin.corpus == "b"][:150]

    assert order_of_b(named("abc")) == order_of_b(named("bc")) == order_of_b(dict(reversed(named().items())))


def test_nested_names_are_paths():
    pipeline = ad.mix({"x": ad.mix(named("ab")), "y": named()["c"]})
    assert {sample.origin.corpus for sample in drawn(pipeline, 20)} == {"x/a", "x/b", "y"}


@pytest.mark.parametrize("lanes", [1, 4])
def test_a_schedule_is_linear_between_its_points_and_constant_outside(lanes):
    pipeline = ad.mix(named("ab"), {2000: {"a": 5, "b": 0}, 6000: {"a": 1, "b": 3}})
    samples = drawn(pipeline.options(lanes=lanes, window_rows=300), 8000)
    of_b = [sum(sample.origin.corpus == "b" for sample in samples[n : n + 1000]) for n in range(0, 8000, 1000)]
    middles = [0, 0, 1 / 8, 3 / 8, 5 / 8, 7 / 8, 1, 1]
    assert of_b == pytest.approx([750 * middle for middle in middles], abs=5 * lanes)


@pytest.mark.parametrize(
    ("members", "weights", "message"),
    [
        ("ab", {"a": 1}, r"\bb\b"),
        ("ab", {"a": 1, "b": 1, "z": 1}, r"\bz\b"),
        ("ab", {-1: {"a": 1, "b": 1}}, "a point of a schedule"),
        ("ab", {0: {"a": 1, "b": 1}, 9: {"a": 0, "b": 0}}, "weights"),
    ],
)
def test_weights_that_do_not_fit_the_names_are_refused(members, weights, message):
    with pytest.raises(ad.ConfigError, match=message):
        ad.mix(named(members), weights)


def test_text_has_no_share_by_hours(caplog):
    members = [ad.Pipeline([ad.Sample("clip", duration=1)]), ad.Pipeline([talk("text", "hi", "hello")])]
    with pytest.raises(ad.ConfigError, match="has no audio, so it would never be drawn by hours"):
        ad.mix(members, "hours")
    next(iter(mixed := ad.mix(members, [9, 1], by="hours").options(window_rows=10)))
    assert mixed.report().notes == {"row without audio in a mix by hours": 9}
    assert "such rows are almost free in a mix by hours" in caplog.text
