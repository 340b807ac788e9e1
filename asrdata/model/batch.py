"""Padded batches."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import NoneType
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from asrdata.audio.wav import Unconverted
from asrdata.errors import ConfigError, DataError
from asrdata.model.conversation import own_clips, script_of
from asrdata.model.sample import Origin, Sample, place
from asrdata.model.segments import Segment, decode_segments, encode_segments
from asrdata.model.shared_memory import SMALL_BYTES, allocate
from asrdata.model.tensors import TENSORS, ExtraArray, ExtraAudio, type_holding
from asrdata.model.unpadding import OF_CLIPS, Makeup, sample_at
from asrdata.validation import check_choice, check_number

_Part = torch.Tensor | Unconverted
_NESTED = "extras", "extra_lengths"
NO_LOSS = -100
"""The label that torch's cross entropy ignores."""


@dataclass(eq=False, repr=False)
class Batch:
    """Samples side by side, with their tensors padded on the right.

    A batch is a dataclass. A tensor that no sample has is None, and lengths are int64. `len(batch)` is the number of
    samples, and `batch[i]` is one of them without its padding. In a notebook a batch shows its first samples.

    `batch[i]` shares its tensors with the batch. It has no `offset` and no `source`, which a batch does not hold. A
    conversation comes with its turns, whose clips have their tensors and segments, and the conversation's id.

    In a batch of conversations, the attributes have different numbers of rows:

    | Attributes | One row for each |
    |---|---|
    | `ids`, `texts`, `fields`, `languages`, `durations`, `origins` | Conversation |
    | `tokens`, `labels` and their lengths | Conversation, or row of `PackTokens` |
    | `audio`, `features`, `codes`, their lengths, `segments`, `audio_rows`, the clips' `extras` | Clip |

    The clips are in the order of their tokens. So `embeddings[batch.tokens == audio_token_id]` are the places of all
    the clips' frames, in order. In a batch of text alone, `audio` and `audio_rows` are None.

    Args:
        ids: Each sample's id.
        texts: Each sample's text, or None.
        fields: Each sample's other keys, as a dict.
        languages: Each sample's language, or None.
        durations: Each sample's length in seconds.
        sample_rate: The rate that all samples share, in Hz.
        audio: Waveforms in float32, with full scale at ±1: `(B, T)`, or `(B, C, T)` with several channels.
        audio_lengths: The length of each waveform, in samples.
        features: Features of shape `(B, frames, dim)`.
        feature_lengths: The number of frames of each.
        labels: Text ids. For conversations they are the targets, padded with -100.
        label_lengths: The number of labels of each.
        codes: Codec codes of shape `(B, K, T)`.
        code_lengths: The number of frames of each.
        tokens: Vocabulary ids.
        token_lengths: The number of tokens in each row.
        boundaries: After `PackTokens`: for each row of `tokens`, where its samples start, and where the last one ends.
        is_filler: Whether it holds only a repeat that keeps the ranks in step. Run the step, and scale its loss by
            `not batch.is_filler`.
        position: Where the pipeline stands once this batch's step is done, for `Loader.state_dict(after=batch)`.
        origins: Where each sample came from. `str(origin)` names its shard, member, manifest and line.
        segments: Each sample's `Segment`s, as a tuple.
        extras: Further tensors, by name. Audio is padded on its last axis, and all else on its first. So a vector of
            192 becomes `(B, 192)`, and a single number `(B, 1)`.
        extra_lengths: The lengths of the extras on that axis, by name.
        audio_rows: For conversations: the row of `tokens` in which each clip lies.
        position_ids: For packed conversations: each token's place in its own conversation. It counts from 0 again in
            the padding.

    Examples:
        ```python
        batch = next(iter(ad.corpus(".").then(ad.BatchBySize(4), ad.Decode(16_000))))
        assert batch.audio.shape == (4, batch.audio_lengths.max())
        assert len(batch[-1].audio) == batch.audio_lengths[-1]
        ```
    """

    ids: list[str]
    texts: list[str | None] = field(default_factory=list)
    fields: list[dict[str, Any]] = field(default_factory=list)
    languages: list[str | None] = field(default_factory=list)
    durations: list[float | None] = field(default_factory=list)
    sample_rate: int | None = None
    audio: torch.Tensor | None = None
    audio_lengths: torch.Tensor | None = None
    features: torch.Tensor | None = None
    feature_lengths: torch.Tensor | None = None
    labels: torch.Tensor | None = None
    label_lengths: torch.Tensor | None = None
    codes: torch.Tensor | None = None
    code_lengths: torch.Tensor | None = None
    tokens: torch.Tensor | None = None
    token_lengths: torch.Tensor | None = None
    boundaries: list[list[int]] | None = None
    is_filler: bool = False
    position: Any = None
    origins: list[Origin | None] = field(default_factory=list)
    segments: list[tuple[Segment, ...]] = field(default_factory=list)
    extras: dict[str, torch.Tensor] = field(default_factory=dict)
    extra_lengths: dict[str, torch.Tensor] = field(default_factory=dict)
    audio_rows: torch.Tensor | None = None
    position_ids: torch.Tensor | None = None
    _makeup: Makeup = field(default=Makeup(), kw_only=True)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Sample:
        """Return that sample without its padding. A negative index counts from the end.

        There is no `__iter__` on purpose: trainers would take the batch for a collection, and look into its samples.
        """
        if not hasattr(index, "__index__"):
            raise TypeError(f"batch[i] takes the number of a sample, not {index!r:.80}; as_dict() gives the attributes")
        if not -len(self) <= (number := operator.index(index)) < len(self):
            raise IndexError(f"the batch has {len(self)} sample(s), so there is no batch[{number}]")
        return sample_at(self, number % len(self))

    __contains__ = None  # or `"labels" in batch` would quietly compare with each sample

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Batch:
        """Return a batch with all the tensors on a device, lengths and extras included.

        Args:
            device: Where to put them, such as "cuda".
            non_blocking: Whether to return before the copies are done, as in `torch.Tensor.to`. It helps if the batch
                is pinned.
        """
        return self._map_tensors(lambda tensor: tensor.to(device=device, non_blocking=non_blocking))

    def pin_memory(self) -> Batch:
        """Return a batch with all the tensors in pinned memory, from which a GPU copies faster.

        A `Loader` or `DataLoader` with `pin_memory=True` calls it for you.
        """
        return self._map_tensors(torch.Tensor.pin_memory)

    def as_dict(self) -> dict[str, Any]:
        """Return the attributes that are not None, by name.

        Segments and extras are included only if there are any. No tensor is copied.
        """
        unused = "_makeup", *(() if any(self.segments) else ("segments",)), *(() if self.extras else _NESTED)
        return {name: value for name, value in vars(self).items() if value is not None and name not in unused}

    def as_nemo(self) -> tuple[torch.Tensor | None, ...]:
        """Return the tuple that NeMo's models take: `(audio, audio_lengths, tokens, token_lengths)`.

        NeMo's tokens are the batch's `labels`, or else its `tokens`, as int64. They are None if it has neither. A batch
        without audio is a `ConfigError`.
        """
        if self.audio is None:
            raise ConfigError("as_nemo needs audio: add Decode, and give any feature stage keep_audio=True")
        ids, lengths = (self.tokens, self.token_lengths) if self.labels is None else (self.labels, self.label_lengths)
        return self.audio, self.audio_lengths, None if ids is None else ids.long(), lengths

    def __repr__(self) -> str:
        shapes = [f", {name}={tuple(t.shape)}" for name, t in self._tensors().items() if name in TENSORS]
        shapes += [f", extras[{name!r}]={tuple(tensor.shape)}" for name, tensor in self.extras.items()]
        return f"Batch({len(self)} samples{''.join(shapes)}{', filler' if self.is_filler else ''})"

    def _repr_html_(self) -> str:
        from asrdata.model.views import batch_view

        return batch_view(self)

    def __getstate__(self) -> tuple[dict[str, Any], list[str]]:
        """From a worker, small tensors go as arrays: each shared tensor costs a round trip between the processes."""
        if not get_worker_info():
            return vars(self), []
        small = _small_arrays(self._tensors())
        nested = {name: (tensors := getattr(self, name)) | _small_arrays(tensors) for name in _NESTED}
        return vars(self) | small | nested | {"segments": encode_segments(self.segments)}, list(small)

    def __setstate__(self, state: tuple[dict[str, Any], list[str]]) -> None:
        values, arrays = state
        vars(self).update(values, **{name: torch.from_numpy(values[name]) for name in arrays})
        for name in _NESTED:
            setattr(self, name, {key: _as_tensor(value) for key, value in values.get(name, {}).items()})
        segments = values.get("segments", [])
        self.segments = decode_segments(segments) if isinstance(segments, bytes) else segments

    def _tensors(self) -> dict[str, torch.Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, torch.Tensor)}

    def _map_tensors(self, fn: Callable[[torch.Tensor], torch.Tensor]) -> Batch:
        changes: dict[str, Any] = {name: fn(tensor) for name, tensor in self._tensors().items()}
        changes |= {name: {key: fn(tensor) for key, tensor in getattr(self, name).items()} for name in _NESTED}
        return dataclasses.replace(self, **changes)


def collate(samples: Iterable[Sample], pad_values: Mapping[str, float] | None = None) -> Batch:
    """Pad samples into a `Batch`.

    A pipeline with a batching stage does this itself. For one without, give it to a `DataLoader` as `collate_fn`.

    Filler samples are left out unless there is nothing else. It is a `DataError` if only some of the samples have a
    tensor, if their tensors differ in more than length, or if decoded samples differ in their rate.

    Args:
        samples: One or more samples.
        pad_values: What to pad with in place of 0, by the name of a tensor or an extra, as in `{"labels": -100}`. The
            labels of conversations are always padded with -100.

    Examples:
        ```python
        from torch.utils.data import DataLoader

        loader = DataLoader(ad.corpus(".").then(ad.Decode(16_000)), batch_size=4, collate_fn=ad.collate)
        assert len(next(iter(loader))) == 4
        ```
    """
    pad_values = pad_values or {}
    _check_numbers(pad_values)
    samples = list(samples)
    if not samples or not all(isinstance(sample, Sample) for sample in samples):
        raise ConfigError(
            "collate takes one or more Samples. If the pipeline has a batching stage, give DataLoader "
            "batch_size=None and no collate_fn"
        )
    samples = [sample for sample in samples if not sample.is_filler] or samples
    are_conversations = any(sample.turns for sample in samples)
    clips = own_clips(samples) if are_conversations else samples
    batch = Batch(
        ids=[sample.id for sample in samples],
        texts=[sample.text for sample in samples],
        fields=[sample.fields for sample in samples],
        languages=[sample.language for sample in samples],
        durations=[sample.duration for sample in samples],
        origins=[sample.origin for sample in samples],
        segments=[tuple(clip.segments) for clip in clips],
        sample_rate=_common_rate(clips) if clips else None,
        is_filler=samples[0].is_filler,
        _makeup=_makeup_of(samples if are_conversations else (), clips),
    )
    if are_conversations:
        pad_values = {**pad_values, "labels": NO_LOSS}
        rows = [row for row, sample in enumerate(samples) for _ in own_clips([sample])]
        batch.audio_rows = torch.tensor(rows) if rows else None
        _add_extras(batch, samples, pad_values)
    for name, (lengths_name, axis, _) in TENSORS.items():
        holders = clips if name in OF_CLIPS else samples
        values = list(map(operator.attrgetter(name), holders))
        if not set(map(type, values)) <= {NoneType}:
            tensor, lengths = _padded(holders, values, name, axis, pad_values.get(name, 0))
            setattr(batch, name, tensor)
            setattr(batch, lengths_name, lengths)
    _add_extras(batch, clips, pad_values)
    for name in pad_values if clips else ():
        check_choice("padded tensor", name, [*TENSORS, *batch.extras, *(extra.name for extra in clips[0]._attached)])
    return batch


def _makeup_of(conversations: Sequence[Sample], clips: Sequence[Sample]) -> Makeup:
    attached = clips[0]._attached if clips else ()
    of_clips = clips[0].extras if clips else {}
    return Makeup(
        waveforms=tuple(extra.name for extra in attached if isinstance(extra, ExtraAudio)),
        scripts=[script_of(each.turns) for each in conversations],
        conversation_extras=tuple(name for each in conversations[:1] for name in each.extras if name not in of_clips),
    )


def _add_extras(batch: Batch, samples: Sequence[Sample], pad_values: Mapping[str, float]) -> None:
    for name in dict.fromkeys(name for sample in samples for name in sample.extras):
        kind = next((extra for extra in samples[0]._attached if extra.name == name), ExtraArray(name))
        values = [sample.extras.get(name) for sample in samples]
        values = [None if value is None else torch.atleast_1d(torch.as_tensor(value)) for value in values]
        pad_value = kind.pad_value if name in TENSORS else pad_values.get(name, kind.pad_value)
        padded = _padded(samples, values, f"extra {name!r}", kind.axis, pad_value)
        batch.extras[name], batch.extra_lengths[name] = padded


def check_pad_values(pad_values: Any) -> None:
    """Before there is a batch, only a name that is nearly one of the usual can be told from that of an extra."""
    _check_numbers(pad_values)
    for name in pad_values:
        if not isinstance(name, str) or difflib.get_close_matches(name, TENSORS, cutoff=0.85):
            check_choice("padded tensor", name, TENSORS)


def _check_numbers(pad_values: object) -> None:
    if not isinstance(pad_values, Mapping):
        raise ConfigError(f"pad_values maps names to numbers, as in {{'labels': -100}}; got {pad_values!r}")
    for name, value in pad_values.items():
        check_number(f"the pad value of {name}", value)


def _small_arrays(tensors: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    return {name: tensor.numpy() for name, tensor in tensors.items() if _is_small(tensor)}


def _as_tensor(value: Any) -> Any:
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value


def _is_small(tensor: torch.Tensor) -> bool:
    is_plain = tensor.is_cpu and tensor.dtype in (torch.int32, torch.int64, torch.float32) and not tensor.requires_grad
    return is_plain and not tensor.is_sparse and tensor.nbytes < SMALL_BYTES


def _common_rate(samples: Sequence[Sample]) -> int | None:
    first = samples[0]
    for sample in samples:
        if sample.sample_rate != first.sample_rate:
            if sample.audio is None and sample.features is None:
                return None
            raise DataError(
                f"one batch mixes sample rates: {first.sample_rate} Hz ({place(first)}) and "
                f"{sample.sample_rate} Hz ({place(sample)}). Resample with Decode(sample_rate=...)"
            )
    return first.sample_rate


def _padded(
    samples: Sequence[Sample], values: list[Any], name: str, axis: int, pad_value: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """The samples' values as one tensor, and their lengths."""
    tensors = _alike_tensors(samples, values, name, axis)
    lengths = [tensor.shape[axis] for tensor in tensors]
    return _pad(tensors, lengths, axis, pad_value), torch.tensor(lengths, dtype=torch.int64)


def _alike_tensors(samples: Sequence[Sample], values: list[Any], name: str, axis: int) -> list[_Part]:
    """The samples' tensors, which may differ in length only."""
    for sample, value in zip(samples, values, strict=True):
        if value is None:
            raise DataError(f"{place(sample)}: it has no {name}, but others in its batch do")
    tensors = [value if isinstance(value, _Part) else torch.as_tensor(value) for value in values]
    shapes = [tuple(tensor.shape) for tensor in tensors]
    others = slice(1, None) if axis == 0 else slice(-1)
    for sample, shape in zip(samples, shapes, strict=True):
        if shape[others] != shapes[0][others]:
            fix = '. Choose one channel, as with Decode(channel="mean")' if name == "audio" else ""
            raise DataError(
                f"one batch mixes {name} of shapes {shapes[0]} ({place(samples[0])}) and {shape} ({place(sample)}){fix}"
            )
    return tensors


def _pad(parts: Sequence[_Part], lengths: list[int], axis: int, value: float) -> torch.Tensor:
    tensors = [part for part in parts if isinstance(part, torch.Tensor)]
    dtypes = {tensor.dtype for tensor in tensors if tensor.numel()} or {tensors[0].dtype if tensors else torch.float32}
    dtype = type_holding(functools.reduce(torch.promote_types, dtypes), value)
    shape = len(parts), *parts[lengths.index(max(lengths))].shape
    padded, view = allocate(shape, dtype, tensors[0].device if tensors else torch.device("cpu"))
    rows: Any
    try:  # NumPy slices and copies in half the time, and on one thread
        rows, sources = view.numpy(), [part.numpy() if isinstance(part, torch.Tensor) else part for part in parts]
    except (TypeError, RuntimeError):  # another device, a type that it lacks, or a gradient
        rows, sources = view, list(parts)  # type: ignore[arg-type]
    before = () if axis == 0 else (...,)
    for row, (source, length) in enumerate(zip(sources, lengths, strict=True)):
        if isinstance(source, Unconverted):
            source.convert_into(rows[row, :length])
        else:
            rows[(row, *before, slice(length))] = source
        rows[(row, *before, slice(length, None))] = value
    return padded
