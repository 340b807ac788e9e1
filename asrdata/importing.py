"""Importing a module on use, on any thread."""

from __future__ import annotations

import importlib
import os
import threading
from typing import Any

_importing = threading.RLock()
# A worker that was forked while another thread imported a module would wait for that import for ever.
os.register_at_fork(before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release)


def imported(module: str) -> Any:
    """Import a module. A fork waits until that is done."""
    with _importing:
        return importlib.import_module(module)
