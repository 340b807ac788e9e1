"""What a user's function does, as far as can be seen without calling it."""

from __future__ import annotations

import functools
import re
import types
import zlib
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch

from asrdata.engine.identity.fingerprint import describe

_MAX_DEPTH = 5


def code_hash(value: object, module: str | None = None, depth: int = 0) -> Iterator[object]:
    """Its code, and the values that it closes over, takes from its module or keeps as attributes.

    Lists, sets and most dicts do not count, as they may change while it runs. Nor do other modules' functions.
    """
    if isinstance(value, str | bytes | int | float | frozenset | None) or _maps_text(value):
        yield describe(value)
    elif isinstance(value, re.Pattern):
        yield value.pattern, value.flags
    elif isinstance(value, torch.Tensor | np.ndarray):
        yield checksum(value)
    elif depth < _MAX_DEPTH:
        if isinstance(value, types.FunctionType) and module in (None, value.__module__):
            yield from ((code.co_code, code.co_names, describe(code.co_consts)) for code in _codes(value.__code__))
            module = value.__module__
        for part in _parts(value, module):
            yield from code_hash(part, module, depth + 1)


def checksum(array: torch.Tensor | np.ndarray) -> int:
    if isinstance(array, torch.Tensor):
        array = array.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
    return 0 if array.dtype.hasobject else zlib.crc32(array.tobytes())


def _parts(value: object, module: str | None) -> list[object]:
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, torch.nn.Module):
        return [type(value).forward, *value.state_dict().values()]
    if not isinstance(value, types.FunctionType):
        is_own = module in (None, type(value).__module__) and not isinstance(value, type | types.ModuleType)
        return [vars(type(value)).get("__call__"), *getattr(value, "__dict__", {}).values()] if is_own else []
    if value.__module__ != module:
        return []
    names = (name for code in _codes(value.__code__) for name in code.co_names)
    parts = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    parts += [value.__globals__[name] for name in names if name in value.__globals__]
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            parts.append(cell.cell_contents)
    return parts


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _maps_text(value: object) -> bool:
    """A table of replacements."""
    return isinstance(value, dict) and bool(value) and all(isinstance(item, str | None) for item in value.values())
