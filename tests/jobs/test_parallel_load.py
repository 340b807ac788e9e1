import os
import time

import pytest

import asrdata as ad
from asrdata.engine.passes import Pass
from asrdata.jobs.parallel_load import parallel_load
from asrdata.jobs.workers import Workers
from tests.corpus import write_tarred
from tests.jobs.test_workers import wait_for


def load(pipeline, workers, folder, convert=lambda samples: [s.id for s in samples]):
    folder.mkdir()
    loads = parallel_load(Pass.over(pipeline, "").shards(), convert, 2, Workers(workers), folder, "loading")
    found = [(list(batches), report) for batches, report in loads]
    assert not os.listdir(folder)
    return found


@pytest.mark.parametrize("sizes", [[11], [7, 0, 1], [3] * 13])
def test_batches_and_accounts_do_not_depend_on_the_workers(tmp_path, sizes):
    stages = ad.Filter(lambda s: s.id != "s0_6.wav"), ad.Decode()
    pipeline = write_tarred(tmp_path, sizes, bad={2, 3}).pipeline(*stages, on_error="skip")
    found = load(pipeline, 3, tmp_path / "three")
    assert found == load(pipeline, 0, tmp_path / "none")
    assert [name for batches, _ in found for batch in batches for name in batch] == [s.id for s in pipeline]
    assert sum((report for _, report in found), ad.Report()) == pipeline.report()


def test_one_shard_keeps_every_worker_busy(tmp_path):
    def meet(samples):
        (tmp_path / f"{os.getpid()}.pid").touch()
        wait_for(lambda: len(list(tmp_path.glob("*.pid"))) == 3, 20)
        return os.getpid()

    ((pids, _),) = load(write_tarred(tmp_path, [6]).pipeline(), 3, tmp_path / "spare", meet)
    assert len(set(pids)) == 3


def test_workers_that_plan_differently_are_caught(tmp_path):
    pipeline = write_tarred(tmp_path, [6]).pipeline(ad.Map(lambda s: s.replace(id=str(time.monotonic_ns()))))
    with pytest.raises(ad.ConfigError, match="disagree on the plan"):
        load(pipeline, 2, tmp_path / "spare")
