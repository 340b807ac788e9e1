"""The key `_asrdata` of an exported row: what NeMo's own keys cannot say, such as where in a tar the audio lies."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from asrdata.errors import DataError
from asrdata.formats.nemo.streamed import StreamedMember, StreamedTar, changed
from asrdata.formats.shared.rows import parse_row
from asrdata.model.compact import CompactValue, held_fields
from asrdata.model.sample import Origin, Sample
from asrdata.storage.blob import Blob, Slice
from asrdata.storage.cache import CachedFile
from asrdata.storage.files import is_absent, per_file
from asrdata.storage.index import Store, open_index
from asrdata.storage.lines import read_rows
from asrdata.storage.locations import beside, is_local, is_pipe
from asrdata.storage.ranges import Ranges
from asrdata.storage.remote import status
from asrdata.storage.settings import settings
from asrdata.storage.sources import locate
from asrdata.storage.table import malformed
from asrdata.storage.tar import tar_version
from asrdata.storage.watched import local_file, watch

KEY, VERSION = "_asrdata", 1
QUOTED_KEY = f'"{KEY}"'.encode()
_SAMPLE_BYTES = 1024

_Bytes = Annotated[int, Meta(ge=0, le=2**62)]


class Pointer(msgspec.Struct, omit_defaults=True):
    """The value of that key. Without `size`, the audio is the whole file that the row names."""

    version: int
    id: str
    member: str | None = None
    """The audio's name in the file, for messages."""
    start: _Bytes | None = None
    """Where the audio starts in the file. None in a tar that is streamed."""
    size: _Bytes | None = None
    stamp: str | None = None
    """The file's `stamp_of`. While that stays the same, the checksum is not compared."""
    checksum: str | None = None
    """The audio's `sampled_checksum`, or in a tar that is streamed its `whole_checksum`."""
    fields: dict[str, Any] = {}
    """The sample's fields whose names the row needs for itself."""


@per_file
def stamp_of(location: str) -> str:
    """It changes when a file is written, and for a local one also when it is copied."""
    version: Any = tar_version(location) if is_local(location) else status(location)
    return " ".join(map(str, version))


def sampled_checksum(audio: Blob) -> str:
    """A checksum of its start, its middle and its end, since a row may be a short part of a long recording."""
    places = 0, audio.size // 2, max(audio.size - _SAMPLE_BYTES, 0)
    return hashlib.blake2b(b"".join(audio.read(place, _SAMPLE_BYTES) for place in places), digest_size=8).hexdigest()


class Follower:
    """Follows the pointers in one block of a manifest."""

    def __init__(self) -> None:
        self._streams: dict[str, StreamedTar] = {}

    def follow(self, sample: Sample, location: str) -> None:
        """Give a sample its id, its fields and its audio. `location` is the file that its row names."""
        pointer, origin = _parsed(held_fields(sample).pop(KEY)), sample.origin or Origin()
        sample.id = pointer.id
        held_fields(sample).update(pointer.fields)
        if pointer.size is None:
            return
        if pointer.member is not None:
            sample.origin = Origin(location, pointer.member, origin.manifest, origin.line, origin.row)
        if pointer.start is None:
            if location not in self._streams:
                self._streams[location] = StreamedTar(location)
            sample.source = StreamedMember(self._streams[location], pointer.size, pointer.checksum or "")
        else:
            sample.source = _checked(Slice(_file(location), pointer.start, pointer.size), location, pointer)


def _parsed(value: Any) -> Pointer:
    value = value.value() if isinstance(value, CompactValue) else value
    if isinstance(value, dict) and value.get("version", VERSION) != VERSION:
        raise malformed(
            f"{KEY} has version {value['version']!r:.20}, and this release reads {VERSION}: upgrade asrdata"
        )
    try:
        return msgspec.convert(value, Pointer)
    except msgspec.ValidationError as error:
        raise malformed(f"{KEY} is not as an export writes it: {error}") from None


@per_file
def _file(location: str) -> Blob:
    if is_pipe(location):
        raise malformed(f"{KEY} has a start, which a command's output cannot seek to")
    if is_local(location):
        watch([location])
        return local_file(location)
    return CachedFile(location) if settings().cache_dir else Ranges(location, status(location))


def _checked(audio: Slice, location: str, pointer: Pointer) -> Slice:
    if stamp_of(location) == pointer.stamp:
        return audio
    is_inside = audio.start + audio.length <= audio.whole.size
    if pointer.checksum and is_inside and sampled_checksum(audio) == pointer.checksum:
        return audio
    raise changed(location)


def pointed_versions(manifests: Sequence[str]) -> list[object]:
    """The versions of the local files that rows point into. An index that holds places in them depends on those."""

    def build(store: Store, work: Path) -> dict[str, Any]:
        files = {file for manifest in manifests if not is_pipe(manifest) for file in _pointed_files(manifest)}
        return {"files": [file.encode(errors="surrogateescape") for file in sorted(files)]}

    stored = open_index("pointed files", (), manifests, build).summary["files"]
    files = (file.decode(errors="surrogateescape") for file in stored)
    return [None if is_absent(file) else tar_version(file) for file in files]


def _pointed_files(manifest: str) -> Iterator[str]:
    for _, _, line in read_rows(manifest, again=True):
        if QUOTED_KEY not in line:
            continue
        try:
            pointer, name = _parsed((row := parse_row(line)).get(KEY)), row.get("audio_filepath")
        except DataError:  # reading reports it
            continue
        is_range = pointer.start is not None and isinstance(name, str) and name and not is_pipe(name)
        if is_range and is_local(file := locate(beside(manifest), str(name), manifest)):
            yield file
