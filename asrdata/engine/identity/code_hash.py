"""What a user's function does, as far as can be seen without calling it."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import functools
import inspect
import logging
import numbers
import operator
import re
import sys
import sysconfig
import types
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath

import numpy as np
import torch

from asrdata.engine.identity.describe import describe
from asrdata.engine.identity.names import Names, names_in
from asrdata.model.component import Component

_MAX_DEPTH = 5
_PRINTED = PurePath, enum.Enum, numbers.Number, range, datetime.date, datetime.timedelta, torch.dtype
_READS_ALL = {"vars", "__dict__", "asdict"}
_OWN_TO_A_PROCESS = re.compile(r"(^|_)(rank|device|gpu|pid|port)(_|$)", re.I)
"""Settings that differ between the ranks, which share one cache. They count only if the code names them."""


def code_hash(value: object, module: str | None = None, depth: int = 0, names: Names | None = None) -> Iterator[object]:
    """Yield a function's code, and the values that it closes over, takes from its module or keeps as attributes.

    Of any other object, such as an `argparse.Namespace`, only the attributes and keys that the code names count, so
    that a change to the number of epochs does not. Nor do other modules' functions, bare lists and sets, and what the
    code only counts up or adds to.
    """
    names = names or Names()
    if isinstance(value, str | bytes | int | float | frozenset | None) or _maps_text(value):
        yield describe(value)
    elif isinstance(value, re.Pattern):
        yield value.pattern, value.flags
    elif isinstance(value, torch.Tensor | np.ndarray):
        yield checksum(value)
    elif isinstance(value, _PRINTED):
        yield repr(value)
    elif isinstance(value, Component):
        yield describe(value)
        yield from code_hash(tuple(value.callables), module, depth + 1, names)
    elif depth < _MAX_DEPTH:
        if isinstance(value, types.FunctionType) and module in (None, value.__module__):
            yield from ((code.co_code, code.co_names, describe(code.co_consts)) for code in _codes(value.__code__))
            module = value.__module__
        names |= _names_in(value)
        for part in _parts(value, module):
            yield from code_hash(part, module, depth + 1, names)
        for setting in _settings(value, module, names):
            with suppress(Exception):  # a value that cannot be read, such as a lazy tensor or a closed file
                yield from list(code_hash(_frozen(setting()), module, depth + 1, names))


def collections_of(function: object) -> list[str]:
    """The bare lists and sets that a function refers to, which `code_hash` leaves out."""
    parts = _referents(function) if isinstance(function, types.FunctionType) else []
    return [describe(_frozen(part)) for part in parts if isinstance(part, list | set)]


def values_of(value: object, depth: int = 0) -> list[object]:
    """All that an argument holds, lists included. It is for one that does not change while it is used."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.compare}
    elif hasattr(value, "__dict__") and not callable(value) and not isinstance(value, _PRINTED):
        value = vars(value)
    if depth > _MAX_DEPTH or not isinstance(value, Mapping | list | tuple):
        printed = repr(value) if callable(value) and " at 0x" not in repr(value) else None  # such as str.lower
        return [None if isinstance(value, type) else printed, *code_hash(_frozen(value))]
    if isinstance(value, Mapping):
        return [(describe(key), values_of(item, depth + 1)) for key, item in value.items()]
    return [values_of(item, depth + 1) for item in value]


def checksum(array: torch.Tensor | np.ndarray) -> int:
    if isinstance(array, torch.Tensor):
        array = array.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
    return 0 if array.dtype.hasobject else zlib.crc32(array.tobytes())


def _parts(value: object, module: str | None) -> list[object]:
    """What counts whether or not the code names it."""
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, torch.nn.Module):
        return [type(value).forward, *value.state_dict().values()]
    if isinstance(value, types.FunctionType):
        return _referents(value) if value.__module__ == module else []
    if _is_own(value, module):
        return [vars(type(value)).get("__call__"), *getattr(value, "__dict__", {}).values()]
    return []


def _settings(value: object, module: str | None, names: Names) -> list[Callable[[], object]]:
    """For each attribute or item of an object that counts beyond its `_parts`, a function that gets it."""
    if type(value) is dict and not names.fills_a_table and all(map(_is_plain, value.values())):
        return [lambda: [item for item in value.items() if _is_read(item[0], names, by_default=True)]]
    if isinstance(value, Mapping):  # it may be large and lazy, so it is never walked
        return [functools.partial(operator.getitem, value, key) for key in sorted(names.read) if _has(value, key)]
    found = _attributes(value)
    if _is_own(value, module) and not isinstance(value, torch.nn.Module):
        counted = {name for name, item in getattr(value, "__dict__", {}).items() if not isinstance(item, list | set)}
        found = {name: item for name, item in found.items() if name not in counted}
    reads_all = bool(names.read & _READS_ALL) and not isinstance(value, types.ModuleType | logging.Logger)
    return [functools.partial(found.get, name) for name in sorted(found) if _is_read(name, names, by_default=reads_all)]


def _is_read(key: object, names: Names, *, by_default: bool) -> bool:
    is_skipped = str(key).startswith("__") or (key not in names.read and _OWN_TO_A_PROCESS.search(str(key)))
    return (by_default or key in names.read) and not is_skipped


def _has(table: Mapping[object, object], key: str) -> bool:
    try:
        return key in table
    except Exception:  # it is closed, or its keys are no strings
        return False


def _is_plain(value: object) -> bool:
    return isinstance(value, str | numbers.Number | list | tuple | dict | PurePath | None)


def _attributes(value: object) -> dict[str, object]:
    """An object's attributes, found without running a property. Of a library's classes and modules none count."""
    if isinstance(value, types.ModuleType):
        return vars(value) if _is_users(value.__name__) else {}
    cls, found = value if isinstance(value, type) else type(value), {}
    for base in reversed(cls.__mro__):
        for name, item in vars(base).items():
            if inspect.ismemberdescriptor(item) and "__slots__" in vars(base):
                found[name] = getattr(value, name, None)
            elif _is_users(base.__module__):
                found[name] = getattr(item, "fget", None) or getattr(item, "__func__", item)
    if isinstance(value, type | types.FunctionType) or (isinstance(value, torch.nn.Module) and not found):
        return found
    return found | getattr(value, "__dict__", {})


def _names_in(value: object, depth: int = 0) -> Names:
    """The names in a callable's code, and in the functions that it may pass its objects on to."""
    if isinstance(value, functools.partial | types.MethodType):
        return _names_in(value.func if isinstance(value, functools.partial) else value.__func__, depth)
    if not isinstance(value, types.FunctionType):
        methods = vars(type(value)) if _is_users(type(value).__module__) else {}
        method = methods.get("__call__") or methods.get("forward")
        return _names_in(method, depth) if method else Names()
    names = functools.reduce(Names.__or__, map(names_in, _codes(value.__code__)))
    helpers = _referents(value) if depth < 2 else []
    modules = [vars(each) for each in helpers if isinstance(each, types.ModuleType) and _is_users(each.__name__)]
    for helper in *helpers, *(each[name] for each in modules for name in names.read & each.keys()):
        if isinstance(helper, types.FunctionType):
            names |= _names_in(helper, depth + 1)
    return names


def _referents(function: types.FunctionType) -> list[object]:
    """Its defaults, the globals that it names, and what it closes over."""
    names = (name for code in _codes(function.__code__) for name in code.co_names)
    parts = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    parts += [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            parts.append(cell.cell_contents)
    return parts


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _frozen(value: object) -> object:
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    return frozenset(value) if isinstance(value, set) else value


def _is_own(value: object, module: str | None) -> bool:
    """Whether it is an instance of a class in the function's own module."""
    return module in (None, type(value).__module__) and not isinstance(value, type | types.ModuleType)


@functools.cache
def _is_users(module: str) -> bool:
    """Whether the module is neither Python's, nor installed, nor ours."""
    package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None) or ""
    is_installed = file.startswith(sysconfig.get_path("purelib")) or re.search("(site|dist)-packages", file)
    return package not in (*sys.stdlib_module_names, "asrdata") and not is_installed


def _maps_text(value: object) -> bool:
    """Whether it is a table of replacements."""
    return isinstance(value, dict) and bool(value) and all(isinstance(item, str | None) for item in value.values())
