"""The table of the tensors that a sample can hold. Code that treats them all alike reads it, and names none.

Five have a name of their own. A user adds further rows to a sample's table as extras.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

import torch

from asrdata.model.timeline import Placed
from asrdata.storage.arrays import StoredArray

if TYPE_CHECKING:
    from asrdata.model.sample import Sample

_LONGEST_STEP = 0.2
"""In seconds. Cuts are not made coarser than this in order to suit several frame rates at once."""


class TensorKind(NamedTuple):
    lengths: str
    """The attribute of `Batch` that holds each sample's length."""
    axis: int
    """The axis of a sample's tensor along which it is padded."""
    is_timed: bool
    """Whether that axis follows the clip's time, so that the tensor can stand in for the audio."""


TENSORS = {
    "audio": TensorKind("audio_lengths", -1, is_timed=True),
    "features": TensorKind("feature_lengths", 0, is_timed=True),
    "labels": TensorKind("label_lengths", 0, is_timed=False),
    "codes": TensorKind("code_lengths", -1, is_timed=True),
    "tokens": TensorKind("token_lengths", 0, is_timed=True),
}
"""In the order in which a pipeline usually makes them."""
UNTIMED_TENSORS = [name for name, kind in TENSORS.items() if not kind.is_timed]


class ExtraAudio(NamedTuple):
    """A further waveform, at the sample's rate."""

    name: str
    source: Sample | Callable[[], Sample] | None
    """Its clip, or a function that finds it. None if it comes from the clips that the sample combines."""
    is_timed: bool = False
    pad_value: float = 0

    @property
    def axis(self) -> int:
        return -1


class ExtraArray(NamedTuple):
    """A further array. With a frame rate, its first axis is time."""

    name: str
    source: StoredArray | None = None
    """None if a stage makes it, or if it comes from the clips that the sample combines."""
    frame_rate: float | None = None
    pad_value: float = 0
    parts: tuple[Placed, ...] = ()
    """What its tensor was made of. Each edit starts from these again, so that roundings do not add up."""

    @property
    def axis(self) -> int:
        return 0

    @property
    def is_timed(self) -> bool:
        return self.frame_rate is not None


Extra = ExtraAudio | ExtraArray


def common_frame_rate(extras: Iterable[Extra]) -> float | None:
    """The rate of the edges on which cuts fall: those that all arrays share, or else those of the coarsest."""
    if not (rates := [each.frame_rate for each in extras if isinstance(each, ExtraArray) and each.frame_rate]):
        return None
    shared = math.gcd(*(round(rate * 1e6) for rate in rates)) / 1e6
    return shared if len(set(rates)) > 1 and shared >= 1 / _LONGEST_STEP else min(rates)


def type_holding(dtype: torch.dtype, pad_value: float) -> torch.dtype:
    """That type, or a wider one if it has no such value."""
    if not pad_value or dtype.is_floating_point or dtype.is_complex:
        return dtype
    if not float(pad_value).is_integer():
        return torch.float32
    least, most = (0, 1) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return dtype if least <= pad_value <= most else torch.int64
