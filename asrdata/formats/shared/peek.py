"""Quick looks into files and folders that may be huge."""

from __future__ import annotations

import itertools
import lzma
import os
import re
import tarfile
import zlib
from contextlib import closing, suppress
from pathlib import Path

from cytoolz import groupby

from asrdata.storage.lines import text_chunks
from asrdata.storage.patterns import in_number_order
from asrdata.storage.table import AUDIO_NAME


def head_of(file: Path) -> bytes:
    with closing(text_chunks(str(file))) as chunks:
        return b"".join(itertools.islice(chunks, 2))[: 1 << 16].replace(b"\0", b"")


def files_named(path: Path, name: re.Pattern[str]) -> list[Path]:
    """The file itself, or those in the folder, if they are so named. A folder may hold a million others."""
    if not path.is_dir():
        return [path] if name.search(path.name) and path.is_file() else []
    names = in_number_order([each for each in os.listdir(path) if name.search(each) and each[0] != "."])
    return [path / each for each in names if (path / each).is_file()]


def has(folder: Path, *patterns: str) -> bool:
    return any(any(folder.glob(pattern)) for pattern in patterns)


def matches(folder: Path, pattern: str) -> list[Path]:
    return list(map(Path, in_number_order([str(p) for p in folder.glob(pattern) if not p.name.startswith(".")])))


def has_pairs(tar: Path) -> bool:
    """Whether audio at the start of a tar shares its key with another member. The rest is not unpacked."""
    names: list[str] = []
    with suppress(tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError), tarfile.open(tar) as archive:
        names.extend(member.name for member in itertools.islice(archive, 20) if member.isfile())
    keys = groupby(lambda name: (os.path.dirname(name), os.path.basename(name).partition(".")[0]), names)
    return any(
        0 < sum(bool(AUDIO_NAME.search(name)) for name in same) < len(same) for (_, key), same in keys.items() if key
    )
