"""Users' own stages, and the account that the engine keeps for them."""

import functools
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import asrdata as ad
from tests.corpus import ids, wav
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


def test_a_reader_that_raises_says_that_the_rest_of_its_shard_is_lost(tmp_path, caplog):
    def rows(shards):
        for _ in shards:
            yield from (ad.Sample(str(number)) for number in range(3))
            raise ad.DataError("bad row 4")

    pipeline = ad.shards(tmp_path / "a.txt").then(rows).options(on_error="skip")
    assert ids(pipeline) == ["0", "1", "2"]
    assert "1 noted: rest of the shard lost after an error in rows; see asrdata.Source" in str(pipeline.report())
    assert re.search(r"a\.txt: bad row 4\. The rest of the shard is lost, after 3 row.*asrdata\.Source", caplog.text)


def with_prompt(sample):
    (prompt,) = ad.Decode()([ad.Sample("prompt", source=sample.fields["prompt"])])
    return sample.replace(audio=prompt.audio)


def with_any_prompt(samples):
    for sample in samples:
        prompts = list(ad.Decode()([ad.Sample("prompt", source=sample.fields["prompt"])]))
        yield sample.replace(audio=prompts[0].audio if prompts else None)


@pytest.mark.parametrize("stage", [ad.needs_audio(with_any_prompt), ad.Map(with_prompt), ad.Filter(with_prompt)])
def test_a_second_clip_that_is_damaged_fails_the_users_sample_once(stage, caplog):
    samples = [ad.Sample("good", fields={"prompt": wav(0.1)}), ad.Sample("bad", fields={"prompt": wav(0.1)[:99]})]
    pipeline = ad.Pipeline(samples).then(stage).options(on_error="skip")
    assert ids(pipeline) == ["good"]
    assert pipeline.report() == ad.Report(delivered=1, skipped={"damaged audio": 1})
    assert re.fullmatch(r"skipped: sample 'bad': sample 'prompt': .*WAV is cut.*", *caplog.messages)
    ((fault,),) = (kind["listed"] for kind in ad.check(pipeline, num_workers=0).as_dict()["faults"])
    assert fault["id"] == "bad"


def test_a_wrapped_stage_names_its_sample_once(caplog):
    pipeline = ad.Pipeline([ad.Sample("bad", source=b"junk")]).then(lambda samples: ad.Decode()(samples))
    assert ids(pipeline.options(on_error="skip")) == []
    assert caplog.text.count("sample 'bad'") == 1


def filter_other_clips(sample):
    return list(ad.FilterDuration(5)([ad.Sample("other", duration=1.0)])) or sample


@pytest.mark.parametrize("stage", [ad.Map(filter_other_clips), lambda samples: map(filter_other_clips, samples)])
def test_other_clips_that_a_users_code_filters_are_no_rows(stage):
    assert len(ids(pipeline := numbers(3).then(stage))) == 3
    assert pipeline.report() == ad.Report(delivered=3)


def test_rng_in_a_thread_that_a_stage_starts_is_that_of_the_stage():
    def draws(mapping):
        def draw(samples):
            return mapping(lambda sample: sample.replace(text=str(ad.rng(sample).random())), samples)

        pipeline = numbers(4).then(draw).options(seed=7)
        pipeline.set_epoch(3)
        return [sample.text for sample in pipeline]

    with ThreadPoolExecutor(2) as pool:
        assert draws(pool.map) == draws(map)


def test_rng_in_such_a_thread_is_refused_while_two_pipelines_run():
    both = threading.Barrier(2, timeout=20)

    def draw(samples):
        both.wait()
        with ThreadPoolExecutor(1) as pool:
            drawn = [pool.submit(ad.rng, sample) for sample in samples]
        both.wait()
        return [future.result() for future in drawn]

    with ThreadPoolExecutor(2) as pool:
        for running in [pool.submit(list, numbers(1).then(draw)) for _ in range(2)]:
            with pytest.raises(ad.ConfigError, match="pass the generator to the thread"):
                running.result()


def noting(calls, keep=lambda sample: True):
    return ad.needs_audio(lambda sample: calls.append(sample.id) or (keep(sample) and sample))


@pytest.mark.filterwarnings("error:.*needs_audio")
@pytest.mark.parametrize("kind", [ad.Map, ad.Filter])
@pytest.mark.parametrize("before", [[], [ad.Shuffle(), ad.BatchBySize(3)]])
def test_a_function_that_needs_audio_runs_once_for_each_sample_and_keeps_the_batches(kind, before):
    calls = []
    received, _ = run_job(numbers(12).then(*before, kind(noting(calls)), ad.Truncate(5)), 4, 1)
    assert sorted(map(int, calls)) == list(range(12))
    planned, _ = run_job(numbers(12).then(*before, kind(lambda sample: sample)), 4, 1)
    assert list(map(ids, received)) == list(map(ids, planned))


def test_a_batch_that_such_a_filter_empties_is_left_out_on_one_rank():
    pipeline = numbers(6).then(ad.BatchBySize(2), ad.Filter(noting([], lambda sample: sample.id not in "234")))
    assert [batch.ids for batch in pipeline] == [["0", "1"], ["5"]]


@pytest.mark.parametrize(
    "later",
    [
        lambda pipeline: pipeline.then(ad.Shuffle()),
        lambda pipeline: pipeline.then(ad.BatchBySize(2)),
        lambda pipeline: pipeline.then(ad.FilterDuration(0.5)),
        lambda pipeline: ad.Loader(pipeline, batch_size=2),
        lambda pipeline: ad.mix([pipeline]).options(window_rows=3),
    ],
)
def test_it_stays_planned_with_a_warning_before_a_stage_that_decides_on_batches(later):
    calls = []
    with pytest.warns(UserWarning, match="Map has needs_audio.*every worker runs it on every row"):
        pipeline = later(numbers(3).then(ad.Map(noting(calls))))
    next(iter(pipeline))
    assert len(calls) == 3
