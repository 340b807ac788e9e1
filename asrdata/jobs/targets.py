"""Refusing an output that cannot be written, before hours are spent on it."""

from __future__ import annotations

import os
from pathlib import Path

from asrdata.errors import ConfigError
from asrdata.storage.locations import protocol


def check_writable(target: Path) -> None:
    """The folders above it need not exist yet."""
    if any(protocol(f"{part}//") for part in target.parts):  # a Path has lost one of a URL's slashes
        raise ConfigError("output is written to local files, not to a URL: copy it there afterwards")
    folder = next(each for each in target.absolute().parents if os.path.exists(each))
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ConfigError(f"cannot write {target}: {folder} is not a folder that can be written to")
