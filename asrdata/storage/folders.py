"""Finding a corpus's files in its folders."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from asrdata.storage.blob import read_error
from asrdata.storage.locations import is_local, relative_names
from asrdata.storage.sources import locate


def walk(folder: str, _above: tuple[str, ...] = ()) -> Iterator[str]:
    """The files below a folder, sorted and relative to it. Links are followed, and hidden names left out."""
    if (real := os.path.realpath(folder)) in _above or not os.path.isdir(real):
        return
    try:
        with os.scandir(real) as found:
            names = sorted((entry.name, entry.is_dir()) for entry in found if not entry.name.startswith("."))
    except OSError as error:
        raise read_error(folder, error) from error
    for name, is_folder in names:
        if is_folder:
            yield from (f"{name}/{below}" for below in walk(os.path.join(real, name), (*_above, real)))
        else:
            yield name


def short_names(locations: Sequence[str]) -> dict[str, str]:
    """For ids: each shard's path below the folder that all share, without what tells how it is stored."""
    names = (re.sub(r"\.(tar(\.\w+)?|t[gx]z|tbz2|parquet)$", "", name) for name in relative_names(locations))
    return dict(zip(locations, names, strict=True))


def audio_named(folder: str, stem: str, usual: str) -> str:
    """The name of a clip that a row gives without its extension. Corpora are often re-encoded in place."""
    names = (stem + extension for extension in (usual, ".wav", ".flac", ".mp3", ".opus", ".ogg", ""))
    return next((name for name in names if os.path.isfile(os.path.join(folder, name))), stem + usual)


def local_size(location: str) -> int | None:
    """A cheap sign that audio has changed since its header was read: -1 if it is missing, and None if it is remote."""
    try:
        return os.stat(location).st_size if is_local(location) else None
    except (OSError, ValueError):
        return -1


class Root:
    """Where the relative paths of one file start.

    Kaldi, WeNet and Lhotse write them from the working directory of that day. With `search` they start wherever
    the first of them is found, so the rest cost no look-up.
    """

    def __init__(self, folder: str, *, search: bool) -> None:
        self._folder, self._search = folder, search and is_local(folder)

    def locate(self, name: str, where: object) -> str:
        if self._search and name[0] not in "/~" and is_local(name):
            found = next((start for start in self._starts if os.path.exists(start + name)), None)
            if found is not None:
                self._folder, self._search = found, False
        return locate(self._folder, name, where)

    @functools.cached_property
    def _starts(self) -> list[str]:
        """A working directory that is not above the file comes last: it may be another corpus with the same names."""
        above = [os.path.join(folder, "") for folder in Path(os.path.abspath(self._folder)).parents]
        is_above = os.path.join(os.getcwd(), "") in above
        return [self._folder, "", *above] if is_above else [self._folder, *above, ""]
