"""Corpora for the benchmarks, cut from whatever recordings are given."""

import functools
import io
import itertools
import json
import tarfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr
from cytoolz import groupby

RATE = 16_000
CODECS = {  # libsndfile's format and subtype
    "wav": ("WAV", "PCM_16"),
    "flac": ("FLAC", "PCM_16"),
    "mp3": ("MP3", "MPEG_LAYER_III"),
    "opus": ("OGG", "OPUS"),
}
TEXT = "some words " * 8


@dataclass(frozen=True)
class Corpus:
    folder: Path
    manifests: list[str]
    tars: list[str]
    rate: int = RATE

    @functools.cached_property
    def rows(self):
        return [row for manifest in self.manifests for row in read_rows(manifest)]

    @functools.cached_property
    def rows_by_member(self):
        return groupby("audio_filepath", self.rows)

    @property
    def extension(self):
        return self.rows[0]["audio_filepath"].partition(".")[2]

    @property
    def seconds(self):
        return sum(row["duration"] for row in self.rows)


def read_rows(manifest):
    with open(manifest) as lines:
        return list(map(json.loads, lines))


def read_speech(folder: Path) -> np.ndarray:
    """All the WAV and FLAC files below a folder, end to end."""
    parts = []
    for path in sorted(path for path in folder.rglob("*") if path.suffix in (".wav", ".flac")):
        audio, rate = soundfile.read(path, dtype="float32", always_2d=True)
        parts.append(soxr.resample(audio[:, 0], rate, RATE).clip(-1, 1))
    if sum(map(len, parts)) < 30 * RATE:
        raise SystemExit(f"{folder} holds less than 30 s of WAV or FLAC")
    return np.concatenate(parts)


def durations(count, seed=0):
    """1 to 20 s, log-normal around a median of 6 s."""
    return np.exp(np.random.default_rng(seed).normal(np.log(6), 0.6, count)).clip(1, 20).round(2).tolist()


def build(
    folder: Path, speech: np.ndarray, codec: str, clips: int, per_shard=500, per_recording=1, rate=RATE
) -> Corpus:
    """NeMo's tarred layout. With `per_recording`, that many clips are segments of one member."""
    format, subtype = CODECS[codec]
    speech, rng, seconds = soxr.resample(speech, RATE, rate), np.random.default_rng(0), durations(clips)

    def recording(first):
        lengths = [round(each * rate) for each in seconds[first : first + per_recording]]
        audio = np.concatenate([speech[(start := rng.integers(len(speech) - n)) : start + n] for n in lengths])
        soundfile.write(data := io.BytesIO(), audio.clip(-1, 1), rate, subtype, format=format)
        rows = [{"audio_filepath": f"clip_{first}.{codec}", "duration": n / rate, "text": TEXT} for n in lengths]
        if per_recording > 1:
            rows = [
                row | {"offset": n / rate} for row, n in zip(rows, itertools.accumulate([0, *lengths]), strict=False)
            ]
        return data.getvalue(), rows

    firsts, step = range(0, clips, per_recording), max(per_shard // per_recording, 1)
    shards = (map(recording, firsts[start : start + step]) for start in range(0, len(firsts), step))
    return _write(folder, shards, rate)


def noise_manifest(corpus: Corpus) -> Path:
    """A NeMo manifest of ten WAV files of white noise, each longer than any clip. They are written once."""
    manifest = corpus.folder / "noise.json"
    if not manifest.exists():
        rng, seconds = np.random.default_rng(0), 30
        paths = [str(corpus.folder / f"noise_{number}.wav") for number in range(10)]
        for path in paths:
            soundfile.write(path, rng.uniform(-0.1, 0.1, seconds * RATE), RATE, "PCM_16")
        manifest.write_text("".join(json.dumps({"audio_filepath": path, "duration": seconds}) + "\n" for path in paths))
    return manifest


def build_metadata(folder: Path, shards: int, per_shard=1000, per_speaker=250) -> Corpus:
    """Members are empty, for work that decodes nothing. The rows are sorted by speaker."""

    def shard(number):
        for row, seconds in enumerate(durations(per_shard, number), number * per_shard):
            name = f"_data_speech_{row}.flac"
            yield b"", [{"audio_filepath": name, "duration": seconds, "text": TEXT, "speaker": row // per_speaker}]

    return _write(folder, map(shard, range(shards)))


def _write(folder, shards, rate=RATE):
    corpus, member = Corpus(folder, [], [], rate), tarfile.TarInfo()
    folder.mkdir(parents=True)
    for number, recordings in enumerate(shards):
        corpus.manifests.append(str(folder / f"manifest_{number}.json"))
        corpus.tars.append(str(folder / f"audio_{number}.tar"))
        with open(corpus.tars[-1], "wb") as tar, open(corpus.manifests[-1], "w") as manifest:
            for content, rows in recordings:
                member.name, member.size = rows[0]["audio_filepath"], len(content)
                tar.write(member.tobuf(tarfile.USTAR_FORMAT) + content + bytes(-len(content) % 512))
                manifest.writelines(json.dumps(row | {"shard_id": number}) + "\n" for row in rows)
            tar.write(bytes(1024))
    return corpus
