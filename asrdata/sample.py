"""What flows between stages: shards first, then samples."""

from __future__ import annotations

import dataclasses
import operator
import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import torch

from asrdata.storage.blob import Blob
from asrdata.storage.sources import as_blob


@dataclass(frozen=True)
class Shard:
    """The unit in which a corpus is read and shuffled: a tar file, or a block of a manifest's rows."""

    path: str
    is_filler: bool = field(default=False, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", os.fspath(self.path))


class Origin(msgspec.Struct, frozen=True, gc=False):
    """Where a sample came from."""

    shard: str | None = None
    """The tar file."""
    member: str | None = None
    """The tar member, or the audio path that the row gives."""
    manifest: str | None = None
    line: int | None = None
    """The line of the manifest, from 1."""
    row: int | None = None
    """The row's number in its corpus, from 0. Over sharded manifests it is counted only for `AttachLines`."""
    pass_number: int = 0
    """In a mix, how many passes over its corpus came before."""

    def __str__(self) -> str:
        places = []
        if self.shard is not None:
            places.append(f"shard {self.shard}")
        if self.member is not None:
            places.append(f"{'audio' if self.shard is None else 'member'} {self.member!r}")
        if self.manifest is not None:
            places.append(self.manifest if self.line is None else f"{self.manifest} line {self.line}")
        return ", ".join(places)


Span = tuple[float | None, float | None]
"""An offset and a duration, in seconds."""


class Crop(NamedTuple):
    """A truncation decided before decoding. `Decode` places it, as only it knows the audio's true length."""

    seconds: float
    position: float
    """0 keeps the start and 1 the end."""
    whole: Span
    """The span before truncation."""
    planned: Span
    """The span after it. A stage that changes the sample's span again voids the crop."""


@dataclass(slots=True)
class Sample:
    """One utterance. It starts as metadata, and load stages fill in the tensors."""

    id: str
    text: str | None = None
    language: str | None = None
    offset: float | None = None
    """Seconds from the start of the recording. None means that the sample is not a segment."""
    duration: float | None = None
    """Seconds. None means to the end of the recording."""
    sample_rate: int | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    origin: Origin | None = None
    source: Blob | None = None
    """The undecoded audio, with `.read()`. Bytes, a path or a URL are accepted in its place."""
    audio: torch.Tensor | None = None
    """float32 in ±1: `(T,)`, or `(C, T)` with `channel="all"`."""
    features: torch.Tensor | None = None
    """`(frames, dim)`."""
    labels: torch.Tensor | None = None
    """Text ids."""
    codes: torch.Tensor | None = None
    """Codec codes, `(K, T)`."""
    tokens: torch.Tensor | None = None
    """Vocabulary ids."""
    is_filler: bool = False
    """A repeat, sent only to keep the ranks in step."""
    _crops: tuple[Crop, ...] = field(default=(), repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.source is not None and not isinstance(self.source, Blob):
            self.source = as_blob(self.source)

    def replace(self, **changes: Any) -> Sample:
        """A shallow copy with some attributes changed."""
        copy = Sample(*_values(self))
        for name, value in changes.items():
            setattr(copy, name, value)
        copy.__post_init__()
        return copy

    def _pending_crops(self) -> tuple[Crop, ...]:
        return self._crops if self._crops and self._crops[-1].planned == (self.offset, self.duration) else ()


_values = operator.attrgetter(*(f.name for f in dataclasses.fields(Sample)))


def place(sample: Sample) -> str:
    """Where a sample came from, for a message."""
    return str(sample.origin or "") or f"sample {sample.id!r}"


def detached(sample: Sample) -> Sample:
    """A copy that a stage may change, `fields` included, without touching the original."""
    return sample.replace(fields=dict(sample.fields))
