"""Taking one sample back out of a batch."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import torch

from asrdata.model.conversation import Script, turns_of
from asrdata.model.sample import Sample
from asrdata.model.segments import UNTIMED
from asrdata.model.tensors import TENSORS, ExtraAudio

if TYPE_CHECKING:
    from asrdata.model.batch import Batch

OF_CLIPS = "audio", "features", "codes"
"""The tensors that belong to a conversation's clips. The others belong to the conversation itself."""


class Makeup(msgspec.Struct, frozen=True):
    """What the tensors of a batch do not tell about its samples. Trainers that walk through a batch leave it whole."""

    waveforms: tuple[str, ...] = ()
    """The extras that are audio, and so are padded on their last axis."""
    scripts: Sequence[Script] = ()
    """For conversations, the turns of each. A sample that is no conversation has none, and is its own clip."""
    conversation_extras: tuple[str, ...] = ()
    """The extras that have a row for each conversation, and not for each clip."""


def sample_at(batch: Batch, number: int) -> Sample:
    sample = Sample(
        batch.ids[number],
        text=_item(batch.texts, number),
        language=_item(batch.languages, number),
        duration=_item(batch.durations, number),
        fields=_item(batch.fields, number) or {},
        origin=_item(batch.origins, number),
        is_filler=batch.is_filler,
        tokens=_ids(batch, "tokens", number, is_packed=batch.boundaries is not None),
        labels=_ids(batch, "labels", number, is_packed=batch.position_ids is not None),
        extras=_extras(batch, batch._makeup.conversation_extras, number),
    )
    if not (scripts := batch._makeup.scripts):
        return _with_clip(sample, batch, number)
    first = sum(map(_count_clips, scripts[:number]))
    if not scripts[number]:
        return _with_clip(sample, batch, first)
    clips = (_clip(sample, batch, row) for row in itertools.count(first))
    return sample.replace(turns=tuple(turns_of(scripts[number], clips)))


def _count_clips(script: Script) -> int:
    return sum(texts.count(None) for _, texts in script) if script else 1


def _clip(conversation: Sample, batch: Batch, row: int) -> Sample:
    clip = _with_clip(Sample(conversation.id, is_filler=batch.is_filler), batch, row)
    if clip.audio is not None and clip.sample_rate:
        clip.duration = clip.audio.shape[-1] / clip.sample_rate
    return clip


def _with_clip(sample: Sample, batch: Batch, row: int) -> Sample:
    """A copy with all of which a batch has one row for each clip."""
    extras = _extras(batch, (name for name in batch.extras if name not in batch._makeup.conversation_extras), row)
    return sample.replace(
        sample_rate=batch.sample_rate,
        segments=_item(batch.segments, row) or UNTIMED,
        extras=sample.extras | extras,
        _attached=tuple(ExtraAudio(name, None) for name in batch._makeup.waveforms),
        **{name: _tensor(batch, name, row) for name in OF_CLIPS},
    )


def _ids(batch: Batch, name: str, number: int, *, is_packed: bool) -> torch.Tensor | None:
    rows: torch.Tensor | None = getattr(batch, name)
    if rows is None or not is_packed or not batch.boundaries:
        return _tensor(batch, name, number)
    spans = [(row, slice(*span)) for row, ends in enumerate(batch.boundaries) for span in itertools.pairwise(ends)]
    return rows[spans[number]]


def _tensor(batch: Batch, name: str, row: int) -> torch.Tensor | None:
    padded, kind = getattr(batch, name), TENSORS[name]
    return None if padded is None else _unpadded(padded, getattr(batch, kind.lengths), row, kind.axis)


def _extras(batch: Batch, names: Iterable[str], row: int) -> dict[str, torch.Tensor]:
    axes = {name: -1 if name in batch._makeup.waveforms else 0 for name in names if name in batch.extras}
    return {name: _unpadded(batch.extras[name], batch.extra_lengths.get(name), row, axes[name]) for name in axes}


def _unpadded(padded: torch.Tensor, lengths: torch.Tensor | None, row: int, axis: int) -> torch.Tensor:
    if lengths is None:
        return padded[row]
    length = int(lengths[row])
    return padded[row, :length] if axis == 0 else padded[row, ..., :length]


def _item(values: Sequence[Any], number: int) -> Any:
    """A batch that was made by hand may lack a list."""
    return values[number] if values else None
