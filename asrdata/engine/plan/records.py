"""A planned sample as plain values, from which an index can lead back to its audio."""

from __future__ import annotations

from typing import Any, NamedTuple

import msgspec

from asrdata.audio.transform import Transform
from asrdata.model.compact import compact
from asrdata.model.conversation import LazyTurns, as_lazy
from asrdata.model.sample import Edits, LazySample, Origin, Sample, Turn
from asrdata.model.segments import UNTIMED, Untimed, encode_segments, unpacked
from asrdata.stages.edits.combinations import Combination, Join, Mix, combined
from asrdata.stages.edits.steps import Cut, Pad, Speed
from asrdata.storage.addresses import address_of, blob_at
from asrdata.storage.blob import Attachment, Blob, Slice
from asrdata.storage.settings import StorageSettings, settings

VERSION = 2
_STEPS: dict[str, Any] = {kind.__name__: kind for kind in (Transform, Cut, Speed, Pad, Join, Mix)}


class OutOfReach(Exception):
    """Only this process has the sample's bytes or tensors."""


class Home(NamedTuple):
    """What the samples of a shard mostly share, and is stored once."""

    shard: str | None = None
    manifest: str | None = None
    file: Any = None
    """The address of the file that their audio is a part of."""

    @classmethod
    def of(cls, sample: Sample) -> Home:
        origin, source = sample.origin or Origin(), sample.source
        return cls(origin.shard, origin.manifest, address_of(source.whole) if isinstance(source, Slice) else None)


def to_record(sample: Sample, home: Home) -> tuple[Any, ...]:
    source, origin, own = sample.source, sample.origin or Origin(), Home.of(sample)
    part = (source.start, source.length) if isinstance(source, Slice) else None
    address = None if part or source is None else address_of(source)
    if isinstance(sample, LazySample) or sample._tensors() or sample.extras or (source and not (own.file or address)):
        raise OutOfReach
    fields, rare = sample._own_fields(), dict[str, Any]()
    if blobs := {name: _address(value) for name, value in fields.items() if isinstance(value, Attachment)}:
        fields, rare["blobs"] = fields | dict.fromkeys(blobs), blobs
    if edits := sample._edits:
        rare["edits"] = edits.whole, [_step(step, home) for step in edits.steps], edits.result
    if type(sample.segments) is not Untimed:
        rare["segments"] = encode_segments(tuple(sample.segments))
    if sample.turns:
        turns = [(turn.role, [_part(part, home) for part in turn.parts]) for turn in sample.turns]
        lazy = as_lazy(sample.turns)
        rare["turns"] = (lazy.digest, lazy.seconds), msgspec.msgpack.encode(turns)
    values = sample.id, sample.text, sample.language, sample.offset, sample.duration, sample.sample_rate, fields
    return values, origin.member, origin.line, origin.row, part, address, None if own == home else own, rare or None


def from_record(record: list[Any], home: Home) -> Sample:
    values, member, line, row, part, address, own, rare = record
    shard, manifest, file = own or home
    source: Blob | None = Slice(blob_at(file), *part) if part else address and blob_at(address)
    sample = Sample(*values, Origin(shard, member, manifest, line, row), source)  # type: ignore[call-arg]
    if rare:
        _complete(sample, rare, home)
    return compact(sample) if sample.fields else sample


def changed_field(sample: Sample, stored: bytes) -> str | None:
    """The name of a field that its encoded record does not give back as it is."""
    fields = sample._own_fields()
    for name, value in msgspec.msgpack.decode(stored)[0][-1].items():
        if not isinstance(own := fields[name], Attachment) and value != own and repr(value) != repr(own):
            return str(name)
    return None


def _complete(sample: Sample, rare: dict[str, Any], home: Home) -> None:
    for name, (address, *part) in rare.get("blobs", {}).items():
        sample.fields[name] = Attachment(Slice(blob_at(address), *part) if part else blob_at(address))
    if "edits" in rare:
        whole, stored, result = rare["edits"]
        steps = tuple(_from_step(*step, home=home) for step in stored)
        if steps and isinstance(steps[0], Combination):
            span = sample.offset, sample.duration
            combined(sample, steps[0])
            sample.offset, sample.duration = span
        sample._edits = Edits(tuple(whole), steps, tuple(result))
    if "turns" in rare:
        (digest, seconds), encoded = rare["turns"]
        sample.turns = _RecordedTurns(digest, seconds, encoded, home, settings())
    sample.segments = unpacked(rare["segments"]) if "segments" in rare else UNTIMED


def _part(part: str | Sample, home: Home) -> object:
    return to_record(part, home) if isinstance(part, Sample) else part


class _RecordedTurns(LazyTurns):
    encoded: bytes
    home: Home
    made_under: StorageSettings
    """The pipeline's settings, which the clips get even if they are read after it has delivered them."""

    def load(self) -> list[Turn]:
        with self.made_under.in_force():
            return [
                Turn(role, tuple(part if isinstance(part, str) else from_record(part, self.home) for part in parts))
                for role, parts in msgspec.msgpack.decode(self.encoded)
            ]


def _address(attachment: Attachment) -> tuple[Any, ...]:
    blob = attachment.content
    whole, *part = (blob.whole, blob.start, blob.length) if isinstance(blob, Slice) else (blob,)
    if (address := address_of(whole)) is None:
        raise OutOfReach
    return address, *part


def _step(step: Any, home: Home) -> tuple[Any, ...]:
    first = [to_record(clip, home) for clip in step.clips] if isinstance(step, Combination) else step[0]
    return type(step).__name__, first, *step[1:]


def _from_step(name: str, first: Any, *rest: Any, home: Home) -> Any:
    kind = _STEPS[name]
    return kind(tuple(from_record(clip, home) for clip in first) if kind in (Join, Mix) else first, *rest)
