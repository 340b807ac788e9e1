"""Runs the speech language model's recipe under torchrun on two ranks, several times, and notes each step.

Loading takes longer than the steps, so it is done once, and every rank of every run is forked from that state.
"""

import json
import os
import signal
import sys
from pathlib import Path

import torch

from recipes.speech_lm import train
from tests.recipes.launch import on_two_ranks


def run_rank(arguments, notes, last_step):
    forward, steps = train.SpeechLM.forward, []

    def write(scale):
        with open(Path(notes, os.environ["RANK"]), "a") as file:
            print(json.dumps(steps[-1] | {"scale": scale.item()}), file=file)

    def noting(model, batch):
        if len(steps) == last_step:
            torch.distributed.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
        loss = forward(model, batch)
        loss.register_hook(write)
        steps.append(
            {
                "ids": batch.ids,
                "tokens": batch.tokens.tolist(),
                "audio": None if batch.audio is None else batch.audio.abs().sum().item(),
                "is_filler": batch.is_filler,
                "loss": loss.item(),
                "projector": sum(weights.double().abs().sum().item() for weights in model.projector.parameters()),
            }
        )
        return loss

    train.SpeechLM.forward = noting
    train.main(arguments)


def main(arguments, runs):
    """A run is a folder for its checkpoint, one for its notes, and the step after which it is killed, or None."""
    loaded = train.load(train.command_line([*arguments, "unused"]))
    train.load = lambda args: loaded
    for checkpoints, notes, last_step in runs:
        os.makedirs(notes)
        on_two_ranks(run_rank, [*arguments, checkpoints], notes, last_step, is_killed=last_step)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
