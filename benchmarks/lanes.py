"""Jobs of many workers, simulated by running three: python -m benchmarks.lanes SPEECH_FOLDER"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import torch

import asrdata as ad
from asrdata.engine.passes import seconds_by_stage
from asrdata.engine.plan.lanes import PLANNERS
from benchmarks.corpus import build, read_speech
from benchmarks.measuring import bytes_read

SHARDS_PER_WORKER = 4
LOADING = "fetching", "Decode", "Fbank", "collating"


def linked(one, folder, shards):
    """A large corpus whose shards are all the same files."""
    folder.mkdir()
    for number in range(shards):
        os.link(one.tars[0], folder / f"audio_{number}.tar")
        os.link(one.manifests[0], folder / f"manifest_{number}.json")
    return f"manifest_{{0..{shards - 1}}}.json", f"audio_{{0..{shards - 1}}}.tar"


def simulate(pipeline, workers, lanes):
    """The share of time that goes to anything but loading, and the bytes read for each clip."""
    loading, total, read, clips = 0, 0, 0, 0
    for rank in 0, workers // 2, workers - 1:
        own = pipeline.options(rank=rank, world_size=workers, lanes=lanes, even=False)
        before, start = bytes_read(), time.perf_counter()
        clips += sum(map(len, own))
        total, read = total + time.perf_counter() - start, read + bytes_read() - before
        loading += sum(seconds_by_stage(own)[stage] for stage in LOADING)
    return 1 - loading / total, read / clips


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="a folder of WAV or FLAC speech")
    parser.add_argument("--clips", type=int, default=1000, help="in each shard")
    parser.add_argument("--workers", type=int, nargs="+", default=[8, 64, 1024])
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)
    stages = ad.Shuffle(), ad.BatchByDuration(200), ad.Decode(16_000), ad.Fbank(80)
    print("| Workers | Lanes | Planning | Bytes read |\n|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ASRDATA_CACHE_DIR"] = folder
        one = build(Path(folder, "one"), read_speech(options.speech), "flac", options.clips, options.clips)
        clip_bytes = sum(map(os.path.getsize, one.tars + one.manifests)) / options.clips
        corpora = {n: linked(one, Path(folder, str(n)), n * SHARDS_PER_WORKER) for n in options.workers}
        for workers, patterns in corpora.items():
            pipeline = ad.nemo_tarred(*(f"{folder}/{workers}/{pattern}" for pattern in patterns)).then(*stages)
            for lanes in dict.fromkeys([max(workers // PLANNERS, 1), *[1] * (workers <= 64)]):
                simulate(pipeline, workers, lanes)  # which builds the indexes
                planning, read = simulate(pipeline, workers, lanes)
                print(f"| {workers:,} | {lanes} | {planning:.1%} | {read / clip_bytes:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
