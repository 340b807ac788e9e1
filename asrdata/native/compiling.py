"""Compiling a kernel once for a machine, and loading it from the disk ever after."""

from __future__ import annotations

import inspect
import os
import pickle
import tempfile
import zlib
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.registry import cpu_target

from asrdata.storage.atomic import sole_writer

TARGET = cpu_target.target_context.codegen().magic_tuple()
"""The system, processor and features that Numba compiles for, which need not be those of this machine."""

_CONFIG: Any = numba.config
CHECKS_BOUNDS = bool(_CONFIG.BOUNDSCHECK)
"""`NUMBA_BOUNDSCHECK=1` makes every access outside an array an `IndexError`. The fuzz tests run with it."""

_OPTIONS: dict[str, Any] = {"error_model": "numpy"}
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # which only slow compiling
NO_REFERENCES: Any = {"_nrt": False}

inline = numba.njit(forceinline=True, **_OPTIONS, **_NO_WRAPPERS)
"""For a small part of a kernel."""
routine = numba.njit(**NO_REFERENCES, **_OPTIONS, **_NO_WRAPPERS)
"""For a part of a kernel that makes no array. It counts no references, so it is cheap to call and quick to compile."""


def kernel(signature: str, *, makes_arrays: bool = False) -> Callable[[Any], Any]:
    """Compile the function now, or load it. Of several processes that start together, only one compiles it.

    One that makes arrays must not raise, since Numba would then free neither those nor its arguments.
    """

    def compile(function: Any) -> Any:
        function.__qualname__ += f"_{_version(function):08x}"  # which names its files in the cache
        options = {"nogil": True, "no_cfunc_wrapper": True, "_nrt": makes_arrays, **_OPTIONS}
        with suppress(OSError, RuntimeError):
            compiled = _cached(function, options)
            folder = Path(compiled.stats.cache_path)
            is_stored = any(folder.glob(f"*{function.__qualname__}*.nbc"))
            with nullcontext() if is_stored else sole_writer(folder / function.__qualname__):
                _load(compiled, signature, folder)
            compiled.disable_compile()
            return compiled
        return numba.njit(signature, **options)(function)  # no folder can take it

    return compile


def _load(compiled: Any, signature: str, folder: Path) -> None:
    """Load a kernel from the cache, or compile it. Files that a crash or a full disk left unfinished are replaced."""
    try:
        compiled.compile(signature)
    except (EOFError, pickle.UnpicklingError):
        for path in folder.glob(f"*{compiled.__qualname__}*.nb[ci]"):
            path.unlink(missing_ok=True)
        compiled.compile(signature)


def _version(function: Any) -> int:
    """Numba notices a change to the kernel's own file, but not to the files beside it or to those here."""
    folders = Path(inspect.getfile(function)).parent, Path(__file__).parent
    sources = b"".join(path.read_bytes() for folder in folders for path in sorted(folder.glob("*.py")))
    return zlib.crc32(sources + repr((TARGET, numba.__version__, CHECKS_BOUNDS)).encode())


def _cached(function: Any, options: dict[str, Any]) -> Any:
    """In a read-only container, Numba finds no folder for its cache. It then gets a private temporary one."""
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        folder = Path(tempfile.gettempdir(), f"asrdata-kernels-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
        if (status := folder.lstat()).st_uid != os.getuid() or status.st_mode & 0o077:  # a cache holds code
            raise
        _CONFIG.CACHE_DIR = str(folder)
        return numba.njit(cache=True, **options)(function)
