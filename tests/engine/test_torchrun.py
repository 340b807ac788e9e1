"""Real jobs: torchrun and gloo on loopback."""

import itertools
import json
import os
import socket
import subprocess
import sys

import pytest

import asrdata as ad
from tests.corpus import ids, write_tarred
from tests.engine import ddp_job
from tests.engine.simulate import in_step_order
from tests.servers import free_ports

pytestmark = pytest.mark.xdist_group("torchrun")


def torchrun(job, folder, world_size, fails=False):
    address = ["--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1", "--master-port", str(*free_ports(1))]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(world_size), *address]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    done = subprocess.run(
        [*command, ddp_job.__file__, job, folder],
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert ("SIGKILL" in done.stderr) if fails else (done.returncode == 0), done.stderr
    ranks = [json.loads((folder / f"{job}_{rank}.json").read_text()) for rank in range(world_size)]
    return {name: [rank[name] for rank in ranks] for name in ranks[0]}


def delivered(ranks):
    assert len(set(map(len, ranks))) == 1
    return [name for batch in in_step_order(ranks) for name in batch]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("job")


@pytest.fixture(scope="module")
def names(folder):
    return {
        "uneven": write_tarred(folder / "uneven", [41, 2, 19, 33]).names,
        "single": write_tarred(folder / "single", [13]).names,
        "corrupt": write_tarred(folder / "corrupt", [9, 9], bad=range(7)).names[7:],
    }


@pytest.fixture(scope="module")
def epochs(folder, names):
    return torchrun("epochs", folder, 4)


@pytest.mark.parametrize("name", ["uneven", "single", "corrupt"])
def test_once_in_step_and_accounted_for_with_a_random_seed(epochs, names, name):
    assert sorted(delivered(epochs[name])) == sorted(names[name])
    skipped = sum(sum(report["skipped"].values()) for report in epochs[f"{name} report"])
    assert skipped == (7 if name == "corrupt" else 0)


def test_a_finite_stream_stays_in_step(epochs, names):
    assert sorted(delivered(epochs["stream"])) == sorted(names["uneven"])


def test_tensor_parallel_ranks_share_their_batches(epochs, names):
    ranks = epochs["tensor parallel"]
    assert ranks[0] == ranks[1] != ranks[2] == ranks[3]
    assert sorted(delivered(ranks[::2])) == sorted(names["uneven"])


@pytest.mark.parametrize(
    ("case", "message"),
    [("random", "random"), ("by rank", "Ranks disagree"), ("seeds", "its seed is"), ("stages", "FilterDuration")],
)
def test_ranks_that_disagree_are_reported(epochs, case, message):
    errors = list(filter(None, epochs[case]))
    assert len(errors) >= 3  # the first to post its plan has nothing to differ from
    assert all(message in error for error in errors)


def test_a_state_that_only_one_rank_loaded_is_reported(epochs):
    assert any("count of consumed batches" in (error or "") for error in epochs["only rank 0 resumed"])


def test_a_killed_job_restarts_at_another_world_size(folder, names):
    before, after = torchrun("killed", folder, 2, fails=True), torchrun("restarted", folder, 3)
    states, pipelines = json.loads((folder / "checkpoint.json").read_text()), ddp_job.resumable(folder)
    finite = pipelines["finite"].options(seed=states["finite"]["seed"])
    assert delivered(before["finite"]) + delivered(after["finite"]) == ids(finite)
    assert delivered(before["mixed"]) + delivered(after["mixed"]) == ids(
        itertools.islice(ad.Loader(pipelines["mixed"]), 40)
    )
    assert len(states["mixed"]["windows"]) == states["mixed"]["lanes"] > 2  # rank 0 itself read only some
