"""The mean and variance of a corpus's frames, and their file.

`asrdata stats` sums in float64 and in a fixed order, so the number of workers changes no digit.

The file is a JSON object of up to 64 MB, with `"format": "asrdata statistics"`, `"version": 1`, the count of `frames`,
and the lists `mean` and `variance`. It is replaced atomically, and a file that holds something else is left alone.
"""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from asrdata.errors import ConfigError
from asrdata.features.spectrum import Doubles
from asrdata.storage.atomic import replacing

FORMAT, VERSION = "asrdata statistics", 1
MAX_BYTES = 64 << 20

_Count = Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)]


class _Ours(msgspec.Struct):
    frames: _Count
    mean: list[float]
    variance: list[Annotated[float, msgspec.Meta(ge=0)]]


class _Wenets(msgspec.Struct):
    """Sums of the values and of their squares."""

    frame_num: _Count
    mean_stat: list[float]
    var_stat: list[Annotated[float, msgspec.Meta(ge=0)]]


@dataclass(frozen=True, eq=False)
class Statistics:
    frames: int
    mean: Doubles
    variance: Doubles

    @classmethod
    def of(cls, features: Doubles) -> Statistics:
        return cls(len(features), features.mean(axis=0), features.var(axis=0))

    def __add__(self, other: Statistics) -> Statistics:
        """By Chan's formula, which unlike a sum of squares loses nothing to a large mean."""
        frames, gap = self.frames + other.frames, other.mean - self.mean
        share = other.frames / frames
        variance = self.variance + share * (other.variance - self.variance + (1 - share) * gap**2)
        return Statistics(frames, self.mean + share * gap, variance)


def read_statistics(path: Path) -> Statistics:
    """From our file or from WeNet's `global_cmvn`."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES >> 20} MB")
        return _parsed(json.loads(content))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}. `asrdata stats` writes statistics") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise ConfigError(f"{path} holds no statistics in JSON that can be used: {error}") from None


def _parsed(document: Any) -> Statistics:
    if isinstance(document, dict) and "mean_stat" in document:
        sums = msgspec.convert(document, _Wenets, strict=False)
        mean, square = _vectors(sums.mean_stat, sums.var_stat) / sums.frame_num
        return Statistics(sums.frame_num, mean, np.maximum(square - mean**2, 0))
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError("it is neither from `asrdata stats` nor WeNet's global_cmvn")
    if document.get("version") != VERSION:
        raise ValueError(f"it has version {document.get('version')!r:.20}, and this release reads version {VERSION}")
    ours = msgspec.convert(document, _Ours, strict=False)
    return Statistics(ours.frames, *_vectors(ours.mean, ours.variance))


def _vectors(means: list[float], variances: list[float]) -> Doubles:
    if not means or len(means) != len(variances):
        raise ValueError(f"it has {len(means)} means and {len(variances)} variances")
    if not all(map(math.isfinite, means + variances)):
        raise ValueError("a value is not finite")
    return np.array([means, variances], np.float64)


def check_replaceable(path: Path) -> None:
    """A slip on the command line must not cost a recipe or a manifest."""
    if path.exists() and (path.is_dir() or path.stat().st_size):
        try:
            read_statistics(path)
        except ConfigError:
            raise ConfigError(f"{path} exists and holds no statistics, so it is left alone") from None


def write_statistics(path: Path, statistics: Statistics) -> None:
    values = _Ours(statistics.frames, statistics.mean.tolist(), statistics.variance.tolist())
    document = {"format": FORMAT, "version": VERSION} | msgspec.structs.asdict(values)
    with replacing(path) as part:
        part.write_text(json.dumps(document, indent=2) + "\n")
