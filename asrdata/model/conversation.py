"""A sample that is a conversation. Its audio lies in the clips among the parts of its turns."""

from __future__ import annotations

import hashlib
from abc import ABCMeta
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from asrdata.errors import ConfigError, DataError
from asrdata.model.lazy import LazySequence
from asrdata.model.sample import Origin, Sample, Turn, place

ROLES = "system", "user", "assistant", "tool"
_encode = msgspec.msgpack.Encoder().encode

Script = list[tuple[str, list[str | None]]]
"""A conversation's roles and texts, with None for each clip."""


class _StructAndSequence(msgspec.StructMeta, ABCMeta):
    __instancecheck__ = type.__instancecheck__  # ABCMeta's is several times slower


class LazyTurns(msgspec.Struct, LazySequence[Turn], metaclass=_StructAndSequence, eq=False, gc=False):
    """Turns, at least one, that are made when they are read. A subclass adds the fields that its `load` needs.

    It holds all that planning needs to know of them, in one object that the garbage collector passes over.
    """

    digest: int
    """Of their script."""
    seconds: Sequence[float | None]
    """The duration of each clip."""

    __eq__, __repr__, __reduce__ = LazySequence.__eq__, LazySequence.__repr__, LazySequence.__reduce__

    def __bool__(self) -> bool:
        return True


class _GivenTurns(LazyTurns):
    turns: Sequence[Turn]

    def load(self) -> Sequence[Turn]:
        return self.turns


def as_lazy(turns: Sequence[Turn]) -> LazyTurns:
    if isinstance(turns, LazyTurns):
        return turns
    return _GivenTurns(digest_of(script_of(turns)), [clip.duration for clip in clips_in(turns)], turns)


def script_of(turns: Iterable[Turn]) -> Script:
    return [(turn.role, [None if isinstance(part, Sample) else part for part in turn.parts]) for turn in turns]


def turns_of(script: Script, clips: Iterable[Sample]) -> Iterator[Turn]:
    left = iter(clips)
    for role, texts in script:
        yield Turn(role, tuple(next(left) if text is None else text for text in texts))


def digest_of(texts: object) -> int:
    """63 bits that stand for a text, or for a script."""
    return digest_of_encoded(encode_texts(texts))


def digest_of_encoded(texts: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(texts, digest_size=8).digest(), "little") >> 1


def encode_texts(texts: object) -> bytes:
    try:
        return _encode(texts)
    except UnicodeError as error:
        raise DataError(f"its text is not Unicode: {error}", reason="unknown character") from None
    except TypeError as error:
        raise ConfigError(f"a turn has a role, and parts that are each a str or a Sample: {error}") from None


def clips_in(turns: Iterable[Turn]) -> list[Sample]:
    return [part for turn in turns for part in turn.parts if isinstance(part, Sample)]


def own_clips(samples: Iterable[Sample]) -> list[Sample]:
    """The clips of those that are conversations, and the other samples themselves."""
    return [clip for sample in samples for clip in (clips_in(sample.turns) if sample.turns else (sample,))]


def with_clips(turns: Iterable[Turn], clips: Iterable[Sample]) -> tuple[Turn, ...]:
    """The same turns with other clips, in order."""
    left = iter(clips)
    return tuple(Turn(t.role, tuple(next(left) if isinstance(p, Sample) else p for p in t.parts)) for t in turns)


def with_made_turns(sample: Sample) -> Sample:
    """For a user's code, whose changes to the clips of lazy turns would be lost."""
    turns = getattr(sample, "turns", ())
    return sample.replace(turns=tuple(turns)) if turns and isinstance(turns, LazyTurns) else sample


def on_each_clip(apply: Callable[[Sample], Sample | None], sample: Sample) -> Sample | None:
    """A conversation whose clips have been through `apply`, or None if that has filtered one out."""
    turns, clips, passes = tuple(sample.turns), [], sample.origin.pass_number if sample.origin else 0
    for number, clip in enumerate(clips_in(turns), 1):
        if passes:  # so that each pass of a mix draws other augmentations
            clip = clip.replace(origin=replace(clip.origin or Origin(), pass_number=passes))
        try:
            if (result := apply(clip)) is None:
                return None
        except DataError as error:
            if clip.origin != sample.origin:
                error.args = (f"{name_clip(clip, number)}: {error}",)
            raise
        clips.append(result)
    return sample.replace(turns=with_clips(turns, clips), duration=total_seconds(clip.duration for clip in clips))


def name_clip(clip: Sample, number: int) -> str:
    """For a message about its conversation."""
    return f"its clip {number}, {(clip.origin and clip.origin.member) or clip.id!r}"


def check_roles(roles: Sequence[str]) -> None:
    """Whether a conversation can be trained on."""
    if unknown := [role for role in roles if role not in ROLES]:
        raise DataError(f"the role {unknown[0]!r:.40} is none of {', '.join(ROLES)}", reason="unknown role")
    if "assistant" not in roles:
        raise DataError("it has no turn of the assistant to learn from", reason="no assistant turn")


def total_seconds(seconds: Iterable[float | None]) -> float | None:
    """The duration of a conversation, from those of its clips."""
    known: list[Any] = list(seconds)
    return None if None in known else float(sum(known))


def check_is_clip(sample: Sample, label: str) -> None:
    if sample.turns:
        raise ConfigError(f"{label} takes clips, but {place(sample)} is a conversation: move it before AsConversation")
