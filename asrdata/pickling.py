"""Pickling what may hold lambdas."""

from __future__ import annotations

import io
import pickle
from dataclasses import dataclass
from typing import Any

import cloudpickle


@dataclass(frozen=True)
class WithLambdas:
    """Takes its value through cloudpickle, whichever pickler meets it. It is unpickled as the bare value."""

    value: object

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (cloudpickle.dumps(self.value),)


def dumps_together(value: object) -> bytes:
    """One pickle, in which what several `WithLambdas` share is stored once."""
    _Together(file := io.BytesIO()).dump(value)
    return file.getvalue()


class _Together(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: object) -> Any:
        return (_bare, (obj.value,)) if isinstance(obj, WithLambdas) else super().reducer_override(obj)


def _bare(value: object) -> object:
    return value
