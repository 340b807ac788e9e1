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
    """Let `Decode` load a second waveform into `extras[name]`, such as clean speech beside noisy speech.

    The waveform has the sample's rate. Put the stage before `Decode`, `JoinClips` and `OverlapClips`. Only the worker
    that owns a batch reads the files, and remote files are read ahead with the audio. Stored codes, cached features and
    audio in memory get their extras without a `Decode`.

    | The field may hold | For example |
    |---|---|
    | A path or URL | `"clean/a.flac"` |
    | A member of the sample in a WebDataset | `AttachAudio("clean", "clean.flac")` for `a.clean.flac` |
    | The name of another member of the row's tar | `"a_target.wav"` in a tarred NeMo row |
    | A Parquet cell of audio, or of a file's bytes | The column `clean` of `hf_parquet(path, audio_column="noisy")` |
    | A Lhotse custom recording | See `lhotse_cuts` |

    A relative path starts where the row's audio path starts, or else in the working directory. A field that is missing
    or empty makes a bad row, with the reason `missing extra`. A missing or damaged file does too, with the same reasons
    as the main audio.

    **Aligned audio** is a timed extra, and comes out exactly as long as the sample's audio. It is cut at the same
    samples, resampled for a change of speed, and padded with silence. In an overlap it is added up with the gains of
    the audio. It gets the channel that `Decode` chooses, unless it is mono.

    The stored waveform must be as long as the clip or, if the clip is a part of a recording, as the whole recording.
    After `cached`, and beside stored codes, it must be as long as the clip. If it is off by more than 0.05 s, the row
    is bad, with the reason `extra of the wrong length`. Only the part that is kept is read. `check` loads each extra
    and compares its length; its quick mode reads only the start of a timed one.

    **Other audio** stays whole. It is mixed to mono, except with `Decode(channel="all")`.

    Args:
        name: The key in `extras`.
        field: The field of the row that holds or names the audio, in any letter case. Without it, `name` is used.
        aligned: Whether the waveform runs in step with the sample's audio, and so must follow its edits.

    Examples:
        ```python
        from pathlib import Path

        import numpy as np
        import soundfile

        soundfile.write("clean.wav", clean := 0.1 * np.sin(np.arange(32_000) / 9), 16_000)
        soundfile.write("noisy.wav", clean + 0.01 * np.random.randn(32_000), 16_000)
        Path("pair.json").write_text('{"audio_filepath": "noisy.wav", "duration": 2, "text": "", "clean": "clean.wav"}')

        pairs = ad.nemo("pair.json").then(ad.AttachAudio("clean", aligned=True), ad.Truncate(1.5, keep="random"))
        (batch,) = pairs.then(ad.BatchBySize(8), ad.Decode(24_000))
        assert batch.extras["clean"].shape == batch.audio.shape == (1, 36_000)
        ```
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
    """Let `Decode` load an array into `extras[name]`, such as self-supervised units or a speaker's vector.

    The field may hold:

    - Numbers or lists of numbers, also as text: `[3, 3, 17]` or `"3 3 17"`. They give int64 or float32.
    - A `.npy` file of numbers, named in any way that `AttachAudio` takes: a path, a URL, a tar member or a Parquet
      cell. It is never unpickled. The array keeps its type if that can hold `pad_value`.
    - A Lhotse custom array. See `lhotse_cuts`.

    The place of the stage, the reading of files and the bad rows are as for `AttachAudio`.

    **With a `frame_rate`** the array is a timed extra, and its first axis is time. Its stored length is checked like
    that of aligned audio, but may be off by 0.05 s or two frames, whichever is more. It keeps that length until an
    edit, and then has the length of the sample, to the nearest frame.

    | Edit | Effect |
    |---|---|
    | A cut | Cuts that come after this stage move to the edges of its frames |
    | A change of speed | The nearest frame is taken, with no interpolation. Roundings do not add up over edits |
    | Padding, and gaps in a join | Filled with `pad_value` |
    | An overlap | The frame of the earlier clip is taken, unless that is all `pad_value` |

    With arrays of several frame rates, cuts fall on the edges that all share, such as every 40 ms for 50 and 75 Hz. If
    those edges are over 0.2 s apart, the coarsest array decides, and the others take their nearest frame.

    Args:
        name: The key in `extras`.
        field: The field of the row that holds or names the array, in any letter case. Without it, `name` is used.
        frame_rate: The number of frames in a second. Without it the array stays whole, unless it is Lhotse's
            `TemporalArray`, which has its own rate.
        pad_value: What fills the frames that padding adds, also in a batch.

    Examples:
        ```python
        import torch

        clip = ad.Sample("a", audio=torch.zeros(32_000), sample_rate=16_000, fields={"km": list(range(100))})
        (sample,) = ad.Pipeline([clip]).then(ad.AttachArray("units", "km", frame_rate=50), ad.Truncate(1.5))
        assert sample.extras["units"].shape == (75,)
        ```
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
