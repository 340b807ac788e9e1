"""The files that a check writes: never over what it reads, and whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from asrdata.engine.pipeline import Pipeline
from asrdata.errors import ConfigError
from asrdata.storage.atomic import publish, sole_writer


def check_targets(targets: Iterable[Path], pipeline: Pipeline, source: Path) -> None:
    """Before the corpus is read, which may take hours."""
    corpora = [corpus for part in pipeline._definition.parts for corpus in part.per_shard()]
    files = [file for corpus in corpora for stage, _ in corpus.links for file in stage.files]
    inputs = set(map(_identity, [str(source), *files, *(file for corpus in corpora for file in corpus.files)]))
    seen: set[str] = set()
    for target in targets:
        if os.path.isdir(target) or os.path.realpath(target) in seen:
            raise ConfigError(f"{target} is a folder, or is named twice; give each output a file of its own")
        if _identity(target) in inputs:
            raise ConfigError(f"{target} is one of the files being checked, so it is left alone; choose another name")
        folder = next(each for each in target.absolute().parents if os.path.exists(each))
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise ConfigError(f"cannot write {target}: {folder} is not a folder that can be written to")
        seen.add(os.path.realpath(target))


@contextmanager
def writing(target: Path) -> Iterator[BinaryIO]:
    try:
        with sole_writer(target) as part:
            with open(part, "wb") as file:
                yield file
            publish(part, target)
    except OSError as error:
        raise ConfigError(f"cannot write {target}: {error.strerror or error}") from error


def _identity(path: str | Path) -> object:
    """The same through any link."""
    try:
        return (found := os.stat(path)).st_dev, found.st_ino
    except (OSError, ValueError):
        return os.path.abspath(path)
