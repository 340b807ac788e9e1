"""Shards to padded batches, beside the peers: python -m benchmarks.throughput SPEECH_FOLDER"""

import os

os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", HF_HUB_OFFLINE="1")

import argparse
import functools
import gc
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from torch.utils.data import DataLoader, IterableDataset

from benchmarks.corpus import build, read_speech
from benchmarks.limits import limit_seconds
from benchmarks.loaders import EXTRACTORS, PEERS, convert, with_asrdata

FRAMES_PER_SECOND = {"waveform": 16_000, "fbank": 100, "mfcc": 50}


class Job(NamedTuple):
    codec: str
    output: str
    share: float = 1
    """Of the clips. Slow codecs get fewer."""
    per_recording: int = 1
    workers: int = 0


JOBS = {
    "WAV to waveforms": Job("wav", "waveform"),
    "WAV to filterbank": Job("wav", "fbank"),
    "FLAC to waveforms": Job("flac", "waveform"),
    "FLAC to filterbank": Job("flac", "fbank"),
    "WAV to MFCC": Job("wav", "mfcc"),
    "MP3 at 48 kHz to waveforms": Job("mp3", "waveform", share=0.15),
    "Opus at 48 kHz to waveforms": Job("opus", "waveform", share=0.15),
    "FLAC segments to waveforms": Job("flac", "waveform", share=0.5, per_recording=50),
    "WAV to waveforms, 2 workers": Job("wav", "waveform", workers=2),
    "FLAC to filterbank, 2 workers": Job("flac", "fbank", workers=2),
}


class _InWorkers(IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return iter(self.loader())


def speed(name, loader, corpus, job):
    """Seconds of audio per second, for one whole epoch: of CPU time, or with workers of wall time."""
    gc.collect()
    clock = time.perf_counter if job.workers else time.process_time
    start, clips, frames = clock(), 0, 0
    for padded, lengths in loader():
        clips, frames = clips + len(lengths), frames + int(lengths.sum())
        if job.workers:
            padded.sum()  # shared memory costs nothing until it is read
    elapsed = clock() - start
    if clips != len(corpus.rows) or abs(frames / FRAMES_PER_SECOND[job.output] / corpus.seconds - 1) > 0.01:
        raise SystemExit(f"{name} delivered {clips} clips and {frames} frames: not the whole corpus")
    return corpus.seconds / elapsed


def compare(corpus, job, rounds):
    """Each library's best round. The rounds interleave, so that a busy spell hits them all."""
    loaders = [("asrdata", functools.partial(with_asrdata, corpus, job.output, job.workers))]
    for name, peer in PEERS.items():
        for loader in (functools.partial(peer, corpus, extract) for extract in EXTRACTORS[job.output].values()):
            in_workers = DataLoader(_InWorkers(loader), None, num_workers=job.workers).__iter__
            loaders.append((name, in_workers if job.workers else loader))
    best = dict.fromkeys(["asrdata", *PEERS, "limit"], 0.0)
    for _ in range(rounds):
        for name, loader in loaders:
            best[name] = max(best[name], speed(name, loader, corpus, job))
        if not job.workers:
            best["limit"] = max(best["limit"], corpus.seconds / limit_seconds(corpus, job.output))
    return best


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="a folder of WAV or FLAC speech to cut the clips from")
    parser.add_argument("--clips", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="run the jobs whose names hold this")
    parser.add_argument("--plot", type=Path, help="a picture to write")
    options = parser.parse_args(arguments)
    speech, results = read_speech(options.speech), {}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ASRDATA_CACHE_DIR"] = folder

        @functools.cache
        def corpus(codec, clips, per_recording):
            convert(built := build(Path(folder, f"{codec}{per_recording}"), speech, codec, clips, 500, per_recording))
            return built

        print(f"| Work | asrdata | {' | '.join(PEERS)} | Against the fastest | Limit |\n|---" + "|--:" * 7 + "|")
        for name, job in JOBS.items():
            if options.only in name:
                data = corpus(job.codec, round(options.clips * job.share), job.per_recording)
                ours, *peers, limit = (results.setdefault(name, compare(data, job, options.rounds))).values()
                figures = " | ".join(f"{figure:,.0f}" for figure in (ours, *peers))
                print(
                    f"| {name} | {figures} | {ours / max(peers):.2f}x | {f'{limit:,.0f}' if limit else ''} |",
                    flush=True,
                )
    if options.plot:
        from benchmarks.plot import plot

        plot(results, options.plot)


if __name__ == "__main__":
    main()
