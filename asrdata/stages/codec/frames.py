"""Measuring and cutting a sample's codes, whether or not they have been read."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from asrdata.errors import ConfigError
from asrdata.model.sample import LazySample, Sample
from asrdata.model.segments import Untimed
from asrdata.stages.edits import edited
from asrdata.stages.edits.steps import Cut


def shape_of(sample: Sample) -> tuple[int, int] | None:
    """The shape of the codes, `(codebooks, frames)`, or None if the sample has none."""
    codes = sample._tensors().get("codes") if isinstance(sample, LazySample) else sample.codes
    if codes is not None and isinstance(codes, torch.Tensor):  # the first test is quicker
        return codes.shape[-2] if codes.ndim > 1 else 1, codes.shape[-1]
    return sample._shape


def cut_frames(sample: Sample, start: int, count: int) -> Sample:
    """Keep `count` frames of the codes, and the same span of all else that is timed."""
    shape, loaded = shape_of(sample), sample._tensors()
    assert shape is not None
    if "features" in loaded:
        raise ConfigError("codes can be cut, but not the features beside them: cut before the feature stage")
    changes: dict[str, Any] = {"_shape": (shape[0], count)}
    audio = loaded.get("audio")
    seconds = audio.shape[-1] / sample.sample_rate if audio is not None and sample.sample_rate else sample.duration
    if audio is not None or (seconds and (sample._attached or type(sample.segments) is not Untimed)):
        step = (seconds or 0) / shape[1]
        sample = edited(sample.replace(audio=audio), Cut(count * step, skip=start * step), on_frames=False)
    elif seconds is not None:
        step = seconds / shape[1]
        changes |= {"offset": (sample.offset or 0) + start * step, "duration": count * step}
    if isinstance(sample, LazySample) and "codes" not in sample._tensors():
        return sample.replace(_load=functools.partial(_cut, sample._load, start, count), **changes)
    return sample.replace(**_cut(lambda: {"codes": sample.codes}, start, count), **changes)


def _cut(load: Callable[[], dict[str, Any]], start: int, count: int) -> dict[str, Any]:
    return {"codes": load()["codes"][..., start : start + count].clone()}
