"""Training loops for `test_torchrun.py`, with an all-reduce at each step: torchrun ... ddp_job.py JOB FOLDER"""

import itertools
import json
import os
import random
import signal
import sys
from pathlib import Path

import torch.distributed as dist
from torch.utils.data import DataLoader

import asrdata as ad


def corpus(folder, name, prefix=""):
    return ad.nemo_tarred(
        folder / name / "tarred_audio_manifest.json", f"{prefix}{folder}/{name}/audio_{{0..{LAST[name]}}}.tar"
    )


LAST = {"uneven": 3, "single": 0, "corrupt": 1}
STAGES = ad.Shuffle(), ad.BatchByDuration(0.5), ad.Decode()


def resumable(folder):
    """A finite pipeline on one lane, and a mix of streams on six."""
    mixed = ad.mix([corpus(folder, name, "pipe:cat ") for name in LAST], [3, 1, 1])
    return {
        "finite": corpus(folder, "uneven").then(*STAGES).options(window_rows=20, seed="random"),
        "mixed": mixed.then(*STAGES).options(window_rows=12, on_error="skip", lanes=6),
    }


def train(batches):
    seen = []
    for batch in batches:
        dist.all_reduce(batch.audio.sum() * (not batch.is_filler))
        seen.append([] if batch.is_filler else batch.ids)
    return seen


def error_of(batches):
    """No all-reduce: a rank that raises would leave the others waiting, until torchrun ended them."""
    try:
        list(batches)
    except ad.ConfigError as error:
        return str(error)


def epochs(folder):
    rank, results = dist.get_rank(), {}
    for name in LAST:
        pipeline = corpus(folder, name).then(*STAGES).options(on_error="skip", window_rows=20, seed="random")
        results[name] = train(DataLoader(pipeline, None, num_workers=2))
        results[f"{name} report"] = pipeline.report().as_dict()
    uneven = corpus(folder, "uneven")
    results["stream"] = train(ad.Loader(corpus(folder, "uneven", "pipe:cat ").then(*STAGES), 1))
    results["tensor parallel"] = train(ad.Loader(uneven.then(*STAGES).options(rank=rank // 2, world_size=2)))
    random.seed(rank)
    results["random"] = error_of(
        DataLoader(uneven.then(ad.Filter(lambda s: random.random() < 0.5)), None, num_workers=1)
    )
    results["by rank"] = error_of(ad.Loader(uneven.then(ad.Filter(lambda s: s.id != f"s0_{rank}.wav")), 1))
    results["seeds"] = error_of(ad.Loader(uneven.then(ad.Shuffle()).options(seed=rank)))
    results["stages"] = error_of(ad.Loader(uneven.then(ad.FilterDuration(rank / 100))))
    restored, loader = ad.Loader(uneven.options(rank=0, world_size=1)), ad.Loader(uneven)
    next(iter(restored))
    if rank == 0:
        loader.load_state_dict(restored.state_dict())
    results["only rank 0 resumed"] = error_of(loader)
    return results


def killed(folder):
    loaders = {name: ad.Loader(pipeline, 2) for name, pipeline in resumable(folder).items()}
    running = {name: iter(loader) for name, loader in loaders.items()}
    save(folder, "killed", {name: train(itertools.islice(batches, 5)) for name, batches in running.items()})
    if dist.get_rank() == 0:  # alone, so saving must not wait for the others
        (folder / "checkpoint.json").write_text(json.dumps({name: each.state_dict() for name, each in loaders.items()}))
    for batches in running.values():
        train(itertools.islice(batches, 1))  # work that the kill loses
    if os.getpgrp() == os.getpid():  # torchrun gives each rank, with its workers, a process group
        os.killpg(0, signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGKILL)


def restarted(folder):
    states, results = json.loads((folder / "checkpoint.json").read_text()), {}
    for name, pipeline in resumable(folder).items():
        loader = ad.Loader(pipeline, 1)
        loader.load_state_dict(states[name])
        results[name] = train(itertools.islice(loader, 10 if name == "mixed" else None))
    return results


def save(folder, job, results):
    (folder / f"{job}_{dist.get_rank()}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    job, folder = sys.argv[1], Path(sys.argv[2])
    save(folder, job, globals()[job](folder))
    dist.barrier()
    dist.destroy_process_group()
