"""Decoding audio.

The common shapes of each codec have a fast decoder in `asrdata.audio`. A library takes the rest, and any file that
shows a sign of damage. Which one runs depends only on the file and the settings. Lengths and alignment are the
library's.

- WAV: 16 bits. The samples are identical to the library's.
- FLAC: 8 or 16 bits, mono or stereo. Checksums are checked, and the samples are identical to the library's.
- MP3: Layer III at any sample rate and bit rate, within 0.0001 of the library. Intensity stereo, mixed blocks, free
  format and Layers I and II are left to the library. An MP3 that is read from its start, as one channel and at a lower
  rate, goes from its subbands to that rate in one step.
- Opus, with the `av` extra: mono or stereo, by PyAV's libopus, within 0.0001 of the library. Checksums are checked.
  Empty frames and changes to or from CELT are left to the library, unless a whole file is read at 48 kHz.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import torch
from cytoolz import dissoc
from msgspec import Meta

from asrdata.audio.decode import Frames, locate, open_recording, select_channel
from asrdata.audio.recording import Recording, check_size
from asrdata.audio.wav import Pcm16
from asrdata.errors import ConfigError, DataError
from asrdata.model.compact import held_fields
from asrdata.model.component import Component, Scope, Trait
from asrdata.model.context import current
from asrdata.model.sample import Sample, Span, place
from asrdata.model.segment_fields import refuse_unfollowed
from asrdata.model.segments import UNTIMED, Untimed
from asrdata.model.stage import Decoding, SampleStage
from asrdata.model.tensors import ExtraAudio
from asrdata.stages.edits import as_stated, combination_of, edited, edits_of, own_edits
from asrdata.stages.edits.combinations import Combination, Mix, add_sound, combined, exactly
from asrdata.stages.edits.rendering import read_audio, take_leading
from asrdata.stages.edits.settling import settled
from asrdata.stages.edits.steps import Cut, Edit, exact_edits, resampled
from asrdata.stages.extras import Extent, clip_of, load_extras
from asrdata.stages.inputs import audio_of
from asrdata.storage.blob import Blob
from asrdata.storage.parquet import Cell
from asrdata.storage.ranges import Range, Read, whole_member
from asrdata.storage.sources import as_blob
from asrdata.validation import check_integer, check_text

_LEAST_RATE, _MOST_RATE = 1_000, 768_000
BYTES_A_SECOND = 48_000
"""A guess at the size of audio that has not been fetched yet."""
OWN_CHANNEL = "_channel"
"""The field that says which channel of its file a sample is. `Decode` then takes that channel, and not the mean."""
WITHOUT_FIELD = "row without the channel field"
"""How the note begins for a row that lacks the field which `channel` names."""


@dataclass(frozen=True)
class Decode(SampleStage, in_recipes=True):
    """Read the audio of each sample from its source into `audio`, and load its `extras`.

    It is a load stage, and so is every stage after it. Put shuffling and batching before it: after it they are a
    `ConfigError`. It always starts from the source, so it is refused after a stage that changes the sound.

    **Formats** are told by content, whatever a file is called, and ID3 tags are passed over.

    - It reads what soundfile reads: FLAC, MP3, Opus, Vorbis, SPHERE and more, and WAV of any depth, also µ-law, A-law,
      RF64 and with placeholder sizes. Bytes after a WAV's data are ignored. An MP3 may begin inside a frame, or with up
      to 64 KiB of padding.
    - M4A, AAC, WebM and shortened SPHERE need the `av` extra. Opus is faster with it, and without it the first Opus
      file logs a warning. Opus in Ogg comes at its original rate, and in WebM at 48 kHz.
    - Chained Ogg streams are refused. So is shortened µ-law or A-law SPHERE, which `sph2pipe` converts.

    **The part that is read** depends on the sample's `offset` and `duration`. Seconds become samples as in Lhotse: the
    product is rounded to 8 decimals, and then halves go up.

    | `offset` | `duration` | Result |
    |---|---|---|
    | none | none, or within 0.2 s of the file's length | The whole file |
    | none | shorter | The start of the file, noted in the report if the row has text |
    | any, 0 included | given or none | That segment, read by seeking |
    | any or none | runs past the end | Clamped, and noted in the report |
    | past the end | | An error |

    - The first segment of an MP3 costs a scan of its frames, which is stored for a file of over a minute.
    - Segments cost more where a format cannot seek exactly. Shortened SPHERE, GSM and Vorbis in WebM are decoded from
      the start, and a FLAC that was written to a pipe is decoded whole.
    - A segment of Opus or AAC is close to that part of a full decode, but not identical. A segment of an MP3 is clipped
      at ±1.

    **The first use is slower.** The fast decoders, like the features, are Numba kernels. Each is compiled when it is
    first needed, in 1 to 7 s, by one process while the others wait. It is then cached for each kind of processor, in
    the first writable one of `NUMBA_CACHE_DIR`, the package's folder, the home folder and the temporary folder. A
    worker that has not inherited Numba takes about a second to load it, so keep workers persistent if epochs are short.
    With `NUMBA_DISABLE_JIT=1`, libraries decode everything, and features are refused.

    Args:
        sample_rate: The rate in Hz to resample to, with soxr. None keeps each file's own rate.
        channel: "mean", an index from 0, "all" for audio of shape `(channels, samples)`, or the name of a field that
            holds one of those. A row without that field gets the default, and is noted in the report. If no row of the
            first window has the field, a warning is logged. If no row has it at all, `check` finds a fault, and an
            epoch on one lane ends in an error.

    Examples:
        ```python
        sample = next(iter(ad.corpus(".").then(ad.Decode(sample_rate=8_000))))
        assert sample.audio.shape == (round(sample.duration * 8_000),)
        ```
    """

    sample_rate: Annotated[int, Meta(ge=_LEAST_RATE, le=_MOST_RATE)] | None = None
    channel: int | str = "mean"
    _into_batch: bool = field(default=False, repr=False, compare=False, kw_only=True)

    scope = Scope.LOAD
    on_clips = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.channel, str):
            check_text("channel", self.channel)
        else:
            check_integer("channel", self.channel, least=0)

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.sample_rate, self.channel, self._field)

    @property
    def _field(self) -> str | None:
        return str(self.channel) if _as_channel(self.channel) is None else None

    def before_collate(self) -> Decode:
        """Let `collate` convert 16-bit WAV straight into the batch, which saves a third of the time."""
        return replace(self, _into_batch=True)

    @functools.cached_property
    def _in_full(self) -> Decode:
        """The same without `before_collate`, for clips that are worked on further."""
        return replace(self, _into_batch=False)

    def check_after(self, earlier: Component) -> None:
        if Trait.CHANGES_SOUND in earlier.traits:
            raise ConfigError(
                f"Decode reads the source afresh, which would undo {earlier.label}: move {earlier.label} after it"
            )

    def remote_reads(self, sample: Sample) -> list[Range | Read]:
        if sample._edits is None and not sample._attached and not getattr(sample.source, "is_remote", False):
            return []
        reads = self._extra_reads(sample)
        if combination := combination_of(sample):
            return reads + [read for clip in combination.clips for read in self.remote_reads(clip)]
        return reads + source_reads(sample, self.apply)

    def _extra_reads(self, sample: Sample) -> list[Range | Read]:
        reads: list[Range | Read] = []
        for extra in (each for each in sample._attached if each.source is not None):
            if isinstance(extra, ExtraAudio) and not extra.is_timed:
                reads += self._for_others(sample).remote_reads(clip_of(extra))
            else:
                blob = clip_of(extra).source if isinstance(extra, ExtraAudio) else extra.source and extra.source.blob
                stand_in = sample.replace(source=blob, offset=sample.offset if extra.is_timed else None)
                reads += source_reads(stand_in, lambda _: self.apply(sample))
        return reads

    def apply(self, sample: Sample) -> Sample:
        if sample._edits is None:
            audio, rate, offset, recording, frames = self._read(sample, (sample.offset, sample.duration), [])
            result = sample.replace(audio=audio, sample_rate=rate, offset=offset, duration=audio.shape[-1] / rate)
        elif combination := combination_of(sample):
            return self._combined(sample, combination)
        else:
            left = own_edits(sample)
            audio, rate, offset, recording, frames = self._read(sample, edits_of(sample).whole, left)
            for edit in left:
                audio, offset = edit.apply(audio, rate), edit.span(offset, audio.shape[-1] / rate)[0]
            result = _with_audio(sample, audio, rate, offset)
        if type(sample.segments) is not Untimed:
            result.segments = settled(sample, frames.length / recording.sample_rate, audio.shape[-1] / rate)
        if sample._attached:
            times = frames.start, frames.length, recording.frames
            self._load_extras(result, Extent(*(time / recording.sample_rate for time in times)))
        return result

    def with_extras(self, sample: Sample, clip: Extent | None = None) -> Sample:
        """Load only the extras. Without `clip`, the lengths of timed ones are held against the sample's duration."""
        offset, seconds = edits_of(sample).whole
        self._load_extras(result := sample.replace(), clip or Extent(offset or 0, seconds or 0))
        return result

    def _read(self, sample: Sample, span: Span, edits: list[Edit]) -> tuple[Any, int, float | None, Recording, Frames]:
        """Return the audio, its rate and its offset; and the recording, with the frames of the span in it.

        Leading cuts and changes of speed are removed from `edits` and done here.
        """
        if sample.source is None:
            raise DataError("it has no source to decode", reason="no audio")
        channel, offset = self._channel(sample), span[0]
        source = as_blob(sample.source)
        if sample.offset == 0:  # the start of what may be a long recording, so its size decides how it is read
            source = source.for_reading(whole=False)
        recording = as_stated(open_recording(source, whole=not offset and not sample.offset), sample)
        located = locate(recording, *span)
        if span[0] is None:
            refuse_unfollowed(sample, recording.frames / recording.sample_rate, recording.sample_rate)
            if sample.text and located.length < recording.frames:
                current().account.note("duration shorter than the file", sample)
        if edits:
            edits[:] = exact_edits(edits, located.length / recording.sample_rate)
        frames, speed = take_leading(edits, located, recording.sample_rate)
        if frames != located:
            offset = frames.start / recording.sample_rate

        rate = self.sample_rate or recording.sample_rate
        is_unchanged = not sample._edits and rate == recording.sample_rate and recording.channels == 1
        if self._into_batch and is_unchanged and channel in ("mean", 0) and isinstance(recording, Pcm16):
            check_size(frames.length)
            audio: Any = recording.unconverted(frames.start, frames.length)
        else:
            audio = read_audio(recording, frames, channel, rate, speed)
        if frames.clamped:
            current().report.notes["clamped segment"] += 1
        return audio, rate, offset and offset / speed, recording, located

    def _combined(self, sample: Sample, combination: Combination) -> Sample:
        """Decode the clips, combine them anew, and make the sample's edits on the result."""
        decode, clips = self._in_full.apply, list[Sample]()
        stated_rate = combination.sample_rate if isinstance(combination, Mix) else None
        for clip in combination.clips:
            try:
                clips.append(_track(clip, stated_rate) if stated_rate else decode(clip))
            except DataError as error:
                if clip.origin != sample.origin or clips:
                    error.args = (f"{combination.verb} with {place(clip)}: {error}",)
                raise
        first, combination = next(iter(combination.clips), sample), combination._replace(clips=tuple(clips))
        made = combined(Sample(sample.id, origin=sample.origin), combination)
        made.segments = UNTIMED  # `settled` works them out
        if not clips:
            add_sound(made, combination, stated_rate or self.sample_rate or sample.sample_rate or 0)
        if stated_rate or not clips:
            self._take_channel_and_rate(made, self._channel(sample))
        audio, rate = audio_of(made, self.label)
        seconds = audio.shape[-1] / rate
        edits = exact_edits(own_edits(sample), seconds)
        for edit in itertools.dropwhile(lambda each: isinstance(each, Cut) and each.keeps_all(seconds), edits):
            made = edited(made, edit, on_frames=False)
        result = _with_audio(sample, audio_of(made, self.label)[0], rate, made.offset)
        if type(sample.segments) is not Untimed:
            result.segments = settled(sample, seconds, result.duration or 0, combination)
        if sample._attached or made.extras:
            table = {extra.name: extra for extra in made._attached}
            result._attached = tuple(own if own.source else table.get(own.name, own) for own in sample._attached)
            result.extras = sample.extras | made.extras
            of_references = dissoc(clips[0].fields, *first.fields) if clips else {}
            result.fields = sample.fields | of_references
            self._load_extras(result, Extent(0, seconds))
        return result

    def _take_channel_and_rate(self, mix: Sample, channel: int | str) -> None:
        audio, rate = audio_of(mix, self.label)
        samples = torch.atleast_2d(audio).numpy().T
        if channel != "all":
            samples = select_channel(samples, channel if isinstance(channel, int) else None)
        mix.sample_rate = self.sample_rate or rate
        mix.audio = resampled(samples, rate, mix.sample_rate)

    def _load_extras(self, sample: Sample, clip: Extent) -> None:
        load_extras(sample, clip, lambda other: self._for_others(sample).apply(other), self._aligned_channel)

    def _for_others(self, sample: Sample) -> Decode:
        """For a sample's further clips, which get its rate."""
        rate = self.sample_rate or sample.sample_rate
        is_plausible = rate and _LEAST_RATE <= rate <= _MOST_RATE
        return Decode(rate if is_plausible else None, "all" if self.channel == "all" else "mean")

    def _aligned_channel(self, sample: Sample, other: Sample, channels: int) -> int | str:
        """The sample's own channel, unless its aligned audio is mono or names one of its own."""
        if self.channel == "mean" and OWN_CHANNEL in other.fields:
            return self._channel(other)
        return self._channel(sample) if channels > 1 or self.channel == "all" else "mean"

    def _channel(self, sample: Sample) -> int | str:
        key, value = channel_named(sample, self.channel)
        if key == OWN_CHANNEL and self.channel not in ("mean", OWN_CHANNEL):
            current().account.note(f"{WITHOUT_FIELD} {self.channel!r}", sample)
        if (channel := _as_channel(value)) is None:
            raise DataError(
                f'a channel is "mean", "all", an index or a field, and the field {key!r} holds {value!r}',
                reason="no such channel",
            )
        return channel


def channel_named(sample: Sample, channel: int | str) -> tuple[int | str, Any]:
    """Where the channel that `Decode(channel=...)` takes of a sample is named, and what stands there."""
    if isinstance(channel, int) or channel == "all":
        return channel, channel
    fields = held_fields(sample)
    if channel != "mean" and fields.get(channel) is not None:
        return channel, fields[channel]
    if channel != "mean" and channel not in fields and _as_channel(channel) is not None:  # such as "1" or "average"
        return channel, channel
    return OWN_CHANNEL, fields.get(OWN_CHANNEL, "mean")


def _track(clip: Sample, rate: int) -> Sample:
    """Decode a clip of a mix that a corpus states: its own channels, at the mix's rate and at its stated length."""
    decoded = Decode(rate, clip.fields.get(OWN_CHANNEL, "all")).apply(clip)
    audio = exactly(torch.atleast_2d(decoded.audio), clip.duration or 0, rate)
    return decoded.replace(audio=audio, duration=clip.duration)


def _as_channel(value: object) -> int | str | None:
    if (text := str(value).lower()).isdecimal():
        return int(text)
    return text if text in ("mean", "average", "all") else None


def _with_audio(sample: Sample, audio: torch.Tensor, rate: int, offset: float | None) -> Sample:
    """The edits are kept, so that a second Decode gives the same clip."""
    duration = audio.shape[-1] / rate
    edits = edits_of(sample)._replace(result=(offset, duration))
    return sample.replace(audio=audio, sample_rate=rate, offset=offset, duration=duration, _edits=edits)


def source_reads(clip: Sample, decode: Callable[[Sample], object] | None = None) -> list[Range | Read]:
    """How to fetch a clip's remote audio. Only a decoder knows where a segment lies, so that is decoded twice."""
    if not isinstance(source := clip.source, Blob) or not source.is_remote:
        return []
    if member := whole_member(source, is_segment=clip.offset is not None):
        return [member]
    size = (
        0 if isinstance(source, Cell) else round(BYTES_A_SECOND * (clip.duration or 10))
    )  # its row group holds a cell
    if clip.offset is None or isinstance(source, Cell):
        return [Read(functools.partial(source.for_reading, whole=True), size)]
    return [Read(functools.partial(decode, clip), size)] if decode else []
