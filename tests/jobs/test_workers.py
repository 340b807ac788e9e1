import gc
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import torch

import asrdata as ad
from asrdata.jobs.workers import Workers
from asrdata.pickling import dumps_together


def die_once(mark):
    """Kills the first process that calls it."""
    try:
        Path(mark).touch(exist_ok=False)
    except FileExistsError:
        return
    os.kill(os.getpid(), signal.SIGKILL)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def no_child_left():
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("count", [0, 1, 3, None])
def test_results_come_in_order(count, no_child_left):
    results = list(Workers(count).map(lambda n: time.sleep(0.02 * (n % 3 == 0)) or (n, os.getpid()), range(20), "jobs"))
    pids = {pid for _, pid in results}
    assert [n for n, _ in results] == list(range(20))
    assert (len(pids), os.getpid() in pids) == (min(Workers(count).at_once(), 20), count == 0)
    assert list(Workers(count).map(abs, [], "jobs")) == []


def test_a_worker_has_one_thread():
    torch.set_num_threads(2)
    try:
        assert list(Workers(1).map(lambda _: torch.get_num_threads(), [0], "jobs")) == [1]
    finally:
        torch.set_num_threads(1)


def test_a_worker_leaves_its_parents_garbage_alone():
    class Cycle:
        def __del__(self):
            freed.append(os.getpid())

    freed, cycle = [], Cycle()
    cycle.itself = cycle
    gc.collect(1)  # into the oldest generation, where it lies until the fork
    del cycle
    assert list(Workers(1).map(lambda _: (gc.collect(), os.getpid() in freed)[1], [0], "jobs")) == [False]
    assert gc.isenabled()


def test_few_jobs_run_ahead_of_a_slow_one(tmp_path, no_child_left):
    def job(number):
        (tmp_path / str(number)).touch()
        if not number:
            wait_for((tmp_path / "7").exists)
            time.sleep(0.2)

    with closing(Workers(2).map(job, range(1000), "jobs")) as results:
        next(results)
    assert len(os.listdir(tmp_path)) == 8


def test_errors_come_back_as_themselves(no_child_left):
    class TwoPartError(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} {b}")

    def fail(error):
        raise error

    with pytest.raises(ad.DataError, match=r"^cut$") as caught:
        list(Workers(2).map(lambda e: fail(e) if e else time.sleep(99), [ad.DataError("cut", reason="r"), 0], "jobs"))
    assert (caught.value.reason, "in fail" in str(caught.value.__cause__)) == ("r", True)
    with pytest.raises(RuntimeError, match="TwoPartError: not picklable"):
        list(Workers(1).map(fail, [TwoPartError("not", "picklable")], "jobs"))


def test_a_killed_job_is_run_again_but_not_for_ever(tmp_path, no_child_left):
    assert list(Workers(2).map(lambda n: die_once(tmp_path / str(n)) or n, range(4), "jobs")) == [0, 1, 2, 3]
    with pytest.raises(ad.DataError, match=r"jobs: the process of job 2 of 3 died 3 times \(Killed"):
        list(Workers(2).map(lambda n: n == 1 and os.kill(os.getpid(), signal.SIGKILL), range(3), "jobs"))


@pytest.mark.parametrize("ending", ["ctrl-c", "kill"])
def test_workers_end_with_a_script_that_has_no_guard(tmp_path, ending):
    (script := tmp_path / "script.py").write_text(
        "import os, signal, time\n"
        "from asrdata.jobs.workers import Workers\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "list(Workers(2).map(lambda n: os.write(1, b'%d\\n' % os.getpid()) and time.sleep(99), range(4), 'jobs'))\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    env = os.environ | {"PYTHONPATH": str(Path(ad.__file__).parents[1])}
    with subprocess.Popen([sys.executable, script], **pipes, env=env, start_new_session=True) as parent:
        workers = [int(parent.stdout.readline()) for _ in range(2)]
        os.killpg(parent.pid, signal.SIGINT) if ending == "ctrl-c" else parent.kill()
        wait_for(lambda: all(map(is_gone, workers)), 10)
        assert parent.stderr.read().count(b"KeyboardInterrupt") == (ending == "ctrl-c")


def test_what_shards_share_is_pickled_once():
    def pickled(count):
        samples = [ad.Sample(str(number)) for number in range(count * 1000)]
        return dumps_together(ad.Pipeline(samples).then(ad.Filter(lambda s: s.id.endswith("000"))).to_shards())

    assert len(pickled(8)) < 5 * len(pickled(2))
    assert [[s.id for s in shard] for shard in pickle.loads(pickled(3))] == [[], ["1000"], ["2000"]]


@pytest.mark.parametrize("arguments", [(-1,), (1.5,), (0, "auto"), (1, "")])
def test_mistakes(arguments):
    with pytest.raises(ad.ConfigError):
        Workers(*arguments)
