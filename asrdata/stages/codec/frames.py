"""Measuring and cutting a sample's codes, whether or not they have been read."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from asrdata.model.sample import LazySample, Sample


def shape_of(sample: Sample) -> tuple[int, int] | None:
    """The shape of the codes, `(codebooks, frames)`, or None if the sample has none."""
    if (codes := sample._tensors().get("codes")) is not None:
        return codes.shape[-2] if codes.ndim > 1 else 1, codes.shape[-1]
    return sample._shape


def cut_frames(sample: Sample, start: int, count: int) -> Sample:
    shape = shape_of(sample)
    assert shape is not None
    changes: dict[str, Any] = {"_shape": (shape[0], count)}
    if sample.duration is not None:
        step = sample.duration / shape[1]
        changes |= {"offset": (sample.offset or 0) + start * step, "duration": count * step}
    if isinstance(sample, LazySample) and "codes" not in sample._tensors():
        return sample.replace(_load=functools.partial(_cut, sample._load, start, count), **changes)
    return sample.replace(**_cut(lambda: {"codes": sample.codes}, start, count), **changes)


def _cut(load: Callable[[], dict[str, Any]], start: int, count: int) -> dict[str, Any]:
    return {"codes": load()["codes"][..., start : start + count].clone()}
