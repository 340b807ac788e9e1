"""Shards to padded batches on one thread, beside the peers: python -m benchmarks.throughput SPEECH_FOLDER"""

import os

os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import argparse
import functools
import gc
import tempfile
import time
from pathlib import Path

from benchmarks.corpus import build, read_speech
from benchmarks.loaders import EXTRACTORS, with_asrdata, with_lhotse, with_webdataset

JOBS = [("wav", "waveform"), ("wav", "fbank"), ("flac", "waveform"), ("flac", "fbank"), ("wav", "mfcc")]
PEERS = {"Lhotse": with_lhotse, "WebDataset": with_webdataset}
FRAMES_PER_SECOND = {"waveform": 16_000, "fbank": 100, "mfcc": 50}


def speed(loader, corpus, output):
    """Seconds of audio per second of CPU time, for one whole epoch."""
    gc.collect()
    start, clips, frames = time.process_time(), 0, 0
    for _, lengths in loader():
        clips, frames = clips + len(lengths), frames + int(lengths.sum())
    elapsed = time.process_time() - start
    if clips != corpus.clips or abs(frames / FRAMES_PER_SECOND[output] / corpus.seconds - 1) > 0.01:
        raise SystemExit(f"{loader.func.__name__} delivered {clips} clips and {frames} frames: not the whole corpus")
    return corpus.seconds / elapsed


def compare(corpus, output, rounds):
    """Each library's best round. The rounds interleave, so that a busy spell hits them all."""
    loaders = [("asrdata", functools.partial(with_asrdata, corpus, output))]
    for name, peer in PEERS.items():
        loaders += [(name, functools.partial(peer, corpus, extract)) for extract in EXTRACTORS[output].values()]
    best = dict.fromkeys(["asrdata", *PEERS], 0.0)
    for _ in range(rounds):
        for name, loader in loaders:
            best[name] = max(best[name], speed(loader, corpus, output))
    return best


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="a folder of WAV or FLAC speech to cut the clips from")
    parser.add_argument("--clips", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)
    speech = read_speech(options.speech)
    with tempfile.TemporaryDirectory() as folder:
        corpora = {codec: build(Path(folder, codec), speech, codec, options.clips) for codec in ("wav", "flac")}
        print("| Work | asrdata | Lhotse | WebDataset | Against the faster peer |\n|---|--:|--:|--:|--:|")
        for codec, output in JOBS:
            ours, *peers = compare(corpora[codec], output, options.rounds).values()
            figures = " | ".join(f"{figure:,.0f}" for figure in (ours, *peers))
            print(f"| {codec.upper()} to {output} | {figures} | {ours / max(peers):.1f}x |", flush=True)


if __name__ == "__main__":
    main()
