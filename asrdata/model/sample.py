"""What flows between stages: shards first, then samples."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import torch

from asrdata.model.segments import UNTIMED, Segment
from asrdata.model.tensors import TENSORS, Extra
from asrdata.storage.blob import Blob
from asrdata.storage.line_index import BLOCK_ROWS
from asrdata.storage.sources import as_blob


@dataclass(frozen=True)
class Shard:
    """The unit in which a corpus is read and shuffled: a tar file, or a block of a manifest's rows.

    A `Source` of your own gets one in `read`. If a path does not say enough, as when a shard is a part of a file,
    subclass it as a frozen dataclass with further fields, and return those from `shards`.

    Args:
        path: The file, folder or URL. It is kept as a string.
        is_filler: Set by the engine on a repeat that only keeps the ranks in step, if a pipeline yields shards.
    """

    path: str
    is_filler: bool = field(default=False, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", os.fspath(self.path))


@dataclass(frozen=True)
class RowBlock(Shard):
    """A shard of a corpus that has none of its own."""

    rows: range
    """The numbers of its rows in the corpus."""


def in_blocks(rows: range) -> list[range]:
    return [rows[start : start + BLOCK_ROWS] for start in range(0, len(rows), BLOCK_ROWS)]


class Origin(msgspec.Struct, frozen=True, gc=False):
    """Where a sample came from."""

    shard: str | None = None
    """The tar file, or the shard of a source of your own."""
    member: str | None = None
    """The tar member, or the audio path that the row gives."""
    manifest: str | None = None
    line: int | None = None
    """The line of the manifest, from 1."""
    row: int | None = None
    """The row's number in its corpus, from 0. Over sharded manifests it is counted only for `AttachLines`."""
    pass_number: int = 0
    """In a mix, how many passes over its corpus came before."""
    corpus: str | None = None
    """Its member's name in a named mix. The names of nested ones are joined by a slash."""

    def __str__(self) -> str:
        places = [] if self.corpus is None else [f"corpus {self.corpus!r}"]
        if self.shard is not None:
            places.append(f"shard {self.shard}")
        if self.member is not None:
            places.append(f"{'file' if self.shard is None else 'member'} {self.member!r}")
        if self.manifest is not None:
            places.append(self.manifest if self.line is None else f"{self.manifest} line {self.line}")
        return ", ".join(places)


Span = tuple[float | None, float | None]
"""An offset and a duration, in seconds."""


class Edits(NamedTuple):
    """How a sample's audio follows from its source."""

    whole: Span
    """The span that is read."""
    steps: tuple[Any, ...]
    """What is then done to it: see `stages.edits`."""
    result: Span
    """The span after that. If the sample has another, some stage has changed it since."""


class Turn(msgspec.Struct, frozen=True):
    """What one side of a conversation says.

    A conversation is a `Sample` with `turns`. `conversations` reads them from files, `AsConversation` makes one of any
    row, and a `Source` of your own may yield them.

    Args:
        role: "system", "user", "assistant" or "tool".
        parts: What is said, in order: a `str` for a text, and a `Sample` for a clip.

    Examples:
        ```python
        clip = next(iter(ad.corpus(".")))
        turns = [ad.Turn("user", ["Transcribe: ", clip]), ad.Turn("assistant", [clip.text])]
        conversation = ad.Sample("chat", turns=turns, duration=clip.duration)
        ```
    """

    role: str
    parts: Sequence[str | Sample]


@dataclass(slots=True)
class Sample:
    """One utterance, or one conversation.

    A sample starts as metadata, and load stages such as `Decode` fill in the tensors. It is a dataclass: change it in
    place, or copy it with `replace`. In a notebook it shows its text, a player, its waveform and features, and its
    segments and turns.

    `fields` is always a plain dict. While a row waits in its window, each list or dict in it of 1 kB or more, such as
    word timings, is kept encoded, in about the memory of its text. Reading `fields` decodes them, and `Filter` and
    `Map` encode them again afterwards. Any other plan stage that reads `fields`, such as the tags of a mix,
    `AttachLines` or a stage of your own, leaves them decoded, at about six times the memory. Lower the option
    `window_rows` if that is too much.

    Args:
        id: Its name in the corpus.
        text: The transcript, or None if the row has none.
        language: The language, or None if the row has none.
        offset: Seconds from the start of the recording. It is None unless the sample is a part of a recording.
        duration: Seconds. None means to the end of the recording. `Decode` makes it exact.
        sample_rate: In Hz. Until `Decode` it is what the row states.
        fields: The row's other keys.
        origin: Where it came from: `shard`, `member`, `manifest`, `line` (from 1) and `row` (from 0). In a mix it also
            has `pass_number`, and in a named mix the name `corpus`. `str(origin)` says it in words.
        source: The undecoded audio, with `.read()`. Give it bytes, a path or a URL.
        audio: The waveform in float32, with full scale at ±1: `(T,)`, or `(C, T)` with `Decode(channel="all")`.
        features: Features of shape `(frames, dim)`.
        labels: The ids of the text, or the targets of a conversation.
        codes: Codec codes of shape `(K, T)`.
        tokens: Vocabulary ids.
        is_filler: Whether it is a repeat, sent only to keep the ranks in step.
        segments: Who says what, and when, as `Segment`s. Until `Decode` they may be a sequence that is decoded when it
            is read.
        extras: Further tensors, by name. Stages such as `AttachAudio` add them, and a load stage of your own may set
            any. A batch pads them as it does the others.
        turns: The `Turn`s of a conversation. Its audio lies in their clips, and its `duration` is the sum of theirs.

    Examples:
        ```python
        sample = next(iter(ad.corpus(".").then(ad.Decode(16_000))))
        print(sample.id, sample.text, sample.audio.shape)
        ```
    """

    id: str
    text: str | None = None
    language: str | None = None
    offset: float | None = None
    duration: float | None = None
    sample_rate: int | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    origin: Origin | None = None
    source: Blob | None = None
    audio: torch.Tensor | None = None
    features: torch.Tensor | None = None
    labels: torch.Tensor | None = None
    codes: torch.Tensor | None = None
    tokens: torch.Tensor | None = None
    is_filler: bool = False
    segments: Sequence[Segment] = UNTIMED
    extras: dict[str, torch.Tensor] = field(default_factory=dict)
    turns: Sequence[Turn] = ()
    _edits: Edits | None = field(default=None, repr=False, compare=False)
    _attached: tuple[Extra, ...] = field(default=(), repr=False, compare=False)
    """Where its extras come from, and how they follow time."""
    _corpus: Any = field(default=None, repr=False, compare=False)
    """The rest of its corpus, if a stage draws on that: a `Groups` by the stage's key."""
    _context: int = field(default=0, repr=False, compare=False)
    """The frames of padding at each end of `features`."""
    _shape: tuple[int, int] | None = field(default=None, repr=False, compare=False)
    """The shape of `codes`, known before they are read."""

    def __post_init__(self) -> None:
        if self.source is not None and not isinstance(self.source, Blob):
            self.source = as_blob(self.source)

    def replace(self, **changes: Any) -> Sample:
        """Return a copy with some attributes changed.

        The copy is shallow: it shares its tensors, `fields` and `extras` with this sample, unless you give new ones.

        Args:
            **changes: New values, by the name of the attribute.

        Examples:
            ```python
            sample = ad.Sample("a", text="Hello")
            assert sample.replace(text=sample.text.lower()).text == "hello"
            ```
        """
        copy = _copy(self)
        for name, value in changes.items():
            setattr(copy, name, value)
        if "source" in changes:
            copy.__post_init__()
        return copy

    def _repr_html_(self) -> str:
        from asrdata.model.views import sample_view

        return sample_view(self)

    def _own_fields(self) -> dict[str, Any]:
        """A copy of `fields`. Compact ones stay so in the sample itself."""
        return dict(self.fields)

    def _tensors(self) -> dict[str, torch.Tensor]:
        """The tensors that are in memory, by name. No stored one is loaded."""
        return {name: value for name, value in _present(self, TENSORS).items() if isinstance(value, torch.Tensor)}


_NAMES = tuple(each.name for each in dataclasses.fields(Sample))


def _copy(sample: Sample) -> Sample:
    """Most stages copy every row. Written out, that takes a third of the time of any loop over the names."""
    copy = object.__new__(Sample)
    copy.id = sample.id
    copy.text = sample.text
    copy.language = sample.language
    copy.offset = sample.offset
    copy.duration = sample.duration
    copy.sample_rate = sample.sample_rate
    copy.fields = sample.fields
    copy.origin = sample.origin
    copy.source = sample.source
    copy.audio = sample.audio
    copy.features = sample.features
    copy.labels = sample.labels
    copy.codes = sample.codes
    copy.tokens = sample.tokens
    copy.is_filler = sample.is_filler
    copy.segments = sample.segments
    copy.extras = sample.extras
    copy.turns = sample.turns
    copy._edits = sample._edits
    copy._attached = sample._attached
    copy._corpus = sample._corpus
    copy._context = sample._context
    copy._shape = sample._shape
    if copy.source is not None:
        copy.__post_init__()
    return copy


class LazySample(Sample):
    """A sample whose tensors are stored. They are read when first asked for, which planning seldom does."""

    __slots__ = ("_load",)
    _load: Callable[[], dict[str, Any]]

    @classmethod
    def of(cls, sample: Sample, load: Callable[[], dict[str, Any]]) -> LazySample:
        values = {
            name: value for name, value in _present(sample, _NAMES).items() if name not in TENSORS or value is not None
        }
        return cls._from(values | {"_load": load})

    def __getattr__(self, name: str) -> Any:
        if name not in TENSORS:
            raise AttributeError(name)
        for each, value in (dict.fromkeys(TENSORS) | self._load() | _present(self, TENSORS)).items():
            setattr(self, each, value)
        return getattr(self, name)

    def replace(self, **changes: Any) -> Sample:
        copy = self._from(_present(self, (*_NAMES, "_load")) | changes)
        copy.__post_init__()
        return copy

    def loaded(self) -> Sample:
        return _copy(self)

    @classmethod
    def _from(cls, values: dict[str, Any]) -> LazySample:
        sample = cls.__new__(cls)
        for name, value in values.items():
            setattr(sample, name, value)
        return sample


def _present(sample: Sample, names: Iterable[str]) -> dict[str, Any]:
    """The attributes that are set, without loading any."""
    values = {}
    for name in names:
        try:  # noqa: SIM105  # several times faster than `suppress`, on a hot path
            values[name] = object.__getattribute__(sample, name)
        except AttributeError:
            pass
    return values


def place(sample: Sample) -> str:
    """Where a sample came from, for a message."""
    return str(sample.origin or "") or f"sample {sample.id!r}"


def detached(sample: Sample) -> Sample:
    """A copy that a stage may change, `fields` and `extras` included, without touching the original."""
    if type(sample) is Sample:
        copy = _copy(sample)
        copy.fields = dict(sample.fields)
    else:
        copy = sample.replace(fields=sample._own_fields())
    copy.extras = dict(sample.extras)
    if sample.turns:
        copy.turns = tuple(Turn(turn.role, tuple(map(_detached_part, turn.parts))) for turn in sample.turns)
    return copy


def _detached_part(part: str | Sample) -> str | Sample:
    return detached(part) if isinstance(part, Sample) else part


def attached(sample: Sample, extra: Extra) -> Sample:
    """A copy with one more row in its table of tensors, in place of any of that name."""
    return sample.replace(_attached=(*(each for each in sample._attached if each.name != extra.name), extra))
