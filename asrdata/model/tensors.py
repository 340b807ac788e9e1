"""The table of the tensors that a sample can hold. Code that treats them all alike reads it, and names none."""

from __future__ import annotations

from typing import NamedTuple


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
