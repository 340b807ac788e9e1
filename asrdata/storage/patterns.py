"""Shard patterns: brace ranges and lists in all of NeMo's spellings, and globs."""

from __future__ import annotations

import glob
import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from braceexpand import braceexpand

from asrdata.errors import ConfigError, listing
from asrdata.storage.locations import is_http, is_local, is_pipe, protocol
from asrdata.storage.remote import matching
from asrdata.validation import check_characters

Paths = str | os.PathLike[str] | Iterable["Paths"]

MAX_PATHS = 1_000_000
MAX_DEPTH = 20

_OPENERS = {"{", "(", "[", "<", "_OP_"}
_CLOSERS = {"}", ")", "]", ">", "_CL_"}
_TOKEN = re.compile(r"(_OP_|_CL_|[{(\[<})\]>,])")
_NUMBERS = re.compile(r"(-?[0-9]{1,30})\.\.(-?[0-9]{1,30})(?:\.\.-?([0-9]{1,30}))?")
_LETTERS = re.compile(r"[A-Za-z]\.\.[A-Za-z](?:\.\.-?[0-9]{1,30})?")


def expand_shards(pattern: Paths) -> list[str]:
    """List the paths that a pattern, or a list of patterns, stands for.

    The functions that read corpora expand their paths in this way, so call it to see what they will read.

    | Pattern | Result |
    |---|---|
    | `a_{0..2}`, `a__OP_0..2_CL_`, `a_(0..2)`, `a_[0..2]`, `a_<0..2>` | `a_0 a_1 a_2` |
    | `a_{08..10}`, `a_{0..10..5}`, `{x,y}/a` | As in Bash |
    | `a_*.tar`, `a_?.tar`, `**/a.tar` | The matching files, sorted, with 9 before 10. No match is an error |
    | `data (copy)/a.tar` | Itself: brackets expand only around a range or a list |

    A file or leading folder that exists as written is never expanded. `*` and `?` are plain characters in a command or
    an HTTP URL. A corpus refuses a file that is listed twice: to repeat data, chain it with `+`.

    Args:
        pattern: A string, a `Path`, or a list of them. A string may also be a URL or a command.

    Examples:
        ```python
        assert ad.expand_shards("audio_{0..1}.tar") == ["audio_0.tar", "audio_1.tar"]
        ```
    """
    paths: list[str] = []
    for text in _flatten(pattern):
        paths += _expand(text, room=MAX_PATHS - len(paths))
    if not paths:
        raise ConfigError("the list of paths is empty")
    return paths


def local_paths(paths: Paths) -> list[str]:
    """The expanded paths, which must be local, since the layout has to look into folders."""
    found = expand_distinct(paths)
    if missing := [path for path in found if not os.path.exists(path)]:
        raise ConfigError(f"no such local file or folder: {listing(missing)}")
    return found


def expand_distinct(pattern: Paths) -> list[str]:
    """As `expand_shards`, for the files of a corpus, where a repeat would deliver samples twice."""
    paths = expand_shards(pattern)
    counts = Counter(os.path.abspath(path) if is_local(path) else path for path in paths)
    if repeated := [path for path, count in counts.items() if count > 1]:
        raise ConfigError(f"listed more than once: {listing(repeated)}. To repeat data, chain it with +")
    return paths


def rooted(folder: str, pattern: Any) -> Any:
    """A pattern, or a list of them, with relative paths starting at `folder`."""
    if isinstance(pattern, list):
        return [rooted(folder, item) for item in pattern]
    is_path = isinstance(pattern, str) and is_local(pattern)
    return os.path.join(folder, os.path.expanduser(pattern)) if is_path else pattern


def split_at_commas(paths: Any, suffix: str) -> Any:
    """The `a.json,b.json` that NeMo's classic reader and DeepSpeech take for a list."""
    parts = [part.strip() for part in paths.split(",")] if isinstance(paths, str) else []
    is_list = len(parts) > 1 and all(suffix in part and not is_pipe(part) for part in parts)
    return parts if is_list and all(part.count("{") == part.count("}") for part in parts) else paths


def _flatten(pattern: Paths) -> Iterator[str]:
    if isinstance(pattern, str | os.PathLike):
        check_characters(os.fspath(pattern))
        yield os.path.expanduser(pattern)
    elif isinstance(pattern, Iterable) and not isinstance(pattern, bytes | dict | set | frozenset):
        for item in pattern:
            yield from _flatten(item)
    else:
        raise ConfigError(f"expected a path, a pattern or a list of them, not {pattern!r}")


def _expand(text: str, room: int) -> list[str]:
    literal, rest = _split_existing(text) if is_local(text) else ("", text)
    pieces = _parse(rest, is_command=is_pipe(text))
    if _count(pieces) > room:
        raise ConfigError(f"{text!r} expands beyond the limit of {MAX_PATHS:,} paths")
    globs = not (is_pipe(text) or is_http(text))
    paths: list[str] = []
    for name in _spell(pieces):
        paths += _glob(literal, name) if globs and ("*" in name or "?" in name) else [literal + name]
    # Only what was typed as a command is one, whatever a file is called or the pieces spell.
    return paths if is_pipe(text) else [f"./{path}" if is_pipe(path) else path for path in paths]


def _split_existing(text: str) -> tuple[str, str]:
    """The longest leading part that exists as written, and the rest."""
    if not re.search(r"_OP_|[{(\[<*?]", text) or os.path.lexists(text):
        return text, ""
    end = len(text)
    while (end := text.rfind("/", 0, end)) > 0:
        if os.path.isdir(text[:end]):
            return text[: end + 1], text[end + 1 :]
    return "", text


def _glob(literal: str, pattern: str) -> list[str]:
    escaped = glob.escape(literal) + pattern.replace("[", "[[]")
    paths = matching(escaped) if protocol(escaped) else glob.glob(escaped, recursive=True)
    if not paths:
        raise ConfigError(f"no file matches {literal + pattern!r}")
    return in_number_order(paths)


def in_number_order(paths: list[str]) -> list[str]:
    """Names of one length are padded, perhaps hexadecimal; in others, 10 has to follow 9."""
    return sorted(paths, key=None if len(set(map(len, paths))) == 1 else _by_number)


def _by_number(path: str) -> tuple[list[str | int], str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path))], path


@dataclass
class _Range:
    text: str
    count: int


@dataclass
class _Choice:
    options: list[list[_Piece]]


_Piece = str | _Range | _Choice


def _parse(text: str, is_command: bool) -> list[_Piece]:
    pieces: list[_Piece] = []
    opened: list[int] = []
    for token in filter(None, _TOKEN.split(text)):
        pieces.append(token)
        if token in _OPENERS:
            opened.append(len(pieces) - 1)
            if len(opened) > MAX_DEPTH:
                raise ConfigError(f"{text[:200]!r} nests brackets beyond the limit of {MAX_DEPTH}")
        elif token in _CLOSERS and opened:
            start = opened.pop()
            group = _group(pieces[start + 1 : -1])
            if group and not (is_command and isinstance(group, _Choice) and _is_shell_syntax(pieces[start:])):
                pieces[start:] = [group]
    return pieces


def _is_shell_syntax(bracketed: list[_Piece]) -> bool:
    """Such as `<a,b >c`, `$(f a,b)` or `{print $1,$2}`, which only look like lists."""
    return bracketed[0] not in ("{", "_OP_") or any(isinstance(p, str) and re.search(r"[\s$]", p) for p in bracketed)


def _group(inside: list[_Piece]) -> _Range | _Choice | None:
    """The range or list between two brackets, if that is what they hold."""
    if "," in inside:
        options: list[list[_Piece]] = [[]]
        for piece in inside:
            if piece == ",":
                options.append([])
            else:
                options[-1].append(piece)
        return _Choice(options)
    if len(inside) == 1 and isinstance(text := inside[0], str):
        if numbers := _NUMBERS.fullmatch(text):
            first, last, step = (int(number or 1) for number in numbers.groups())
            return _Range(text, abs(last - first) // max(step, 1) + 1)
        if _LETTERS.fullmatch(text):
            return _Range(text, len(list(braceexpand(f"{{{text}}}"))))
    return None


def _count(pieces: list[_Piece]) -> int:
    return math.prod(
        piece.count if isinstance(piece, _Range) else sum(map(_count, piece.options))
        for piece in pieces
        if not isinstance(piece, str)
    )


def _spell(pieces: list[_Piece]) -> Iterator[str]:
    return map("".join, itertools.product(*map(_alternatives, pieces)))


def _alternatives(piece: _Piece) -> Iterable[str]:
    if isinstance(piece, _Range):
        return braceexpand(f"{{{piece.text}}}")
    if isinstance(piece, _Choice):
        return itertools.chain.from_iterable(map(_spell, piece.options))
    return [piece]
