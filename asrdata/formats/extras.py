"""Attaching further audio and arrays: finding what a row's field names. `Decode` loads it."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from dataclasses import field as argument
from typing import Annotated, Any

from msgspec import Meta

from asrdata.errors import DataError, listing
from asrdata.formats.lhotse.custom import custom_array, custom_recording
from asrdata.formats.shared.header import heading
from asrdata.formats.shared.rows import find_key
from asrdata.model.compact import CompactValue, held_fields
from asrdata.model.component import Component, Trait
from asrdata.model.conversation import check_is_clip
from asrdata.model.sample import Origin, Sample, attached, place
from asrdata.model.stage import SampleStage
from asrdata.model.tensors import Extra, ExtraArray, ExtraAudio
from asrdata.stages.decode import Decode
from asrdata.stages.duration import with_duration
from asrdata.stages.edits import clips_of
from asrdata.stages.inputs import check_still_rows
from asrdata.storage.arrays import NpyFile, Numbers, StoredArray
from asrdata.storage.blob import Attachment, Blob, FileBlob
from asrdata.storage.locations import beside, is_local
from asrdata.storage.sources import RemoteFile, as_blob, locate
from asrdata.storage.table import malformed
from asrdata.validation import Flag, Number, Text

_NUMBERS = re.compile(r"\s*\[[^\]]*\d.*\]\s*|[-+\d.eE]*\d(?:[\s,]+[-+\d.eE]+)*\s*", re.S)


@dataclass(frozen=True)
class _Attach(SampleStage):
    name: Text
    field: Text | None = None

    traits = Trait.ONE_TO_ONE

    @property
    def attaches(self) -> str:
        return self.field or self.name

    def check_after(self, earlier: Component) -> None:
        check_still_rows(self.label, earlier)

    def extra(self, sample: Sample, key: str, value: Any) -> Extra:
        """The row of the table of tensors that the value of the field `key` stands for."""
        raise NotImplementedError

    def apply(self, sample: Sample) -> Sample:
        check_is_clip(sample, self.label)
        fields = held_fields(sample)
        key = self.attaches if self.attaches in fields else find_key(tuple(fields), (heading(self.attaches),))
        if (value := fields.get(key or "")) is None or (isinstance(value, str) and not value.strip()):
            found = "is empty" if key else f"is missing; it has {listing(fields) or 'none'}"
            raise DataError(f"its extra {self.name!r}: the field {self.attaches!r} {found}", reason="missing extra")
        if isinstance(value, CompactValue) and isinstance(expanded := value.value(), Mapping):
            value = expanded  # a list of numbers stays compact until it is loaded
        try:
            extra = self.extra(sample, key or "", value)
        except DataError as error:
            error.args = (f"its extra {self.name!r}: {error}",)
            raise
        sample = attached(with_duration(sample)[0] if extra.is_timed else sample, extra)
        return Decode().with_extras(sample) if sample._tensors() else sample  # no Decode need follow


@dataclass(frozen=True)
class AttachAudio(_Attach, in_recipes=True):
    """Let `Decode` load a second waveform into `extras[name]`, at the sample's rate.

    `field`, by default `name`, holds a path or URL, a tar member, a Parquet cell or a Lhotse custom recording.
    Audio that is `aligned` is as long as the clip or its recording, and follows every cut, speed, padding and join.
    """

    aligned: Flag = argument(default=False, kw_only=True)

    def extra(self, sample: Sample, key: str, value: Any) -> ExtraAudio:
        if (blob := _blob(sample, value)) is not None:
            return ExtraAudio(self.name, Sample(self.name, source=blob), self.aligned)
        if isinstance(value, Mapping):
            clip = custom_recording(sample, key, value, functools.partial(_file, sample), aligned=self.aligned)
            return ExtraAudio(self.name, clip, self.aligned)
        raise malformed(f"{self.attaches} is {value!r:.80}, which names no audio")


@dataclass(frozen=True)
class AttachArray(_Attach, in_recipes=True):
    """Let `Decode` load an array into `extras[name]`.

    `field`, by default `name`, holds a list of numbers, a Lhotse custom array, or a `.npy` file as a path, a URL, a tar
    member or a Parquet cell. With a `frame_rate` its first axis is time: it follows every cut, speed, padding and join,
    and cuts fall on the edges of its frames. `pad_value` fills the frames that padding adds, also in a batch.
    """

    frame_rate: Annotated[float, Meta(ge=0.01, le=768_000)] | None = argument(default=None, kw_only=True)
    pad_value: Number = argument(default=0, kw_only=True)

    traits = Trait.ONE_TO_ONE | Trait.TIMES

    def extra(self, sample: Sample, key: str, value: Any) -> ExtraArray:
        array: StoredArray
        if isinstance(value, str) and _NUMBERS.fullmatch(value):
            array = Numbers(value)
        elif (blob := _blob(sample, value)) is not None:
            array = NpyFile(blob)
        elif isinstance(value, Mapping):
            array = custom_array(sample, key, value, functools.partial(_file, sample))
        else:
            array = Numbers(value)
        return ExtraArray(self.name, array, self.frame_rate or array.frame_rate, self.pad_value)


def _blob(sample: Sample, value: Any) -> Blob | None:
    """The file that a value is or names, also in the form of Hugging Face's audio cells."""
    if isinstance(value, Mapping) and value.keys() >= {"bytes", "path"}:
        value = value["bytes"] or value["path"]
    if isinstance(value, Attachment):
        return value.content
    if isinstance(value, str | os.PathLike):
        return _file(sample, os.fspath(value).strip())
    return as_blob(value) if isinstance(value, Blob | bytes) else None


def _file(sample: Sample, name: str) -> Blob:
    """A local file that is not where the row's audio paths start is looked for in the working directory."""
    location = locate(_start_of_paths(sample), name, place(sample))
    return FileBlob(location, fallback=name) if is_local(location) else RemoteFile(location)


def _start_of_paths(sample: Sample) -> str:
    """What was put before the path that the row gives for its audio, or else the folder of the row's file."""
    clip = next(iter(clips_of(sample)), sample)
    origin, source = clip.origin or Origin(), clip.source
    audio = source.path if isinstance(source, FileBlob) else source.location if isinstance(source, RemoteFile) else ""
    if origin.member and not os.path.isabs(origin.member) and audio.endswith(f"/{origin.member}"):
        return audio.removesuffix(origin.member)
    return beside(origin.manifest or origin.shard or "")
