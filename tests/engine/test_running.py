"""Users' own stages, and the account that the engine keeps for them."""

import functools

import pytest
import torch

import asrdata as ad
from tests.corpus import ids
from tests.engine.simulate import in_memory, run_job


def numbers(count):
    return ad.Pipeline(ad.Sample(str(number), duration=1.0) for number in range(count))


def test_silent_drops_and_splits_are_counted():
    def halves_of_evens(samples):
        for sample in samples:
            if int(sample.id) % 2 == 0:
                yield from (sample.replace(id=sample.id + half) for half in "ab")

    pipeline = numbers(5).then(halves_of_evens)
    assert ids(pipeline) == ["0a", "0b", "2a", "2b", "4a", "4b"]
    report = pipeline.report()
    assert (report.rows, report.delivered, report.added, report.filtered) == (5, 6, 3, {"halves_of_evens": 2})


def test_a_built_in_stage_inside_a_users_is_not_counted_twice():
    pipeline = numbers(5).then(lambda samples: ad.Filter(lambda s: s.id < "3")(samples))
    assert ids(pipeline) == ["0", "1", "2"]
    assert (pipeline.report().filtered.total(), pipeline.report().added) == (2, 0)


@pytest.mark.parametrize("gather", [iter, list, lambda samples: reversed(list(samples))])
def test_an_error_costs_only_its_sample_however_the_stage_buffers(gather):
    def picky(samples):
        for sample in gather(samples):
            if sample.id in ("2", "5"):
                raise ad.DataError("unlucky")
            yield sample

    with pytest.raises(ad.DataError, match=r"sample '[25]': unlucky"):
        list(numbers(8).then(picky))
    pipeline = numbers(8).then(picky).options(on_error="skip")
    assert sorted(ids(pipeline)) == list("013467")
    assert (pipeline.report().skipped, pipeline.report().filtered) == ({"picky": 2}, {})


def test_other_exceptions_are_never_skipped_and_name_the_sample():
    pipeline = numbers(2).then(ad.Map(lambda s: s.fields["speaker"])).options(on_error="skip")
    with pytest.raises(KeyError) as raised:
        list(pipeline)
    assert raised.value.__notes__ == ["in Map, on sample '0'"]


def test_a_load_stage_runs_once_per_sample_over_all_workers():
    calls = []

    @ad.needs_audio
    def note(samples, into):
        for sample in samples:
            into.append(sample.id)
            yield sample

    run_job(in_memory([6, 6]).then(ad.BatchBySize(2), functools.partial(note, into=calls)), 2, 3)
    assert sorted(map(int, calls)) == list(range(12))


def test_rng_depends_on_seed_epoch_stage_and_id_alone():
    def draw(samples):
        for sample in samples:
            sample.fields.setdefault("draws", []).append(ad.rng(sample).random())
            yield sample

    def draws(pipeline, epoch=0):
        pipeline.set_epoch(epoch)
        return {sample.id: sample.fields["draws"] for sample in pipeline}

    base = numbers(4).then(draw, draw)
    expected = draws(base)
    assert draws(numbers(4).then(ad.Shuffle(), draw, ad.Filter(bool), draw)) == expected
    everything = [draws(base, 1), draws(base.options(seed=1)), expected]
    assert len({value for result in everything for values in result.values() for value in values}) == 24


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (lambda sample: None, "use Map or Filter"),
        (lambda samples: (s.id for s in samples), "must yield Samples, not str"),
        (ad.Map(lambda sample: None), "must return a Sample"),
    ],
)
def test_a_stage_of_the_wrong_shape_is_explained(stage, message):
    with pytest.raises(ad.ConfigError, match=message):
        list(numbers(2).then(stage))


def test_unbatched_ranks_stay_in_step_when_a_load_stage_filters():
    drop = ad.needs_audio(lambda samples: (s for s in samples if s.id not in "13"))
    received, _ = run_job(numbers(6).then(drop), 2, 1)
    assert [ids(rank) for rank in received] == [["0", "2", "4"], ["5"]]
    assert list(map(len, received)) == [3, 3]
    with pytest.raises(ad.ConfigError, match="BatchBySize"):
        run_job(numbers(6).then(ad.needs_audio(lambda samples: list(samples) * 2)), 2, 1)


def test_a_stage_that_builds_new_samples_or_writes_in_place_is_unharmed_by_a_retry():
    def rebuild(samples):
        for sample in list(samples):
            sample.audio += 1
            sample.id += "!"
            if sample.id == "2!":
                raise ad.DataError("unlucky")
            yield ad.Sample(sample.id, audio=sample.audio)

    pipeline = ad.Pipeline(ad.Sample(str(n), audio=torch.zeros(1)) for n in range(4))
    pipeline = pipeline.then(rebuild).options(on_error="skip")
    assert [(sample.id, sample.audio.item()) for sample in pipeline] == [("0!", 1), ("1!", 1), ("3!", 1)]
    assert pipeline.report() == ad.Report(delivered=3, skipped={"rebuild": 1})
