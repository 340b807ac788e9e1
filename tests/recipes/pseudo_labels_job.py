"""Runs transcribe.py, and kills it in one step: pseudo_labels_job.py STEP ARGUMENTS

Rank 1 dies before it stores that step's hypotheses, once rank 0 has stored its own. Rank 0 goes as far as it can alone.
"""

import itertools
import os
import runpy
import signal
import sys
from unittest import mock

import torch
import torch.distributed as dist

import asrdata as ad
from tests.recipes.launch import RECIPES

last_step = int(sys.argv.pop(1))
write, steps = ad.FieldWriter.write, itertools.count(1)


def dying(writer, batch, **fields):
    is_last = next(steps) == last_step
    if is_last and dist.get_rank() == 1:
        dist.recv(torch.zeros(1), src=0)
        os.kill(os.getpid(), signal.SIGKILL)
    write(writer, batch, **fields)
    if is_last:
        dist.send(torch.zeros(1), dst=1)


with mock.patch.object(ad.FieldWriter, "write", dying):
    try:
        runpy.run_path(str(RECIPES / "pseudo_labels/transcribe.py"), run_name="__main__")
    except RuntimeError:
        if next(steps) <= last_step:
            raise
        os.kill(os.getpid(), signal.SIGKILL)  # it has lost rank 1, and the launcher may report either rank's end
