"""The benchmark's job in NVIDIA DALI, on the CPU. DALI is optional: pip install nvidia-dali-cuda130

The graph runs only when it is asked for a batch, so all of an epoch's work falls inside that epoch. Only the reader
looks ahead, and it merely notes places in a mapped file. The clips are padded by torch, which is faster than `fn.pad`.
"""

import math
import tarfile

import numpy as np
import torch
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali import math as dali_math

from benchmarks.corpus import RATE
from benchmarks.loaders import (
    BUFFER,
    FRAMES_PER_SECOND,
    SNR_DB,
    SPEEDS,
    noise_in_memory,
    padded,
    within_budget,
)

CLIPS_PER_RUN = 10, 20, 50
"""DALI takes a fixed number of clips at a time, and which is fastest depends on the job."""


def can_read(corpus):
    """DALI has no decoder for MP3."""
    return corpus.extension != "mp3"


class Dali:
    """A loader. Making it builds the graph and the indexes, and each call is one epoch."""

    def __init__(self, corpus, output, clips_per_run, threads=1):
        self.frames_per_second = FRAMES_PER_SECOND[output]
        self.rows = list(corpus.rows_by_member.values())
        self.is_segmented = "offset" in corpus.rows[0]
        self.members_per_run = 1 if self.is_segmented else math.gcd(clips_per_run, len(self.rows))
        self.pipeline = _graph(
            corpus,
            output,
            shuffle=not self.is_segmented,
            batch_size=self.members_per_run,
            num_threads=threads,
            device_id=None,
            prefetch_queue_depth=1,
            exec_async=False,
            exec_pipelined=False,
            exec_dynamic=False,
        )
        self.pipeline.build()

    def __call__(self):
        """Sort the clips of each run, and cut them by the budget. The next run overwrites them."""
        for first in range(0, len(self.rows), self.members_per_run):
            (results,) = self.pipeline.run()
            clips = [torch.from_dlpack(result) for result in results]
            if self.is_segmented:
                clips = [_segment(clips[0], row) for row in self.rows[first]]
            for batch in within_budget([(len(clip) / self.frames_per_second, clip) for clip in clips]):
                yield padded(batch)


def _segment(recording, row):
    return recording.narrow(0, round(row["offset"] * RATE), round(row["duration"] * RATE))


@pipeline_def
def _graph(corpus, output, shuffle):
    content = fn.readers.webdataset(
        paths=corpus.tars,
        index_paths=[_write_index(tar, corpus.extension) for tar in corpus.tars],
        ext=corpus.extension,
        random_shuffle=shuffle,
        initial_fill=min(BUFFER, len(corpus.rows_by_member)),
    )
    if output == "augmented":
        rate = fn.random.choice([RATE / speed for speed in SPEEDS])
        audio, _ = fn.decoders.audio(content, sample_rate=rate, downmix=True)
        return _masked(_fbank(_with_noise(audio, noise_in_memory(corpus))))
    audio, _ = fn.decoders.audio(content, sample_rate=RATE, downmix=True)
    if output == "waveform":
        return audio
    return _fbank(audio) if output == "fbank" else _mfcc(audio)


def _write_index(tar_path, extension):
    with tarfile.open(tar_path) as tar:
        lines = [f"{extension} {member.offset_data} {member.size} {member.name}\n" for member in tar]
    path = tar_path.replace(".tar", ".dali")
    with open(path, "w") as index:
        index.writelines([f"v1.2 {len(lines)}\n", *lines])
    return path


def _log_mel(audio, window, step, bins):
    """DALI's own window and filters, so the values are not Kaldi's. The work is the same, less the mean's removal."""
    power = fn.spectrogram(
        fn.preemphasis_filter(audio),
        nfft=512,
        window_length=window,
        window_step=step,
        center_windows=False,
        layout="tf",
    )
    mel = fn.mel_filter_bank(power, nfilter=bins, sample_rate=RATE, mel_formula="htk", normalize=False)
    return fn.to_decibels(mel, multiplier=math.log(10), reference=1.0)


def _fbank(audio):
    return _log_mel(audio, window=400, step=160, bins=80)


def _mfcc(audio):
    return fn.mfcc(_log_mel(audio, window=512, step=320, bins=26), n_mfcc=26, axis=1, lifter=22, normalize=True)


def _with_noise(audio, noise):
    length = audio.shape()[0]
    start = fn.cast(fn.random.uniform(range=(0, 1)) * (len(noise) - length), dtype=types.INT64)
    part = types.Constant(noise, device="cpu")[start : start + length]
    ratio = dali_math.pow(np.float32(10), fn.random.uniform(range=SNR_DB) / -20)
    return audio + part * (ratio * fn.reductions.rms(audio) / fn.reductions.rms(part))


def _masked(features):
    """Two stretches and two bands, with their sizes as shares of the clip."""
    features = fn.erase(features, axes=[0], **_two_masks(0.1))
    return fn.erase(features, axes=[1], **_two_masks(1 / 3))


def _two_masks(widest):
    starts, widths = (fn.random.uniform(range=(0, most), shape=[2]) for most in (1 - widest, widest))
    return {"anchor": starts, "shape": widths, "normalized": True}
