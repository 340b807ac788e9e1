"""Time from loading a state to the first batch, early and late in an epoch: python -m benchmarks.resume"""

import argparse
import json
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np

import asrdata as ad


def build(folder, shards, per_shard=1000):
    """Members are empty, since resuming decodes nothing."""
    durations = np.exp(np.random.default_rng(0).normal(np.log(6), 0.6, (shards, per_shard))).clip(1, 20)
    for shard, seconds in enumerate(durations.round(2).tolist()):
        rows = [{"audio_filepath": f"{shard}_{n}.wav", "duration": s, "text": "a b c"} for n, s in enumerate(seconds)]
        (folder / f"manifest_{shard}.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
        with tarfile.open(folder / f"audio_{shard}.tar", "w") as tar:
            for row in rows:
                tar.addfile(tarfile.TarInfo(row["audio_filepath"]))
    return ad.nemo_tarred(folder / "manifest_*.json", folder / "audio_*.tar").then(
        ad.Shuffle(), ad.BatchByDuration(200)
    )


def time_to_first_batch(pipeline, state):
    start, loader = time.perf_counter(), ad.Loader(pipeline.options())
    loader.load_state_dict(state)
    next(iter(loader))
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=400, help="of 1,000 rows each")
    shards = parser.parse_args().shards
    with tempfile.TemporaryDirectory() as folder:
        pipeline = build(Path(folder), shards)
        start, loader = time.perf_counter(), ad.Loader(pipeline)
        positions = [batch.position for batch in loader]
        print(f"planning the whole epoch of {shards * 1000:,} rows: {time.perf_counter() - start:.2f} s")
        for share in 0.12, 0.52, 0.92:  # inside a window, where all but one in some hundred saves fall
            state = loader.state_dict(after=positions[int(share * len(positions))])
            seconds = min(time_to_first_batch(pipeline, state) for _ in range(5))
            print(f"resuming at {share:.0%}: {seconds:.2f} s, from a state of {len(json.dumps(state))} bytes")


if __name__ == "__main__":
    main()
