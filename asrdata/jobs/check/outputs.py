"""The files that a check writes: never over what it reads, and whole or not at all."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from asrdata.engine import Pipeline, outline
from asrdata.errors import ConfigError
from asrdata.jobs.outputs import check_writable
from asrdata.storage.atomic import replacing
from asrdata.storage.endings import AUDIO_NAME

_OTHER_FILES = re.compile(rf"{AUDIO_NAME.pattern}|\.(tar|ya?ml)$", re.I)
"""Names of files that may belong to the corpus. That cannot be known before its rows are read."""


def check_targets(targets: Iterable[Path], pipeline: Pipeline, source: Path) -> None:
    """Refuse outputs that cannot or must not be written, before hours are spent on reading the corpus."""
    inputs = set(map(_identity, [str(source), *outline(pipeline).files]))
    seen: set[str] = set()
    for target in targets:
        if os.path.isdir(target) or os.path.realpath(target) in seen:
            raise ConfigError(f"{target} is a folder, or is named twice; give each output a file of its own")
        if _identity(target) in inputs:
            raise ConfigError(f"{target} is one of the files being checked, so it is left alone; choose another name")
        if target.exists() and _OTHER_FILES.search(target.name):
            raise ConfigError(f"{target} is named as audio, a tar or a configuration is, so it is left alone")
        check_writable(target)
        seen.add(os.path.realpath(target))


@contextmanager
def writing(target: Path) -> Iterator[BinaryIO]:
    with replacing(target, kind=ConfigError) as part, open(part, "wb") as file:
        yield file


def _identity(path: str | Path) -> object:
    """What tells a file from others, the same through any link."""
    try:
        return (found := os.stat(path)).st_dev, found.st_ino
    except (OSError, ValueError):
        return os.path.abspath(path)
