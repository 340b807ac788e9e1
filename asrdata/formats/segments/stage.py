"""`AttachSegments`: finding each sample's recording in the catalog."""

from __future__ import annotations

import copy
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec.structs import replace

from asrdata.audio.decode import WHOLE_FILE_SLACK
from asrdata.errors import ConfigError, DataError, encodable
from asrdata.formats.segments.catalog import AMBIGUOUS, Entries, Entry, ambiguous, find_entries, open_catalog
from asrdata.formats.segments.files import list_files, name_of
from asrdata.formats.segments.folders import Mirror, fitting
from asrdata.formats.shared.stored_segments import stored_segments
from asrdata.model.compact import held_fields
from asrdata.model.component import FILES, Component, Trait
from asrdata.model.context import current
from asrdata.model.sample import Origin, Sample
from asrdata.model.segments import LazySegments, Segment, between
from asrdata.model.source import Survey
from asrdata.model.stage import Stage
from asrdata.stages.decode import channel_named
from asrdata.stages.duration import with_duration
from asrdata.stages.edits import combination_of, edits_of, transform_of, with_segments
from asrdata.stages.inputs import check_still_rows
from asrdata.storage.blob import FileBlob
from asrdata.storage.endings import AUDIO_NAME
from asrdata.storage.index import Index
from asrdata.storage.locations import is_local, is_pipe, nominal_path
from asrdata.storage.settings import settings
from asrdata.storage.sources import RemoteFile

MISSING = "no segments"
_ENDING = re.compile(r"\.[A-Za-z]\w{1,3}$")
"""Of a source that is not named as audio is, such as a video or an array."""
_OTHER_SPEED = re.compile(r"_[st]p\d")


@dataclass(frozen=True)
class AttachSegments(Stage, in_recipes=True):
    r"""Fill `sample.segments` from RTTM, CTM, STM, TextGrid, WebVTT, SRT or Whisper's JSON files.

    Put it before `Decode`, and before any stage that combines clips. The times in the files count from the start of
    the recording. A row that is a part of a recording gets the segments of that part. A segment that lies mostly
    outside it and has no word timings loses its text there.

    **Formats.** The ending of a file gives its format, in any letter case. Formats may be mixed, and files may be
    compressed. TextGrid, WebVTT and SRT need `pip install "asrdata[segments]"`.

    - `.rttm`: `SPEAKER` lines are segments, and `LEXEME` lines are words. NIST's other types are left out.
    - `.ctm`: Words, with a speaker if an eighth column has one. `sil`, `sp`, `<eps>`, `<sil>`, `[sil]`, `!SIL`,
      `<p:>`, `<s>`, `</s>` and `<b>` are silence, as they are in a TextGrid.
    - `.stm`: Segments, without their labels. `ignore_time_segment_in_scoring`, `inter_segment_gap` and
      `excluded_region` give no segment.
    - `.TextGrid`: The long or the short form. A tier called `words` or `s1 - words` holds words. One called
      `utterances`, `sentences`, `text` or `transcript` holds segments. The name of any other tier is a speaker. Empty
      intervals, and tiers of phones, syllables or points, are left out.
    - `.vtt`, `.srt`: One segment for each voice of a cue, without markup. Times inside a cue give words. Lines that
      YouTube repeats count once.
    - `.json`: The output of openai-whisper, faster-whisper, WhisperX and whisper.cpp (without its tokens), OpenAI's
      `verbose_json`, and the `chunks` of transformers. Words without times share the gap between their neighbours. A
      chunk without an end lasts until the next chunk, or until the end of the recording.

    RTTM, CTM and STM must be UTF-8. They may also be called plain `rttm`, `ctm` and `stm`, as in Kaldi. The other
    formats may be UTF-16 too. They are read whole, up to 256 MiB a file.

    **Words.** The words from `words`, and from any CTM in `paths`, replace a segment's own words. A word belongs to the
    segment that holds its midpoint, and gives that segment its text if it has none. A word outside all segments goes to
    one within a second whose text needs it. Otherwise it becomes a segment, so a CTM alone gives one segment for each
    word. A segment in `words` that has no word timings counts as one word.

    **Matching rows with files.** A row's recording is `fields["recording_id"]` if the files have that name. Otherwise
    it is the stem of the row's audio file or tar member. A whole recording is also found by its id, as in Kaldi's
    `wav.scp`. A clip that was cut out into its own file, as in Shar, has lost its offset. It needs times under its own
    name, and is a bad row if those of its recording go on after its end.

    - RTTM, CTM and STM are matched by their recording column, and the lines may be in any order. A file with one
      recording is also found by its own name.
    - Other formats are matched by the file's name: `a.srt`, `a.wav.json` and `a.en.vtt` are all for `a.wav`. A name
      without a language is preferred to a name with one.
    - An empty file means that nobody speaks: `segments` is `()`.
    - If one name is in several folders, the folders decide: `text/s1/1.srt` is for `audio/s1/1.wav`. If they do not
      decide, the row is bad.
    - Several files for one recording in one folder make the row bad. The exception is JSON, WebVTT and SRT with the
      same text, as Whisper writes them. They are preferred in that order.
    - A row that is one channel, or of which `Decode` takes one, gets the lines of that channel, if the file tells
      channels apart as `A` and `B`, `1` and `2`, or `0` and `1`.
    - Under the id of a recording whose speed Lhotse has changed, such as `a_sp0.9`, the times are the changed ones.

    **Bad rows.** With `on_error="skip"`, these errors cost only the rows of that recording.

    | Reason | Cause |
    |---|---|
    | `no segments` | No file has anything for the recording. See `missing` |
    | `malformed segments` | A line of the recording, or its file, cannot be read. The message says where and why |
    | `ambiguous segments` | Several files claim the recording, or its channel or its offset is unknown |

    A malformed line that fits no recording is an error too. With `on_error="skip"` the report notes it as
    `malformed line of segments`, again for each shard. The report also notes
    `segments shared by audio files of one name` and, if `words` is given, `segments without words` and
    `words without segments`. Recordings in the files that match no row are not reported.

    **Cost.** The files are listed when the stage is made. They are parsed once, one recording in memory at a time, into
    an index that is rebuilt when a file changes. All local files are watched for changes. Of more than 16 URLs, only
    the first and the last are. A planned sample holds only a reference into the index, and reading a part of a long
    recording loads only that part.

    Args:
        paths: The files of segments: a file, a folder, a pattern, a URL, or a list of them.
        words: Further files that hold the word timings, given in the same way.
        missing: What happens to a row if no file has anything for its recording. `"error"` makes it a bad row,
            `"filter"` filters it, and `"keep"` passes it on unchanged, with a note in the report.

    Examples:
        ```python
        from pathlib import Path

        Path("turns.rttm").write_text("SPEAKER clip_0_0 1 0.1 0.9 <NA> <NA> s1 <NA> <NA>\n")
        Path("words.ctm").write_text("clip_0_0 1 0.1 0.3 open\nclip_0_0 1 0.4 0.1 the\nclip_0_0 1 0.5 0.5 door\n")

        (sample,) = ad.corpus(".").then(ad.AttachSegments("turns.rttm", words="words.ctm", missing="filter"))
        assert [(each.speaker, each.text) for each in sample.segments] == [("s1", "open the door")]
        ```
    """

    paths: Any = field(metadata=FILES)
    words: Any = field(default=None, metadata=FILES)
    missing: Literal["error", "filter", "keep"] = field(default="error", kw_only=True)
    _listed: _Listed = field(init=False, repr=False, compare=False, metadata=FILES)
    _channel: int | str = field(default="mean", init=False, repr=False)
    """What a later `Decode` takes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "_listed", _Listed(self.paths, self.words))

    @property
    def traits(self) -> Trait:
        return Trait.TIMES | (Trait.NONE if self.missing == "filter" else Trait.ONE_TO_ONE)

    @property
    def files(self) -> tuple[str, ...]:
        return self._listed.files

    @property
    def identity(self) -> str:
        return f"{len(self._listed.words)} of words" if self._listed.words else ""

    def check_after(self, earlier: Component) -> None:
        check_still_rows(self.label, earlier)

    def followed_by(self, later: Stage) -> Stage:
        if not later.decoding:
            return self
        object.__setattr__(stage := copy.copy(self), "_channel", later.decoding.channel)
        return stage

    def prepare(self, survey: Survey) -> None:
        self._listed.index()

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        context, samples, index = current(), list(items), self._listed.index()
        recordings = list(map(_recordings, samples))
        ids = [(sample.id,) if sample.offset is None and "/" not in sample.id else () for sample in samples]
        sought = {name_of(recording) for own in recordings + ids for recording in own}
        for message in [message for name, message in index.summary["strays"] if name not in sought]:
            context.fail(DataError(message, reason="malformed line of segments"), rows=0)
        window = _Window(self._listed, index, find_entries(index, list(sought)), self._channel)
        for sample, own, by_id in zip(samples, recordings, ids, strict=True):
            try:
                result = window.attached(sample, by_id if window.knows(by_id) and not window.knows(own) else own)
            except DataError as error:
                if error.reason != MISSING or self.missing == "error":
                    context.fail(error, sample)
                elif self.missing == "filter":
                    context.report.filtered[context.stage] += 1
                else:
                    context.account.note(MISSING, sample)
                    yield sample
            else:
                yield result


class _Listed:
    """The files, as they were when the stage was made."""

    def __init__(self, paths: Any, words: Any) -> None:
        self.words = () if words is None else tuple(list_files(words))
        taken = set(self.words)
        self.paths = tuple(file for file in list_files(paths) if file not in taken)
        if not self.paths:
            raise ConfigError("paths and words name the same files: leave out words, or narrow it with a pattern")
        self.files, self.mirrors = self.paths + self.words, (Mirror(self.paths), Mirror(self.words))

    def index(self) -> Index:
        """Their catalog. They are looked at once in an iteration."""
        if self not in (seen := settings().seen):
            seen[self] = open_catalog(self.paths, self.words)
        index: Index = seen[self]
        return index


class _Window:
    """What the catalog has for the samples in hand."""

    def __init__(self, listed: _Listed, index: Index, entries: dict[str, Entries], channel: int | str) -> None:
        self._listed, self._index, self._entries, self._channel = listed, index, entries, channel
        self._found: dict[tuple[str, ...], Entry] = {}
        self._takers: dict[tuple[int, str], str] = {}

    def knows(self, recordings: tuple[str, ...]) -> bool:
        return any(name_of(each) in self._entries for each in recordings)

    def attached(self, sample: Sample, recordings: tuple[str, ...]) -> Sample:
        if combination_of(sample):
            raise DataError("it is made of several clips, so it has no one recording", reason="combined sample")
        if (entry := self._found.get(recordings)) is None:
            entry = self._found[recordings] = self._entry(sample, recordings)
        segments = self._segments(entry, channel_named(sample, self._channel)[1])
        sample = with_duration(sample)[0]
        offset, seconds = edits_of(sample).whole
        is_by_id = self._is_by_recording_id(sample, recordings)
        if is_by_id and offset is None and _go_on_after(segments, sample):
            if self.knows(recordings[1:]):
                return self.attached(sample, recordings[1:])
            cause = f"the segments of {recordings[0]!r} go on after its end, so it seems cut out of that recording"
            raise DataError(f"{cause} at an unknown time. Give it segments under its own name", reason=AMBIGUOUS)
        if self._listed.words and None in (entry.file, entry.words_file):
            current().account.note("words without segments" if entry.file is None else "segments without words", sample)
        if entry.is_open and offset is None and seconds:
            segments = _Ending(segments, seconds)
        return with_segments(sample, segments, are_transformed=is_by_id and bool(_OTHER_SPEED.search(recordings[0])))

    def _is_by_recording_id(self, sample: Sample, recordings: tuple[str, ...]) -> bool:
        """Whether the files have it under its `recording_id`, which is not the name of its audio."""
        first, *others = recordings
        is_given = first == str(held_fields(sample).get("recording_id"))
        return is_given and self.knows((first,)) and name_of(first) not in map(name_of, others)

    def _entry(self, sample: Sample, recordings: tuple[str, ...]) -> Entry:
        if not (known := [each for each in recordings if name_of(each) in self._entries]):
            names = " or ".join(map(repr, dict.fromkeys(map(name_of, recordings))))
            raise DataError(f"no file of segments has anything for the recording {names}", reason=MISSING)
        entries, audio = self._entries[name_of(known[0])], recordings[-1]
        own: str | None = next(iter(entries))
        if len(entries) > 1:
            fits = (fitting(entries, encodable(each.rpartition("/")[0])) for each in recordings)
            own = next(filter(None, fits), None)
        if own is None:
            files = [file for each in entries.values() for file, _ in self._files(each)[:1]]
            raise ambiguous(files, "name only one of them, or put each in a folder that is called as its audio's")
        if (entry := entries[own]).fault:
            raise DataError(entry.fault[0], reason=entry.fault[1])
        if name_of(known[0]) in (name_of(audio), name_of(_ENDING.sub("", audio))):
            self._check_owner(sample, entry, audio)
        return entry

    def _check_owner(self, sample: Sample, entry: Entry, audio: str) -> None:
        """Another audio file of the same name may be the one that is meant."""
        for file, mirror in self._files(entry):
            twin = mirror.twin(file, audio)
            if twin and (not isinstance(sample.source, FileBlob) or os.path.exists(twin)):
                raise DataError(f"{file} is for {twin}, and no other file has its {name_of(audio)!r}", reason=MISSING)
        if self._takers.setdefault((id(entry), name_of(audio)), audio) != audio:
            current().account.note("segments shared by audio files of one name", sample)

    def _files(self, entry: Entry) -> list[tuple[str, Mirror]]:
        listed, numbers = self._listed, (each for each in (entry.file, entry.words_file) if each is not None)
        return [(listed.files[number], listed.mirrors[number >= len(listed.paths)]) for number in numbers]

    def _segments(self, entry: Entry, channel: object) -> Sequence[Segment]:
        if entry.channels is None or not str(channel).isdecimal():
            return stored_segments(self._index, entry.handle)
        if not entry.channels:
            cause = f"it is one channel, and those in {self._files(entry)[0][0]} are neither numbers nor A, B and so on"
            raise DataError(cause, reason=AMBIGUOUS)
        handle = entry.channels.get(int(str(channel)))
        return stored_segments(self._index, handle) if handle else ()


def _go_on_after(segments: Sequence[Segment], sample: Sample) -> bool:
    """Whether one starts after the end of the sample's audio, at its file's speed and at its own."""
    speed = transform.speed if (transform := transform_of(sample)) else 1
    end = (edits_of(sample).whole[1] or 0) * max(speed, 1) + WHOLE_FILE_SLACK
    return any(each.start > end for each in between(segments, end, math.inf))


class _Ending(LazySegments):
    """Segments of which the last lasts as long as the recording."""

    __slots__ = ()

    def __init__(self, segments: Sequence[Segment], seconds: float) -> None:
        super().__init__(_ended, segments, seconds)

    def between(self, start: float, end: float) -> Iterable[Segment]:
        segments, seconds = self.made_by.args
        return _ended(between(segments, start, end), seconds)


def _ended(segments: Iterable[Segment], seconds: float) -> list[Segment]:
    return [replace(each, end=max(each.start, seconds)) if each.end == math.inf else each for each in segments]


def _recordings(sample: Sample) -> tuple[str, ...]:
    """Its `recording_id`, if it has one, and then the path of its audio. With neither, its id."""
    origin, source = sample.origin or Origin(), sample.source
    audio = origin.member
    if isinstance(source, FileBlob):
        audio = os.path.abspath(source.path)
    elif isinstance(source, RemoteFile) and (audio is None or not is_local(audio) or is_pipe(source.location)):
        audio = nominal_path(source.location)
    given = held_fields(sample).get("recording_id")
    bare = _ENDING.sub("", audio) if audio and not AUDIO_NAME.search(audio) else None
    return tuple(str(each) for each in (given, bare, audio) if each is not None) or (sample.id,)
