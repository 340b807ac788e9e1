import itertools

import pytest

import asrdata as ad
from tests.corpus import ids, write_tarred
from tests.engine.simulate import in_memory, run_job, run_rank


def failing(is_bad, load):
    def check(sample):
        if is_bad(int(sample.id)):
            raise ad.DataError("broken", reason="broken")
        return sample

    return [ad.needs_audio(lambda samples: samples), ad.Map(check)] if load else [ad.Map(check)]


@pytest.mark.parametrize("load", [False, True])
@pytest.mark.parametrize(
    ("rows", "one_in", "options", "stops"),
    [
        (2000, 5, {}, True),
        (2000, 11, {}, False),
        (198, 2, {}, False),
        (2000, 5, {"max_error_rate": 0.3}, False),
        (198, 2, {"min_errors": 5}, True),
    ],
)
def test_the_ceiling(load, rows, one_in, options, stops):
    stages = failing(lambda number: number % one_in == one_in - 1, load)
    pipeline = in_memory([rows]).then(ad.BatchBySize(10), *stages).options(on_error="skip", **options)
    if stops:
        with pytest.raises(ad.DataError, match=r"too many errors.*max_error_rate.*broken"):
            list(pipeline)
        assert pipeline.report().skipped["broken"] >= options.get("min_errors", 100)
    else:
        assert len(ids(pipeline)) == rows - rows // one_in


def test_load_failures_are_not_diluted_by_the_rows_of_other_workers():
    pipeline = in_memory([8000]).then(ad.BatchBySize(10), *failing(lambda number: number % 2, load=True))
    with pytest.raises(ad.DataError, match="too many errors"):
        run_job(pipeline.options(on_error="skip"), 4, 4)


@pytest.mark.parametrize("load", [False, True])
def test_a_skip_is_logged_once(load, caplog):
    pipeline = in_memory([9]).then(ad.BatchBySize(1), *failing(lambda number: number == 4, load))
    run_job(pipeline.options(on_error="skip"), 2, 2)
    assert caplog.messages == ["skipped: shard 0, member '4': broken"]


def test_a_batch_that_fails_whole_becomes_a_filler_or_is_left_out(tmp_path):
    corpus = write_tarred(tmp_path, [2, 2], bad={0, 1})
    pipeline = corpus.pipeline(ad.BatchBySize(2), ad.Decode(), on_error="skip", window_rows=1)
    filler, real = pipeline
    assert (filler.is_filler, len(filler), real.is_filler) == (True, 1, False)
    assert filler.ids[0] in real.ids
    assert filler.audio.abs().sum() > 0
    assert [batch.ids for batch in pipeline.options(even=False)] == [real.ids]


def test_nothing_loadable_is_an_error(tmp_path):
    pipeline = write_tarred(tmp_path, [3], bad={0, 1, 2}).pipeline(ad.BatchBySize(2), ad.Decode(), on_error="skip")
    with pytest.raises(ad.DataError, match=r"no sample could be loaded.*WAV is cut"):
        list(pipeline)


def test_a_file_that_the_plan_needs_is_not_skipped_where_another_node_may_have_it(tmp_path):
    samples = [ad.Sample("gone", source=tmp_path / "gone.wav"), ad.Sample("a", duration=1.0)]
    pipeline = ad.Pipeline(samples).then(ad.BatchByDuration(9)).options(on_error="skip")
    assert ids(pipeline) == ["a"]
    with pytest.raises(ad.DataError, match=r"gone\.wav.*another node"):
        list(pipeline.options(rank=1, world_size=2))


def test_an_endless_pipeline_that_loads_nothing_gives_up():
    with pytest.raises(ad.DataError, match="all dropped"):
        next(iter(in_memory([500]).then(ad.needs_audio(lambda samples: [])).repeat()))


def windows_of(rows):
    return ad.Pipeline(ad.Sample(str(number), duration=100.0 - number) for number in range(rows)).then(ad.CutWindows(5))


def test_no_rank_has_a_negative_count_of_rows_when_rows_are_split():
    pipeline = windows_of(9).then(ad.Filter(lambda sample: sample.id != "0@1"), ad.BatchBySize(7))
    reports = [run_rank(pipeline, rank, 8, 2)[1] for rank in range(8)]
    assert min(report.rows for report in reports) >= 0
    assert sum(reports, ad.Report()) == ad.Report(delivered=175, filtered={"Filter": 1}, added=167, fillers=1)


@pytest.mark.parametrize("pipeline", [windows_of(9), ad.mix([windows_of(9)]).options(window_rows=10)])
def test_nor_in_the_middle_of_an_epoch(pipeline):
    rows = [pipeline.report().rows for _ in itertools.islice(pipeline, 176)]
    assert rows == sorted(rows)
    assert 0 <= rows[0] < rows[-1] <= 9
