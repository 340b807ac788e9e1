"""The first step: listing a source shard's rows, and where their audio is.

Audio that cannot be read a second time, such as that of a stream, is copied to a file beside the list.
"""

from __future__ import annotations

import hashlib
import json
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from asrdata.engine import Pass
from asrdata.errors import ConfigError, StorageError
from asrdata.jobs.outputs import Piece
from asrdata.jobs.pack.encoding import Encoding, chunks
from asrdata.jobs.pack.names import extension, stem
from asrdata.jobs.pack.rows import Pack
from asrdata.model.report import Report
from asrdata.model.sample import Sample, place
from asrdata.stages.select import SkipMarked
from asrdata.storage.blob import Blob, FileBlob, Slice
from asrdata.storage.files import version_of
from asrdata.storage.locations import is_pipe
from asrdata.storage.sources import RemoteFile, as_blob

VERSION = 2
ROWS, KEYS, _COPIES = "rows", "keys", "audio"
KEY = struct.Struct("<16s8sq")
"""For each row: a hash of its recording, a hash of the recording's name, and where its line starts."""


class Audio(NamedTuple):
    location: str | None
    """None for audio that was copied beside the list."""
    start: int | None
    length: int | None
    version: str | None
    """A value that changes when the bytes do."""

    def blob(self, folder: Path) -> Blob:
        if self.location and self.version and self.version != str(version_of(self.location)):
            raise StorageError(f"{self.location} has changed since its rows were listed: pack again")
        whole = as_blob(self.location or folder / _COPIES)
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


def list_shard(piece: Piece, shard: Pass, encoding: Encoding) -> Report:
    """List the rows to pack. An earlier list is reused only if making it needed decoding."""
    key = None
    if any(stage.decoding for stage in shard.outline.load_stages):
        key = f"{VERSION} {encoding} {shard.contents_hash()}"
        if report := piece.kept(key):
            return report

    folder = piece.begin()
    loading = shard.then(SkipMarked(), Pack(encoding)).load(batch_size=1)
    samples = (sample for step in loading for batch in step for sample in batch)
    with open(folder / ROWS, "wb") as rows, open(folder / KEYS, "wb") as keys, open(folder / _COPIES, "wb") as copies:
        for sample, audio in _with_audio(samples, copies):
            name = _name(sample)
            listed = Listed(stem(name), extension(name), place(sample), audio, sample.fields)
            tar = sample.origin and sample.origin.shard
            recording = audio if audio.location else (audio.version, tar, tar and name)
            keys.write(KEY.pack(_hash(recording, 16), _hash(listed.stem.casefold(), 8), rows.tell()))
            rows.write(_line(listed))
    piece.finish(folder, key, report := loading.report())
    return report


def _with_audio(samples: Iterable[Sample], copies: BinaryIO) -> Iterator[tuple[Sample, Audio]]:
    stored: dict[str, Audio] = {}
    last: tuple[Blob, Audio] | None = None
    for sample in samples:
        assert sample.source is not None
        if last is None or last[0] is not sample.source:
            last = sample.source, _reference(sample.source) or _copy(sample.source, copies, stored)
        yield sample, last[1]


def _reference(blob: Blob) -> Audio | None:
    if isinstance(blob, RemoteFile):
        return Audio(blob.location, None, None, None)
    whole, start, length = (blob.whole, blob.start, blob.length) if isinstance(blob, Slice) else (blob, None, None)
    if not isinstance(whole, FileBlob):
        return None
    path = whole._found()
    location = os.path.realpath(path) if ".." in path else os.path.abspath(path)
    return Audio(location, start, length, str(version_of(path)))


def _copy(blob: Blob, copies: BinaryIO, stored: dict[str, Audio]) -> Audio:
    digest = hashlib.sha256()
    for chunk in chunks(blob):
        digest.update(chunk)
    if (version := digest.hexdigest()) not in stored:
        stored[version] = Audio(None, copies.tell(), blob.size, version)
        copies.writelines(chunks(blob))
    return stored[version]


def _name(sample: Sample) -> str:
    if sample.origin and sample.origin.member and not is_pipe(sample.origin.member):
        return sample.origin.member
    return sample.source.path if isinstance(sample.source, FileBlob) else sample.id


def _line(listed: Listed) -> bytes:
    try:
        return f"{json.dumps(listed)}\n".encode()
    except (TypeError, ValueError) as error:
        raise ConfigError(f"the fields of {listed.place} cannot be packed, as they are not JSON: {error}") from None


def _hash(value: object, size: int) -> bytes:
    return hashlib.blake2b(ascii(value).encode(), digest_size=size).digest()
