"""A ruined shard under skip, when it is all that a lane has."""

import itertools

import pytest

import asrdata as ad
from tests.corpus import ids, write_tarred
from tests.engine.simulate import in_memory, in_step_order, run_job

SKIPPING = {"on_error": "skip", "max_error_rate": 1}
ENDLESS = pytest.mark.parametrize("endless", [ad.Pipeline.repeat, lambda each: ad.mix([each])], ids=["repeat", "mix"])


@ENDLESS
@pytest.mark.parametrize("lanes", [1, 3])
def test_fillers_come_from_other_shards(tmp_path, monkeypatch, endless, lanes):
    monkeypatch.setattr("asrdata.engine.load.loading._TRIES", 6)
    corpus = write_tarred(tmp_path, [6, 6, 6], bad=range(6))
    pipeline = endless(corpus.pipeline()).then(ad.BatchBySize(2), ad.Decode())
    ranks, report = run_job(pipeline.options(lanes=lanes, window_rows=6, **SKIPPING), 3, 1, limit=3)
    assert sorted(ids(batch for batch in in_step_order(ranks) if not batch.is_filler)) == sorted(corpus.names[6:])
    assert (report.fillers, sum(report.skipped.values())) == (3, 6)


@ENDLESS
def test_a_long_run_of_failures_is_an_error_only_if_nothing_loads(tmp_path, monkeypatch, endless):
    monkeypatch.setattr("asrdata.engine.load.run._MOST_DROPPED", 4)

    def first(bad):
        corpus = write_tarred(tmp_path / str(bad), [6, 6], bad=range(bad))
        return next(iter(endless(corpus.pipeline()).then(ad.Decode()).options(window_rows=6, **SKIPPING))).id

    assert first(bad=6) == "s1_0.wav"
    with pytest.raises(ad.DataError, match="all dropped"):
        first(bad=12)


def test_a_lane_outlasts_many_empty_epochs():
    pipeline = in_memory([2] + [0] * 7).then(ad.Shuffle()).repeat().options(lanes=8)
    assert len(list(itertools.islice(pipeline, 2000))) == 2000
    with pytest.raises(ad.DataError, match="nothing to repeat"):
        next(iter(in_memory([0] * 8).repeat().options(lanes=8)))
