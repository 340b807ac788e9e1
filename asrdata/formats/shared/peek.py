"""Finding the files of a corpus, in folders that may be huge. Splits such as train and dev are never joined."""

from __future__ import annotations

import itertools
import os
import re
import warnings
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

from cytoolz import groupby

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError, listing
from asrdata.storage.lines import text_chunks
from asrdata.storage.patterns import in_number_order

JSON_NAME = re.compile(r"\.jsonl?(\.gz)?$", re.I)
TABLE_NAME = re.compile(r"\.[ct]sv(\.gz)?$", re.I)
TAR_NAME = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.I)
METADATA_CSV = re.compile(r"^metadata\.csv$", re.I)
SPLIT_NAME = re.compile(r"(train(ing)?|dev|val(id(ation)?)?|test(ing)?|eval(uation)?)([-_.]\w[\w.-]*)?", re.I)
_NUMBERING = re.compile(r"([0-9]+)(?:-of-([0-9]+)(?:-[0-9a-f]+)?)?(?=(\.[a-z]\w*)+$)", re.I)

Recogniser = Callable[[Path], Pipeline | None]


def head_of(file: Path | str) -> bytes:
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


def file_recogniser(read: Callable[[Path], Pipeline], name: re.Pattern[str], content: bytes) -> Recogniser:
    """The recogniser of a layout of one file, whose name matches `name` and whose start matches `content`."""

    def recognise(path: Path) -> Pipeline | None:
        found = [file for file in files_named(path, name) if re.search(content, head_of(file), re.I)]
        if len(found) > 1:
            raise several_corpora(path, (file.name for file in found))
        return read(found[0]) if found else None

    return recognise


def several_corpora(folder: object, choices: Iterable[object]) -> ConfigError:
    return ConfigError(f"{folder} holds several corpora; name one of {listing(map(str, choices), 20)}")


def call(function: str, path: object, **arguments: object) -> str:
    """A call of one of our functions, for a message. The arguments that are None are left out."""
    given = (f"{name}={value!r}" for name, value in arguments.items() if value is not None)
    return f"ad.{function}({', '.join([repr(str(path)), *given])})"


def several_readings(path: object, cause: str, calls: Iterable[str]) -> ConfigError:
    choices = "".join(f"\n  {each}" for each in itertools.islice(calls, 20))
    return ConfigError(f"{path}: {cause}. Choose one of:{choices}")


def one_split(folder: str, names: list[str]) -> list[str]:
    """The paths of the shards in a folder, which may differ only in their numbers. Missing numbers are warned of."""
    names = in_number_order(names)
    if len(splits := groupby(lambda name: _NUMBERING.sub("*", name), names)) > 1:
        raise several_corpora(folder, splits)
    found = [match for match in map(_NUMBERING.search, names) if match]
    if found and (found[0][2] or any(match[1].startswith("0") for match in found)):  # else they may be hours or years
        numbers = [int(match[1]) for match in found]
        if (total := int(found[0][2] or max(numbers) - min(numbers) + 1)) > len(names):
            warnings.warn(f"{folder} has only {len(names):,} of the {total:,} files {next(iter(splits))}", stacklevel=2)
    return [os.path.join(folder, name) for name in names]
