"""Runs the speech language model's recipe and notes each step: speech_lm_job.py NOTES LAST_STEP ARGUMENTS"""

import json
import os
import runpy
import signal
import sys
from pathlib import Path

import torch

from tests.recipes.launch import RECIPES

notes, last_step, *arguments = sys.argv[1:]
recipe = runpy.run_path(str(RECIPES / "speech_lm/train.py"))
forward, steps = recipe["SpeechLM"].forward, []


def noting(model, batch):
    if str(len(steps)) == last_step:
        torch.distributed.barrier()
        os.kill(os.getpid(), signal.SIGKILL)
    loss = forward(model, batch)
    steps.append(
        step := {
            "ids": batch.ids,
            "tokens": batch.tokens.tolist(),
            "audio": None if batch.audio is None else batch.audio.abs().sum().item(),
            "is_filler": batch.is_filler,
            "loss": loss.item(),
            "projector": sum(weights.double().abs().sum().item() for weights in model.projector.parameters()),
        }
    )

    def write(scale):
        with open(Path(notes, os.environ["RANK"]), "a") as file:
            print(json.dumps(step | {"scale": scale.item()}), file=file)

    loss.register_hook(write)
    return loss


recipe["SpeechLM"].forward = noting
recipe["main"](arguments)
