"""Runs recipe scripts under torchrun on two ranks, and notes the labels that each rank trains on.

The ranks are forked, so that the trainers are imported once for all the runs.
"""

import contextlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
from pathlib import Path

RECIPES = Path(__file__).parents[2] / "recipes"


def launch(*runs):
    """A run is a script with its arguments, a folder for its notes, and the step at which it is killed, or None."""
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    quiet = {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    done = subprocess.run(
        [sys.executable, "-m", __name__, json.dumps(runs, default=str)],
        cwd=RECIPES.parent,
        env=os.environ | quiet | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def trained(notes):
    """For each rank, the texts of each step."""
    return [list(map(json.loads, (notes / str(rank)).read_text().splitlines())) for rank in range(2)]


def run_rank(command, notes, last_step):
    import torch

    ctc_loss, steps = torch.nn.functional.ctc_loss, []

    def noting(scores, labels, frames, lengths, *args):
        if scores.requires_grad:
            if len(steps) == last_step:
                torch.distributed.barrier()
                os.kill(os.getpid(), signal.SIGKILL)
            steps.append([bytes(row[:length].tolist()).decode() for row, length in zip(labels, lengths, strict=True)])
            with open(Path(notes, os.environ["RANK"]), "a") as file:
                print(json.dumps(steps[-1]), file=file)
        return ctc_loss(scores, labels, frames, lengths, *args)

    torch.nn.functional.ctc_loss = noting
    sys.argv = [str(RECIPES / command[0]), *map(str, command[1:])]
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.stdout.flush()


def on_two_ranks(function, *arguments, is_killed):
    import pytest
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher import LaunchConfig, elastic_launch

    from tests.servers import free_ports

    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=2,
        run_id="test",
        rdzv_backend="static",
        rdzv_endpoint=f"127.0.0.1:{free_ports(1)[0]}",
        rdzv_configs={"rank": 0},
        local_addr="127.0.0.1",
        max_restarts=0,
        start_method="fork",
    )
    with pytest.raises(ChildFailedError, match="SIGKILL") if is_killed else contextlib.nullcontext():
        elastic_launch(config, function)(*arguments)


def main(runs):
    import lightning  # noqa: F401
    from transformers import Trainer  # noqa: F401

    for command, notes, last_step in runs:
        os.makedirs(notes)
        on_two_ranks(run_rank, command, notes, last_step, is_killed=last_step)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
