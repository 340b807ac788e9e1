"""The first step: a source shard's rows, and where their audio is. Audio that cannot be found again is set aside."""

from __future__ import annotations

import dataclasses
import hashlib
import io
import json
import math
import os
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch

from asrdata.context import current
from asrdata.engine.chain import Link, Part
from asrdata.engine.contents import contents_hash
from asrdata.engine.pipeline import Pipeline
from asrdata.errors import ConfigError, DataError
from asrdata.exporting.work import Piece
from asrdata.packing.encoding import Decoded, Encoding, chunks
from asrdata.packing.names import extension, stem
from asrdata.report import Report
from asrdata.sample import Sample, place
from asrdata.stage import SampleStage, Scope, UserStage
from asrdata.stages.decode import Decode
from asrdata.stages.duration import Truncate, with_duration
from asrdata.stages.features import FeatureStage
from asrdata.stages.nemo.join import SkipMarked
from asrdata.stages.select import Filter, Map
from asrdata.storage.blob import Blob, FileBlob, Slice
from asrdata.storage.files import version_of
from asrdata.storage.sources import RemoteFile, as_blob

VERSION = 1
ROWS, KEYS, _ASIDE = "rows", "keys", "audio"
KEY = struct.Struct("<16s8sq")
"""For each row: hashes of its recording and of that one's name, and where its line starts."""
_OWN_KEYS = ("audio_filepath", "duration", "offset", "text", "lang", "sampling_rate", "shard_id")


class Audio(NamedTuple):
    location: str | None
    """None for what was set aside."""
    start: int | None
    length: int | None
    version: object
    """What changes when the bytes do."""

    def blob(self, folder: Path) -> Blob:
        whole = as_blob(self.location or folder / _ASIDE)
        return whole if self.start is None or self.length is None else Slice(whole, self.start, self.length)


class Listed(NamedTuple):
    """A line of a list."""

    stem: str
    extension: str | None
    place: str
    audio: Audio
    row: dict[str, Any]

    @classmethod
    def parse(cls, line: bytes) -> Listed:
        name, suffix, where, audio, row = json.loads(line)
        return cls(name, suffix, where, Audio(*audio), row)


def for_packing(pipeline: Pipeline) -> Pipeline:
    """Load stages make tensors, which a tar does not hold. So they run only for a later stage that may need them."""

    def trimmed(part: Part) -> Part:
        users = [n for n, (s, _) in enumerate(part.load) if isinstance(s, Filter | Map | UserStage | Truncate)]
        end = users[-1] + 1 if users else 0
        needed = [
            Link(dataclasses.replace(stage, keep_audio=True) if isinstance(stage, FeatureStage) else stage, key)
            for stage, key in part.load[:end]
        ]
        rest = [link for link in part.load[end:] if link.stage.scope is not Scope.LOAD]
        return dataclasses.replace(part, links=(*part.plan, *needed, *rest))

    source = pipeline._single_pass("packing")
    return source._derive(parts=tuple(map(trimmed, source._definition.parts)))


def list_shard(piece: Piece, shard: Pipeline, encoding: Encoding) -> Report:
    """Telling whether an earlier list is current costs as much as a new one, unless audio is decoded for it."""
    key, samples = None, shard.then(SkipMarked(), Pack(encoding))
    if any(isinstance(link.stage, Decode) for part in shard._definition.parts for link in part.load):
        key = f"{VERSION} {encoding} {contents_hash(shard._definition, shard._epoch.value)[0]}"
        if report := piece.kept(key):
            return report

    def write(folder: Path) -> Report:
        with open(folder / ROWS, "wb") as rows, open(folder / KEYS, "wb") as keys, open(folder / _ASIDE, "wb") as aside:
            for sample, audio in _with_audio(samples, aside):
                name = _name(sample)
                listed = Listed(stem(name), extension(name), place(sample), audio, sample.fields)
                tar = sample.origin and sample.origin.shard
                recording = audio if audio.location else (audio.version, tar, tar and name)
                keys.write(KEY.pack(_hash(recording, 16), _hash(listed.stem.casefold(), 8), rows.tell()))
                rows.write(_line(listed))
        return samples.report()

    return piece.make(key, write)


@dataclass(frozen=True)
class Pack(SampleStage):
    """Makes `source` the file to store, and `fields` the whole of its manifest row."""

    encoding: Encoding

    scope = Scope.LOAD

    def apply(self, sample: Sample) -> Sample:
        if sample.audio is not None:
            sample = self._encoded(sample)
        if sample.source is None:
            raise DataError("it has no audio to pack", reason="no audio")
        if not isinstance(source := as_blob(sample.source), RemoteFile) and not source.size:
            raise DataError("the audio file is empty", reason="empty audio")
        sample, seconds = with_duration(sample)
        if not (0 < seconds < math.inf and 0 <= (sample.offset or 0) < math.inf):
            raise DataError(f"its offset is {sample.offset} and its duration {seconds}", reason="malformed row")
        return sample.replace(source=source, fields=_row(sample, seconds))

    def _encoded(self, sample: Sample) -> Sample:
        if sample.audio is None or not sample.sample_rate:
            raise ConfigError(f"{place(sample)} has audio but no sample_rate")
        audio = Decoded(torch.atleast_2d(torch.as_tensor(sample.audio)).float().numpy(force=True).T, sample.sample_rate)
        rate = self.encoding.write(audio, file := io.BytesIO())
        seconds = audio.frames / audio.sample_rate
        return sample.replace(source=file.getvalue(), audio=None, offset=None, duration=seconds, sample_rate=rate)


def _row(sample: Sample, seconds: float) -> dict[str, Any]:
    known = {
        "duration": float(seconds), "offset": None if sample.offset is None else float(sample.offset),
        "text": sample.text, "lang": sample.language, "sampling_rate": sample.sample_rate and int(sample.sample_rate),
    }  # fmt: skip
    own = {key: value for key, value in known.items() if value is not None}
    row = dict(own)
    for key, value in sample.fields.items():
        if key == "shard_id" or (key in own and own[key] == value):
            continue
        # A reader takes "Offset" for the offset too, unless the row has that.
        if key in _OWN_KEYS or ((plain := str(key).strip().lower()) in _OWN_KEYS and plain not in own):
            renamed = f"source_{key}"
            while renamed in sample.fields:
                renamed = f"source_{renamed}"
            current().report.notes[f"field {key!r} stored as {renamed!r}"] += 1
            key = renamed
        row[key] = value
    return row


def _with_audio(samples: Iterable[Sample], aside: BinaryIO) -> Iterator[tuple[Sample, Audio]]:
    stored: dict[str, Audio] = {}
    last: tuple[Blob, Audio] | None = None
    for sample in samples:
        assert sample.source is not None
        if last is None or last[0] is not sample.source:
            last = sample.source, _reference(sample.source) or _set_aside(sample.source, aside, stored)
        yield sample, last[1]


def _reference(blob: Blob) -> Audio | None:
    if isinstance(blob, RemoteFile):
        return Audio(blob.location, None, None, None)
    whole, start, length = (blob.whole, blob.start, blob.length) if isinstance(blob, Slice) else (blob, None, None)
    if not isinstance(whole, FileBlob):
        return None
    path = whole._found()
    return Audio(os.path.realpath(path) if ".." in path else os.path.abspath(path), start, length, version_of(path))


def _set_aside(blob: Blob, aside: BinaryIO, stored: dict[str, Audio]) -> Audio:
    digest = hashlib.sha256()
    for chunk in chunks(blob):
        digest.update(chunk)
    if (version := digest.hexdigest()) not in stored:
        stored[version] = Audio(None, aside.tell(), blob.size, version)
        aside.writelines(chunks(blob))
    return stored[version]


def _name(sample: Sample) -> str:
    if sample.origin and sample.origin.member:
        return sample.origin.member
    return sample.source.path if isinstance(sample.source, FileBlob) else sample.id


def _line(listed: Listed) -> bytes:
    try:
        return f"{json.dumps(listed)}\n".encode()
    except (TypeError, ValueError) as error:
        raise ConfigError(f"the fields of {listed.place} cannot be packed, as they are not JSON: {error}") from None


def _hash(value: object, size: int) -> bytes:
    return hashlib.blake2b(ascii(value).encode(), digest_size=size).digest()
