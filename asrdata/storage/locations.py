"""A location is a local path, a URL, or `pipe:` and a shell command. Nothing here touches one."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Sequence

PIPE = "pipe:"

_PROTOCOL = re.compile(r"([a-z][a-z0-9+]+)://")
_COMPRESSED = (".gz", ".tgz", ".bz2", ".tbz2", ".xz", ".txz")
_SHELL_WORD = re.compile(r"""\d*>+&?\s*[^\s;|&]+|([^\s'"<>;|&()]+)""")  # a word, unless it is a redirection's
_DATA_FILE = re.compile(r"\.(tar|tgz|tbz2|txz|jsonl?)\b")


def is_pipe(location: str) -> bool:
    return location.startswith(PIPE)


def protocol(location: str) -> str | None:
    match = _PROTOCOL.match(location)
    return match[1] if match else None


def is_http(location: str) -> bool:
    return protocol(location) in ("http", "https")


def is_local(location: str) -> bool:
    return ":" not in location or not (is_pipe(location) or protocol(location))


def is_streamed(location: str) -> bool:
    """Whether a tar there has to be read from start to end."""
    return not is_local(location) or location.lower().endswith(_COMPRESSED)


def nominal_path(location: str) -> str:
    """The part that names the file: a URL without its query, or the word of a command that looks like a shard."""
    if is_pipe(location):
        words = [word for word in _SHELL_WORD.findall(location[len(PIPE) :]) if word]
        likely = list(filter(_DATA_FILE.search, words)) or [word for word in words if re.search("[0-9]", word)]
        return nominal_path(likely[-1].replace(PIPE, "")) if likely else location
    return location.partition("?")[0] if is_http(location) else location


def folder_of(location: str) -> str:
    path = nominal_path(location)
    return os.path.dirname(path if protocol(path) else os.path.abspath(path))


def relative_folders(locations: Iterable[str]) -> dict[str, str]:
    """For each location, its folder below the one that all share: "" or a path that ends in a slash."""
    beside_each = {location: nominal_path(location).rpartition("/")[:2] for location in locations}
    one_in_each = {folder: location for location, folder in beside_each.items()}  # folders are few, and slow to resolve
    parts = {folder: folder_of(location).split("/") for folder, location in one_in_each.items()}
    levels = zip(*parts.values(), strict=False)
    shared = sum(1 for _ in itertools.takewhile(lambda names: len(set(names)) == 1, levels))
    below = {folder: "".join(f"{name}/" for name in names[shared:]) for folder, names in parts.items()}
    return {location: below[folder] for location, folder in beside_each.items()}


def relative_names(locations: Sequence[str]) -> list[str]:
    """Each file's path below the folder that all share."""
    folders = relative_folders(locations)
    return [folders[path] + os.path.basename(nominal_path(path)) for path in locations]


def beside(location: str) -> str:
    """What to put before a relative path found in that file. A command has no folder, and nothing joins it."""
    return "" if is_pipe(location) else os.path.join(os.path.dirname(nominal_path(location)), "")
