"""Making one sample of several clips. Before `Decode` that is only planned."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta

from asrdata.errors import ConfigError, DataError
from asrdata.model.compact import held_fields
from asrdata.model.component import Component, Trait
from asrdata.model.context import current
from asrdata.model.sample import Sample
from asrdata.stages.augment.base import Range, checked_decibels, checked_range, random_between
from asrdata.stages.augment.length import ChangesCount, Seconds, measured
from asrdata.stages.duration import FindDuration
from asrdata.stages.edits import edited
from asrdata.stages.edits.combinations import Combination, Join, Mix, combined
from asrdata.stages.edits.steps import Cut
from asrdata.validation import check_number, check_text

_SEARCHED = 100
"""How many sets of speakers that wait for a partner are tried for one clip."""


@dataclass(frozen=True)
class JoinClips(ChangesCount, in_recipes=True):
    """Join short clips end to end, and their texts too.

    It adds each clip to the one before while the result stays within `max_seconds`. After `Shuffle`, that joins other
    clips in each epoch. Before it, that joins neighbours in the corpus, except with `Shuffle(reach="corpus")`, which
    always acts first. A join never spans two windows. A clip without a text is never joined to one with a text.

    The result has the id `a+b+c`, the fields on which its clips agree, the first clip's `origin`, and no `source`. If
    the audio is longer than the corpus states, it is still cut at `max_seconds`.

    In the report, each join lowers `added` by one, so `rows` stays the corpus's. A joined clip that is filtered or
    skipped later counts once. One bad file costs the whole joined clip, and the error names that file.

    It goes before any batching or load stage. A stage of your own that sets `offset` or `duration` between this stage
    and `Decode` is a `ConfigError`.

    Args:
        max_seconds: The longest duration of a joined clip, with its gaps.
        gap_seconds: The silence between two clips.
        separator: What goes between their texts.
        same: What clips must agree on to be joined: "language", or names of fields, as in `["language", "speaker"]`. An
            empty list mixes languages.
        probability: The chance that a clip takes part. The others pass as they are.

    Examples:
        ```python
        joined = ad.corpus(".").then(ad.Shuffle(), ad.JoinClips(8, gap_seconds=0.2), ad.Decode(sample_rate=16_000))
        assert any("+" in sample.id for sample in joined)
        ```
    """

    max_seconds: Seconds
    gap_seconds: float = 0.0
    separator: str = " "
    same: Sequence[str] = ("language",)

    traits = Trait.AUGMENTS | Trait.COMBINES

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("gap_seconds", self.gap_seconds, least=0, most=self.max_seconds)
        if not isinstance(self.separator, str):
            raise ConfigError(f"separator must be a string, not {self.separator!r}")
        names = tuple(self.same) if isinstance(self.same, list | tuple) else (self.same,)
        for name in names:
            check_text("each of same", name)
        object.__setattr__(self, "same", names)

    def check_after(self, earlier: Component) -> None:
        super().check_after(earlier)
        if Trait.GROUPS in earlier.traits:
            raise ConfigError(
                f"{self.label} could join a clip with the one that {earlier.label} has drawn for it: "
                f"move {earlier.label} after {self.label}"
            )

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        groups: list[list[Sample]] = []
        filling: dict[object, tuple[list[Sample], float]] = {}
        for sample in _with_true_durations(items, self.label):
            if (seconds := sample.duration or 0) >= self.max_seconds or not self._chooses(sample):
                groups.append([sample])
                continue
            group, end = filling.get(key := self._group_key(sample), ([], math.inf))
            if round(end := end + self.gap_seconds + seconds, 8) > self.max_seconds:
                groups.append(group := [])
                end = seconds
            group.append(sample)
            filling[key] = group, end
        yield from _each_as_one(groups, self._joined)

    def _group_key(self, sample: Sample) -> object:
        """What clips must share to be joined. All or none must have text, or the joined text would miss speech."""
        if missing := [name for name in self.same if name != "language" and name not in sample.fields]:
            raise ConfigError(f"JoinClips joins clips with the same {missing[0]!r}, a field that {sample.id!r} lacks")
        values = (sample.language if name == "language" else repr(sample.fields[name]) for name in self.same)
        return sample.text is None, sample.audio is None, *values

    def _joined(self, clips: list[Sample]) -> Sample:
        joined = _one_of(Join(tuple(clips), self.gap_seconds), self.separator)
        return edited(joined, Cut(self.max_seconds))  # in case the clips are longer than their stated durations


@dataclass(frozen=True)
class OverlapClips(ChangesCount, in_recipes=True):
    """Mix clips of different speakers so that they overlap, and keep each speaker's segments.

    It takes clips in their order of arrival, so put it after `Shuffle`, and before any batching or load stage. Each
    clip is used once. One that finds too few partners in its window is mixed with fewer, or passes as it is with a note
    in the report.

    A clip's speaker is its field `speaker`, or else the speakers of its segments. A clip with neither is bad input.

    The texts are joined in order of start. The id, the fields and the report are as for `JoinClips`.

    Args:
        speakers: The number of clips in a mix.
        ratio: How long before the previous clip's end each clip starts, as a share of the shorter of the two. A number,
            or a range to draw from.
        snr_db: How many decibels the mean power of each later clip lies below that of the first. A number, or a range
            to draw from.
        probability: The chance that a clip takes part. The others pass as they are.

    Examples:
        ```python
        clips = [ad.Sample(name, text="hello", duration=2, fields={"speaker": name}) for name in "ab"]
        (mixed,) = ad.Pipeline(clips).then(ad.OverlapClips(ratio=0.5))
        assert [(each.speaker, each.start) for each in mixed.segments] == [("a", 0), ("b", 1)]
        ```
    """

    speakers: Annotated[int, Meta(ge=2, le=100)] = 2
    ratio: Range = (0, 0.5)
    snr_db: Range = (-5, 5)

    traits = Trait.AUGMENTS | Trait.COMBINES

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "ratio", checked_range("ratio", self.ratio, 0, 1))
        object.__setattr__(self, "snr_db", checked_decibels("snr_db", self.snr_db))

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        groups: list[list[Sample]] = []
        waiting: dict[tuple[object, frozenset[str]], deque[list[Sample]]] = {}  # by their kind and their speakers
        for sample in _with_true_durations(items, self.label):
            if not self._chooses(sample):
                groups.append([sample])
            elif not (own := _speakers(sample)):
                message = f"{self.label} mixes different speakers, but it has no field 'speaker' and no segment of one"
                current().fail(DataError(message, reason="no speaker"), sample)
            else:
                kind, recent = (
                    (sample.text is None, sample.audio is None),
                    itertools.islice(reversed(waiting), _SEARCHED),
                )
                if key := next((key for key in recent if key[0] == kind and key[1].isdisjoint(own)), None):
                    group, own = waiting[key].popleft(), own | key[1]
                    if not waiting[key]:
                        del waiting[key]
                else:
                    groups.append(group := [])
                group.append(sample)
                if len(group) < self.speakers:
                    waiting.setdefault((kind, own), deque()).append(group)
        for group in (group for queue in waiting.values() for group in queue if len(group) == 1):
            current().account.note("clip with no other speaker to overlap", group[0])
        yield from _each_as_one(groups, self._mixed)

    def _mixed(self, clips: list[Sample]) -> Sample:
        key, lengths = self._key(clips[0]), [clip.duration or 0 for clip in clips]
        starts, snrs = [0.0], list[float | None]([None])
        for number, (before, own) in enumerate(itertools.pairwise(lengths), 1):
            starts.append(starts[-1] + before - min(before, own) * random_between(self.ratio, key, number, "ratio"))
            snrs.append(random_between(self.snr_db, key, number, "level"))
        return _one_of(Mix(tuple(clips), starts, snrs, starts[-1] + lengths[-1]), " ")


def _speakers(sample: Sample) -> frozenset[str]:
    if (speaker := held_fields(sample).get("speaker")) is not None:
        return frozenset([str(speaker)])
    return frozenset(str(each.speaker) for each in sample.segments if each.speaker is not None)


def _with_true_durations(items: Iterable[Sample], label: str) -> Iterator[Sample]:
    for sample in FindDuration()(items):
        seconds = measured(sample, label)[1]
        yield sample if sample.duration == seconds else sample.replace(duration=seconds)


def _each_as_one(groups: list[list[Sample]], combine: Callable[[list[Sample]], Sample]) -> Iterator[Sample]:
    context = current()
    for group in groups:
        context.report.added -= len(group) - 1
        try:
            yield combine(group) if len(group) > 1 else group[0]
        except DataError as error:  # of clips that are decoded already
            context.fail(error, group[0])


def _one_of(combination: Combination, separator: str) -> Sample:
    """The sample of some clips, with what they agree on."""
    first, *others = clips = combination.clips
    sample = Sample(
        "+".join(clip.id for clip in clips),
        None if first.text is None else separator.join(clip.text for clip in clips if clip.text),
        first.language if all(clip.language == first.language for clip in others) else None,
        sample_rate=first.sample_rate,
        fields={name: value for name, value in first.fields.items() if _all_have(others, name, value)},
        origin=first.origin,
    )
    return combined(sample, combination)


def _all_have(clips: list[Sample], name: str, value: Any) -> bool:
    """Whether the field has this value in every clip. Arrays always count as different."""
    return all(name in clip.fields and (clip.fields[name] == value) is True for clip in clips)
