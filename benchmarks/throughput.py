"""Shards to padded batches, beside the peers: python -m benchmarks.throughput SPEECH_FOLDER"""

import os

os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", HF_HUB_OFFLINE="1")

import argparse
import functools
import gc
import importlib.metadata
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from torch.utils.data import DataLoader, IterableDataset

from benchmarks.corpus import RATE, build, read_speech
from benchmarks.loaders import FRAMES_PER_SECOND, PEERS, convert, extractors, with_asrdata

try:
    import nvidia.dali
except ModuleNotFoundError:
    dali = None
else:
    from benchmarks import dali

PACKAGES = "torch", "torchaudio", "lhotse", "webdataset", "datasets", "soundfile", "soxr"


class Job(NamedTuple):
    codec: str
    output: str
    rate: int = RATE
    """Of the audio that is encoded."""
    share: float = 1
    """Of the clips. Slow jobs get fewer."""
    per_recording: int = 1
    workers: int = 0


JOBS = {
    "WAV to waveforms": Job("wav", "waveform"),
    "WAV to filterbank": Job("wav", "fbank"),
    "WAV to MFCC": Job("wav", "mfcc"),
    "WAV at 44.1 kHz to waveforms": Job("wav", "waveform", 44_100, share=0.5),
    "FLAC to waveforms": Job("flac", "waveform"),
    "FLAC to filterbank": Job("flac", "fbank"),
    "FLAC with speed, noise, filterbank and SpecAugment": Job("flac", "augmented", share=0.25),
    "MP3 at 48 kHz to waveforms": Job("mp3", "waveform", 48_000, share=0.15),
    "MP3 at 24 kHz to waveforms": Job("mp3", "waveform", 24_000, share=0.15),
    "Opus made from 16 kHz to waveforms": Job("opus", "waveform", share=0.15),
    "Opus at 48 kHz to waveforms": Job("opus", "waveform", 48_000, share=0.15),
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
    tolerance = 0.12 if job.output == "augmented" else 0.01  # the speeds are drawn at random
    if clips != len(corpus.rows) or abs(frames / FRAMES_PER_SECOND[job.output] / corpus.seconds - 1) > tolerance:
        raise SystemExit(f"{name} delivered {clips} clips and {frames} frames: not the whole corpus")
    return corpus.seconds / elapsed


def contenders(corpus, job):
    """`(library, loader)` for every way in which each library can do the job."""
    yield "asrdata", functools.partial(with_asrdata, corpus, job.output, job.workers)
    for name, peer in PEERS.items():
        for extract in extractors(corpus, job.output).values():
            loader = functools.partial(peer, corpus, extract)
            in_workers = DataLoader(_InWorkers(loader), None, num_workers=job.workers).__iter__
            yield name, in_workers if job.workers else loader
    if dali and dali.can_read(corpus):
        for clips in dali.CLIPS_PER_RUN:
            yield "DALI", dali.Dali(corpus, job.output, clips, threads=job.workers or 1)


def compare(corpus, job, rounds):
    """Each library's best round. The rounds interleave, so that a busy spell hits them all."""
    loaders, best = list(contenders(corpus, job)), {}
    for _ in range(rounds):
        for name, loader in loaders:
            best[name] = max(best.get(name, 0), speed(name, loader, corpus, job))
    return best


def versions():
    found = ", ".join(f"{package} {importlib.metadata.version(package)}" for package in PACKAGES)
    if dali:
        return f"{found}, DALI {nvidia.dali.__version__}"
    return f"{found}\nDALI is left out, as it is not installed: pip install nvidia-dali-cuda130"


def table_row(work, speeds, libraries):
    """A library that cannot do the job has an empty cell."""
    figures = " | ".join(f"{speeds[name]:,.0f}" if name in speeds else "" for name in libraries)
    fastest = max(speeds.keys() - {"asrdata"}, key=speeds.get)
    return f"| {work} | {figures} | {fastest} | {speeds['asrdata'] / speeds[fastest]:.2f}x |"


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
        def corpus(codec, rate, clips, per_recording):
            place = Path(folder, f"{codec}-{rate}-{clips}-{per_recording}")
            per_shard = min(clips // 2, 500)  # each of two workers needs a shard
            convert(built := build(place, speech, codec, clips, per_shard, per_recording, rate))
            return built

        libraries = ["asrdata", *PEERS, *(["DALI"] if dali else [])]
        print(f"{versions()}\n\n| Work | {' | '.join(libraries)} | Fastest peer | Against it |")
        print("|---" + "|--:" * len(libraries) + "|---|--:|")
        for name, job in JOBS.items():
            if options.only in name:
                data = corpus(job.codec, job.rate, round(options.clips * job.share), job.per_recording)
                results[name] = compare(data, job, options.rounds)
                print(table_row(name, results[name], libraries), flush=True)
    if options.plot:
        from benchmarks.plot import plot

        plot(results, options.plot)


if __name__ == "__main__":
    main()
