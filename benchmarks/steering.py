"""Time resuming with a changed pipeline, and going straight to one batch: python -m benchmarks.steering"""

import argparse
import functools
import itertools
import json
import logging
import os
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile

import asrdata as ad
from benchmarks.corpus import RATE, TEXT, durations
from benchmarks.measuring import cpu_seconds

SHARD_ROWS = 1000
WINDOW_ROWS = 20_000  # the default
REPEATS = 3
CLIPS = 16
BATCH_SIZE = 8


def write_shards(folder, rows):
    """A manifest for each `SHARD_ROWS` rows."""
    folder.mkdir(parents=True)
    paths, rows = [], iter(rows)
    while shard := list(itertools.islice(rows, SHARD_ROWS)):
        paths.append(folder / f"manifest_{len(paths)}.jsonl")
        paths[-1].write_text("".join(json.dumps(row) + "\n" for row in shard))
    return paths


def rows_without_audio(count):
    for number, seconds in enumerate(durations(count)):
        yield {"audio_filepath": f"clip_{number}.flac", "duration": seconds, "text": TEXT}


def rows_with_audio(folder, count):
    """The rows take turns to name a few FLAC files of noise, of 0.5 to 2 s."""
    rng, clips = np.random.default_rng(0), []
    for number, frames in enumerate(rng.integers(RATE // 2, 2 * RATE, CLIPS).tolist()):
        path = str(folder / f"clip_{number}.flac")
        soundfile.write(path, rng.uniform(-0.1, 0.1, frames), RATE, "PCM_16")
        clips.append({"audio_filepath": path, "duration": frames / RATE})
    for number in range(count):
        yield clips[number % CLIPS] | {"text": f"row {number}"}


def stages(changed):
    if changed:
        return ad.FilterDuration(max_seconds=12), ad.Shuffle(), ad.BatchByDuration(100)
    return ad.Shuffle(), ad.BatchByDuration(200)


def one_corpus(manifests, changed):
    return ad.nemo(manifests).then(*stages(changed)).options(window_rows=WINDOW_ROWS, allow_changes=changed)


def named_mix(manifests, changed):
    members = {"a": ad.nemo(manifests[0::3]), "b": ad.nemo(manifests[1::3]), "c": ad.nemo(manifests[2::3])}
    weights = {"a": 2, "b": 3, "c": 5} if changed else {"a": 5, "b": 3, "c": 2}
    return ad.mix(members, weights).then(*stages(changed)).options(window_rows=WINDOW_ROWS, allow_changes=changed)


def run_until(pipeline, rows):
    """Deliver that many rows, saving after each batch of the last window's worth. Return the states and their times."""
    loader, delivered, states, seconds = ad.Loader(pipeline), 0, [], []
    for batch in loader:
        delivered += len(batch)
        if delivered > rows - WINDOW_ROWS:
            seconds.append(cpu_seconds(lambda: states.append(loader.state_dict())))
        if delivered >= rows:
            break
    return states, seconds


def resume(pipeline, state):
    """The first batch, and the time from `load_state_dict` to it."""
    loader = ad.Loader(pipeline)
    start = time.process_time()
    loader.load_state_dict(state)
    batch = next(iter(loader))
    return batch, time.process_time() - start


def print_resumes(name, make, rows):
    stop = rows // 2 + WINDOW_ROWS // 2  # so that a window is half used
    states, saves = run_until(make(changed=False), stop)
    cells = [name, f"{rows:,}"]
    for changed in False, True:
        seconds = statistics.median(resume(make(changed=changed), states[-1])[1] for _ in range(REPEATS))
        cells.append(f"{seconds:.2f} s")
    cells.append(f"{max(len(json.dumps(state)) for state in states):,} bytes")
    cells += [f"{statistics.median(saves) * 1000:.2f} ms", f"{max(saves) * 1000:.1f} ms"]
    print(f"| {' | '.join(cells)} |", flush=True)


def decoding(manifests):
    return ad.nemo(manifests).then(ad.Shuffle(), ad.BatchBySize(BATCH_SIZE), ad.Decode(RATE))


def replay(pipeline, step):
    """The batch, the time of `batch_at`, and how many clips it decoded."""
    with mock.patch.object(ad.Decode, "apply", autospec=True, side_effect=ad.Decode.apply) as decode:
        start = time.process_time()
        batch = pipeline.batch_at(step)
        return batch, time.process_time() - start, decode.call_count


def print_replays(manifests, rows, step):
    decoding(manifests[:1]).batch_at(0)  # the decoder is compiled or loaded on its first use
    for number in step, step // 10, 0:
        batch, seconds, decoded = replay(decoding(manifests), number)
        print(f"| {rows:,} | {number:,} | {seconds:.2f} s | {len(batch)} | {decoded} |", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 2_000_000], help="for resuming")
    parser.add_argument("--replay-rows", type=int, default=1_000_000, help="batch_at gets a tenth of it as its step")
    args = parser.parse_args(arguments)
    if min(args.rows) < 2 * WINDOW_ROWS:
        parser.error(f"--rows must be at least {2 * WINDOW_ROWS:,}, which is two windows")

    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, ASRDATA_CACHE_DIR=f"{scratch}/cache"):
        folder = Path(scratch)
        print("| | Rows | Resuming unchanged | Changed | Largest state | `state_dict()`, median | Slowest |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for rows in args.rows:
            manifests = write_shards(folder / f"metadata_{rows}", rows_without_audio(rows))
            print_resumes("One corpus", functools.partial(one_corpus, manifests), rows)
            print_resumes("A named mix of three", functools.partial(named_mix, manifests), rows)

        print("\n| Rows | Step | `batch_at` | Clips in the batch | Clips decoded |")
        print("|--:|--:|--:|--:|--:|")
        manifests = write_shards(folder / "clips", rows_with_audio(folder, args.replay_rows))
        print_replays(manifests, args.replay_rows, args.replay_rows // 10)


if __name__ == "__main__":
    logging.getLogger("asrdata").setLevel(logging.ERROR)  # each changed resume logs what has changed
    main()
