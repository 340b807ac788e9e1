"""The recordings and arrays that Lhotse keeps in a cut's custom fields."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import msgspec

from asrdata.errors import DataError
from asrdata.formats.lhotse.arrays import Array, ArrayFile, Temporal
from asrdata.formats.lhotse.schema import IN_SHAR, Recording, parsed
from asrdata.formats.lhotse.transforms import transform_in
from asrdata.model.compact import held_fields
from asrdata.model.sample import Sample
from asrdata.stages.decode import OWN_CHANNEL
from asrdata.stages.edits import combination_of, edits_of, with_transform
from asrdata.storage.arrays import StoredArray
from asrdata.storage.blob import Attachment, Blob
from asrdata.storage.table import malformed, unsupported

File = Callable[[str], Blob]
"""Finds the file of a path that a row gives."""


class _TemporalArray(msgspec.Struct):
    array: Array
    temporal_dim: int
    frame_shift: Annotated[float, msgspec.Meta(ge=1e-6, le=100)]
    start: Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)] = 0.0


def member_field(name: str) -> str:
    """The field in which Shar's reader puts the member that holds a custom recording or array."""
    return f"_{name}_member"


def lies_in_shar(value: object) -> bool:
    """Whether a custom field stands for a member of a tar."""
    if not isinstance(value, dict):
        return False
    if isinstance(sources := value.get("sources"), list):
        return any(isinstance(each, dict) and each.get("type") == IN_SHAR for each in sources)
    return isinstance(array := value.get("array", value), dict) and array.get("storage_type") == IN_SHAR


def custom_recording(sample: Sample, name: str, value: Mapping[str, Any], file: File, *, aligned: bool) -> Sample:
    """The clip that Lhotse loads for the field `name`. If it is to be `aligned`, the whole of its recording."""
    if "sources" not in value:
        raise malformed(f"{value!r:.80} names no audio")
    _refuse_in_mix(sample, "recording")
    if lies_in_shar(value):  # it has been cut, transformed and reduced to its channels already
        return Sample(name, fields={OWN_CHANNEL: "mean"}, source=_member(sample, name))
    recording, fields = parsed(value, Recording, "a recording"), held_fields(sample)
    if (selected := fields.get(f"{name}_channel_selector")) is None:
        selected = [channel for source in recording.sources for channel in source.channels]
    path, channel = recording.file_of(parsed(selected if type(selected) is list else [selected], list[int], "channels"))
    clip = Sample(name, fields={OWN_CHANNEL: "mean" if channel is None else channel}, source=file(path))
    start, seconds = 0.0, recording.duration
    if not aligned and not fields.get(f"{name}_unaligned"):
        offset, duration = edits_of(sample).whole
        start, seconds = offset or 0.0, duration or seconds
        clip.offset, clip.duration = recording.offset_of(start, seconds), seconds
    return with_transform(clip, transform) if (transform := transform_in(recording, start, seconds)) else clip


def custom_array(sample: Sample, name: str, value: Mapping[str, Any], file: File) -> StoredArray:
    """The `Array` or `TemporalArray` in the field `name`."""
    if "storage_type" in value:
        return _stored(sample, name, parsed(value, Array, "an array"), file)
    if "array" not in value:
        raise malformed(f"{value!r:.80} names no array")
    _refuse_in_mix(sample, "TemporalArray")
    temporal = parsed(value, _TemporalArray, "a TemporalArray")
    array = _stored(sample, name, temporal.array, file)
    start = None if sample.origin and sample.origin.shard else temporal.start  # in Shar, the cut's own start is lost
    return Temporal(array, temporal.temporal_dim, round(1 / temporal.frame_shift, 9), start, array.blob)


def _stored(sample: Sample, name: str, array: Array, file: File) -> StoredArray:
    return ArrayFile(_member(sample, name)) if array.storage_type == IN_SHAR else array.stored(file)


def _member(sample: Sample, name: str) -> Blob:
    if not isinstance(member := held_fields(sample).get(member_field(name)), Attachment):
        raise DataError(f"no tar of the field {name!r} has a member for this cut", reason="missing extra")
    return member.content


def _refuse_in_mix(sample: Sample, noun: str) -> None:
    if combination_of(sample):
        raise unsupported(f"a custom {noun} in a MixedCut", "save the cuts unmixed, and pad or mix them with stages")
