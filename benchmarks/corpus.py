"""Tar shards of 16 kHz speech for the benchmarks, cut from whatever recordings are given."""

import io
import json
import tarfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr

RATE = 16_000


@dataclass(frozen=True)
class Corpus:
    manifests: list[str]
    tars: list[str]
    clips: int
    seconds: float


def read_speech(folder: Path) -> np.ndarray:
    """All the WAV and FLAC files below a folder, end to end."""
    parts = []
    for path in sorted(path for path in folder.rglob("*") if path.suffix in (".wav", ".flac")):
        audio, rate = soundfile.read(path, dtype="float32", always_2d=True)
        parts.append(soxr.resample(audio[:, 0], rate, RATE).clip(-1, 1))
    if sum(map(len, parts)) < 30 * RATE:
        raise SystemExit(f"{folder} holds less than 30 s of WAV or FLAC")
    return np.concatenate(parts)


def build(folder: Path, speech: np.ndarray, codec: str, clips: int, per_shard: int = 500) -> Corpus:
    """Clips of 1 to 20 s, log-normal around a median of 6 s, in NeMo's tarred layout."""
    rng = np.random.default_rng(0)
    lengths = (np.exp(rng.normal(np.log(6), 0.6, clips)).clip(1, 20) * RATE).astype(int).tolist()
    manifests, tars = [], []
    folder.mkdir(parents=True)
    for shard, first in enumerate(range(0, clips, per_shard)):
        manifests.append(str(folder / f"manifest_{shard}.json"))
        tars.append(str(folder / f"audio_{shard}.tar"))
        with tarfile.open(tars[-1], "w") as tar, open(manifests[-1], "w") as manifest:
            for number, length in enumerate(lengths[first : first + per_shard], first):
                start, data = rng.integers(len(speech) - length), io.BytesIO()
                soundfile.write(data, speech[start : start + length], RATE, format=codec, subtype="PCM_16")
                member = tarfile.TarInfo(f"clip_{number}.{codec}")
                member.size = len(data.getvalue())
                tar.addfile(member, io.BytesIO(data.getvalue()))
                row = {"audio_filepath": member.name, "duration": length / RATE, "text": "some words " * 8}
                print(json.dumps(row | {"shard_id": shard}), file=manifest)
    return Corpus(manifests, tars, clips, sum(lengths) / RATE)
