"""A few clips to hear and to look at. Their shards are read a second time, once it is known which they are."""

from __future__ import annotations

import io
import itertools
import struct
import zlib
from dataclasses import dataclass

import numpy as np
import soundfile
from cytoolz import groupby, interleave, unique
from numpy.typing import NDArray

from asrdata.audio.decode import crop, open_recording, read_frames, resample, select_channel, to_frames
from asrdata.audio.recording import Floats
from asrdata.engine import Inspection
from asrdata.errors import DataError
from asrdata.jobs.check import Check
from asrdata.jobs.check.clips import span_of
from asrdata.jobs.check.result import Result
from asrdata.model.account import Finding
from asrdata.model.conversation import clips_in, script_of
from asrdata.model.sample import Sample
from asrdata.stages.edits import as_stated

EXCERPT_SECONDS = 15
_FAULTY, _EACH_KIND, _GOOD = 18, 2, 6
_RATE, _WINDOW, _MOST_COLUMNS = 16_000, 256, 720
_FLOOR_DB, _CEILING_DB = -90, -15
_COLOURS = (8, 8, 32), (60, 22, 104), (160, 46, 122), (238, 100, 88), (253, 186, 120), (252, 250, 200)

_Wanted = tuple[int, str, Finding | None]
"""A job, a sample's id, and its fault."""


@dataclass(frozen=True)
class Example:
    finding: Finding
    """The fault. For a good clip, it gives only the place."""
    text: str | None
    language: str | None
    seconds: float
    flac: bytes
    png: bytes


def collect_examples(check: Check, result: Result) -> list[Example]:
    """Fetch a few clips of each kind of fault, then a few good ones. Audio that does not decode is left out."""
    by_kind = [
        [(job, f.sample_id, f) for job, f in kind.listed if job is not None and f.sample_id is not None][:_EACH_KIND]
        for kind in result.faults
    ]
    wanted: list[_Wanted] = list(itertools.islice(unique(interleave(by_kind), key=lambda each: each[:2]), _FAULTY))
    wanted += [(job, sample_id, None) for job, sample_id in check.ledger.spread(_GOOD)]
    by_job = groupby(0, wanted)
    found = check.workers.map(_from_shard, [(check.jobs[job], own) for job, own in by_job.items()], "fetching examples")
    examples = [example for own in found for example in own]
    order = {kind.name: number for number, kind in enumerate(result.faults)}
    return sorted(examples, key=lambda example: order.get(example.finding.kind, len(order)))


def _from_shard(task: tuple[Inspection, list[_Wanted]]) -> list[Example]:
    job, wanted = task
    samples = {sample.id: sample for sample in job.samples()[0]}
    with job.options.in_force():
        made = [_example(samples[name], fault) for _, name, fault in wanted if name in samples]
    return [example for example in made if example]


def _example(sample: Sample, fault: Finding | None) -> Example | None:
    if sample.turns and (clips := clips_in(sample.turns)):  # its first clip, with all that is said
        said = (f"{role}: {''.join(part or '' for part in parts)}" for role, parts in script_of(sample.turns))
        sample = clips[0].replace(id=sample.id, origin=sample.origin, text="\n".join(said))
    if sample.source is None:
        return None
    try:
        recording = as_stated(open_recording(sample.source), sample)
        frames, rate = span_of(sample, recording), recording.sample_rate
        excerpt = read_frames(recording, crop(frames, to_frames(EXCERPT_SECONDS, rate), 0))
        audio = np.clip(resample(select_channel(excerpt, None), rate, _RATE), -1, 1)
    except DataError:
        return None
    soundfile.write(flac := io.BytesIO(), audio, _RATE, format="FLAC")
    finding = fault or Finding.at(sample, "", is_fault=False)
    png = _png(_spectrogram(audio))
    return Example(finding, sample.text, sample.language, frames.length / rate, flac.getvalue(), png)


def _spectrogram(audio: Floats) -> NDArray[np.uint8]:
    """A spectrogram with the highest frequency on top, on one scale for all clips so that a quiet one looks dark."""
    window, hop = np.hanning(_WINDOW), max(-(-len(audio) // _MOST_COLUMNS), _WINDOW // 8)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(audio, _WINDOW // 2), _WINDOW)[::hop]
    magnitudes = np.abs(np.fft.rfft(frames * window)) * 2 / window.sum()
    decibels = 20 * np.log10(magnitudes + 1e-9)
    return np.asarray(np.interp(decibels.T[::-1], (_FLOOR_DB, _CEILING_DB), (0, 255)), np.uint8)


def _png(levels: NDArray[np.uint8]) -> bytes:
    stops = np.linspace(0, 255, len(_COLOURS))
    palette = np.stack([np.interp(range(256), stops, channel) for channel in zip(*_COLOURS, strict=True)], 1)
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", *levels.shape[::-1], 8, 3, 0, 0, 0),  # 8 bits, with a palette
        b"PLTE" + palette.astype(np.uint8).tobytes(),
        b"IDAT" + zlib.compress(np.pad(levels, ((0, 0), (1, 0))).tobytes()),  # a row starts with its filter, 0
        b"IEND",
    )
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
