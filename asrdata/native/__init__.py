"""What the Numba kernels of features and decoders share. Importing a module of this package imports Numba."""

from __future__ import annotations

import functools
from typing import Any

from asrdata.importing import imported


@functools.cache
def load_kernels(module: str) -> Any:
    """Import a module of kernels, which compiles or loads them. Return None if Numba's compiler is switched off."""
    return None if imported("numba").config.DISABLE_JIT else imported(module)
