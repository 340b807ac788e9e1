"""`MixedCut` and `PaddingCut`, as samples whose first edit is a `Mix`."""

from __future__ import annotations

from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from asrdata.audio.transform import Transform
from asrdata.formats.lhotse.schema import Cut, parsed, parsed_cut
from asrdata.formats.lhotse.transcript import described, transcript_of
from asrdata.formats.lhotse.transforms import checked_rate, transform_in
from asrdata.formats.shared.listing import Utterance
from asrdata.formats.shared.rows import as_name, as_seconds
from asrdata.model.sample import Origin, Sample
from asrdata.model.segments import UNTIMED, Segment, by_start
from asrdata.model.timeline import TimeMap
from asrdata.stages.decode import OWN_CHANNEL
from asrdata.stages.edits import with_transform
from asrdata.stages.edits.combinations import MUTED, Mix, combined
from asrdata.storage.folders import Root
from asrdata.storage.table import malformed, unsupported

MIXED, _PADDING = KINDS = "MixedCut", "PaddingCut"
_MOST_DEPTH = 20
_MOST_DECIBELS = 300


class _Track(msgspec.Struct):
    cut: dict[str, Any]
    type: str | None = None
    offset: float = 0.0
    snr: float | None = None
    is_snr_reference: bool = False
    mute: bool = False

    @property
    def kind(self) -> object:
        return self.type or self.cut.get("type", "MonoCut")


class _MixedCut(msgspec.Struct):
    tracks: list[_Track]
    transforms: list[dict[str, Any]] | None = None
    snr_reference: _Track | None = None
    """Some releases of Lhotse keep a muted reference here."""


class _PaddingCut(msgspec.Struct):
    duration: float
    sampling_rate: int
    num_samples: int | None = None


class _FilePlan(NamedTuple):
    """How to make the audio of a cut of one file. An index stores it as a list."""

    name: str
    offset: float | None
    seconds: float
    sample_rate: int
    channel: int | None
    transform: Transform | None


class _MixPlan(NamedTuple):
    """The arguments of a `Mix`, with the plan of each of its clips."""

    clips: list[_FilePlan | _MixPlan]
    starts: list[float]
    snrs: list[float | None]
    seconds: float
    reference: int
    sample_rate: int


class _Heard(NamedTuple):
    """A cut of one file that is audible in a mix, from `start` on."""

    start: float
    cut: Cut
    row: dict[str, Any]


def read_mix(line: int, row: dict[str, Any]) -> tuple[Utterance, list[str]]:
    """The cut, and the notes on its text. Where tracks have the same custom field, the first one's counts."""
    plan, heard = _plan(row, row["type"], 0)
    if not plan.seconds:
        raise malformed("duration is 0")
    own, segments, notes, supervisions, custom = [], list[Segment](), [], [], dict[str, Any]()
    for start, cut, track in heard:
        transcript = transcript_of(cut)
        own += [replace(each, start=each.start + start) for each in transcript.own]
        segments += TimeMap(0.0, cut.duration, plan.seconds, at=start).segments(transcript.segments)
        notes += transcript.notes
        for each, stored in zip(cut.supervisions, track.get("supervisions", ()), strict=True):
            supervisions.append(stored | {"start": round(each.start + start, 8)})
        custom = (cut.custom or {}) | custom
    text, language, fields = described(sorted(own, key=lambda each: each.start), custom, supervisions, plan.seconds)
    if heard:
        fields["recording_id"] = heard[0].row["recording"]["id"]
    utterance = Utterance(line, as_name("id", row.get("id")), "", text, fields, language, None, plan.seconds)
    timed = sorted(segments, key=by_start)
    return utterance._replace(sample_rate=plan.sample_rate, detail=plan, segments=timed), list(dict.fromkeys(notes))


def with_mix(sample: Sample, plan: list[Any], root: Root) -> Sample:
    """Make a new sample the mix of a stored plan, and return it."""
    plans, *rest = plan
    combined(sample, Mix(tuple(_clip(sample, each, root) for each in plans), *rest))
    sample.segments = UNTIMED  # those of its tracks are stored with the row
    return sample


def _clip(mix: Sample, plan: list[Any], root: Root) -> Sample:
    if not isinstance(plan[0], str):
        return with_mix(Sample(mix.id, sample_rate=plan[-1], origin=mix.origin), plan, root)
    name, offset, seconds, rate, channel, transform = plan
    origin = replace(mix.origin or Origin(), member=name)
    fields = {} if channel is None else {OWN_CHANNEL: channel}
    clip = Sample(mix.id, None, None, offset, seconds, rate, fields, origin)
    clip = clip.replace(source=root.locate(name, origin))
    return with_transform(clip, Transform(*transform)) if transform else clip


def _plan(row: dict[str, Any], kind: object, depth: int) -> tuple[_FilePlan | _MixPlan, list[_Heard]]:
    if kind == MIXED:
        return _mix_plan(parsed(row, _MixedCut), depth)
    if kind == _PADDING:
        padding = parsed(row, _PaddingCut)
        if padding.num_samples is None:
            raise unsupported("a PaddingCut that pads only features")
        return _MixPlan(
            [], [], [], as_seconds("duration", padding.duration), 0, checked_rate(padding.sampling_rate)
        ), []
    cut, recording = parsed_cut(row, kind)
    start, seconds = as_seconds("start", cut.start), as_seconds("duration", cut.duration)
    (name, channel), rate = recording.file_of(cut.channel), checked_rate(recording.sampling_rate)
    offset, transform = recording.offset_of(start, seconds), transform_in(recording, start, seconds)
    return _FilePlan(name, offset, seconds, rate, channel, transform), [_Heard(0.0, cut, row)]


def _mix_plan(mix: _MixedCut, depth: int) -> tuple[_MixPlan, list[_Heard]]:
    if mix.transforms:
        names = ", ".join(str(each.get("name")) for each in mix.transforms)
        raise unsupported(f"a MixedCut with transforms of its own ({names})", "save its audio with save_audios")
    if not mix.tracks or depth == _MOST_DEPTH:
        raise malformed(f"its mixes are over {_MOST_DEPTH} deep" if mix.tracks else "a MixedCut has no tracks")
    tracks = mix.tracks + ([replace(mix.snr_reference, is_snr_reference=True, mute=True)] if mix.snr_reference else [])
    audible = [each for each in tracks if not each.mute] or tracks
    reference = _reference(tracks)

    clips, starts, snrs, heard = list[_FilePlan | _MixPlan](), list[float](), list[float | None](), list[_Heard]()
    seconds, number = 0.0, 0
    for track in audible:
        (clip, inner), start = _plan(track.cut, track.kind, depth + 1), as_seconds("a track's offset", track.offset)
        seconds = max(seconds, round(start + clip.seconds, 8))
        heard += [each._replace(start=each.start + start) for each in inner]
        number = len(clips) if track is reference else number
        clips.append(clip)
        starts.append(start)
        snrs.append(None if track is reference is audible[0] else _snr(track))  # Lhotse leaves that one's level alone
    if not any(track is reference for track in audible):
        number = len(clips)
        clips.append(_plan(reference.cut, reference.kind, depth + 1)[0])
        starts.append(0.0)
        snrs.append(MUTED)
    if len(rates := {clip.sample_rate for clip in clips}) > 1:
        raise unsupported(f"a mix of the sample rates {sorted(rates)}")
    return _MixPlan(clips, starts, snrs, seconds, number, *rates), heard


def _reference(tracks: list[_Track]) -> _Track:
    """The track whose power the others' SNRs refer to."""
    marked = [each for each in tracks if each.is_snr_reference]
    unscaled = [each for each in tracks if each.snr is None and each.kind != _PADDING]
    if not (marked or unscaled) and any(each.snr is not None for each in tracks):
        raise malformed("every track has an snr, and none is the reference for it")
    return (marked or unscaled or tracks)[0]


def _snr(track: _Track) -> float | None:
    if track.snr is not None and not abs(track.snr) <= _MOST_DECIBELS:
        raise malformed(f"a track's snr is {track.snr}, not a number of decibels")
    return track.snr
