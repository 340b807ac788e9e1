"""Finding the tar member that a row names."""

from __future__ import annotations

import functools
import posixpath
import re
from collections.abc import Iterable, Sequence

from asrdata.errors import DataError, listing
from asrdata.storage.tar_format import member_name

_SUB = re.compile(r"-sub[0-9]+(?=(\.[^./]*)?$)")


def without_sub(name: str) -> str:
    """Undo the `-sub1`, `-sub2`, ... by which NeMo names further rows of one recording."""
    return _SUB.sub("", name, count=1)


def in_another_folder(row_name: str, member: str) -> bool:
    if "/" not in row_name or "/" not in member:
        return False
    shorter, longer = sorted((f"/{posixpath.dirname(member_name(name))}" for name in (row_name, member)), key=len)
    return not longer.endswith(shorter)


class _Places:
    """Where each name is among some. Only a name that comes again has a list."""

    def __init__(self, names: Iterable[str]) -> None:
        self._first: dict[str, int] = {}
        self._later: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            if self._first.setdefault(name, index) != index:
                self._later.setdefault(name, []).append(index)

    def of(self, name: str) -> list[int]:
        return [self._first[name], *self._later.get(name, ())] if name in self._first else []


class Members:
    """The member names of one tar, to be looked up by the names in its rows."""

    def __init__(self, names: Sequence[str], row_names: Iterable[str]) -> None:
        self._names, self._row_names = names, row_names
        self._by_name = _Places(names)

    def find(self, name: str) -> int:
        """The member's index: by exact name, then without `-subN`, then by base name without extension."""
        found = self._exactly(name := member_name(name))
        if not found:
            found = self._loosely(name)
            if len(found) == 1 and len(rivals := self._claims[found[0]]) > 1:
                raise _ambiguous(f"the rows {listing(sorted(rivals))} all match member {self._names[found[0]]!r}")
        if len(found) > 1:
            raise _ambiguous(f"the row matches the members {listing(self._names[index] for index in found)}")
        if not found:
            raise DataError("the tar has no such member", reason="missing member")
        return found[0]

    def _exactly(self, name: str) -> list[int]:
        return self._by_name.of(name) or self._by_name.of(without_sub(name))

    def _loosely(self, name: str) -> list[int]:
        found = self._by_stem.of(_stem(name)) or self._by_stem.of(_stem(without_sub(name)))
        beside = [i for i in found if posixpath.dirname(self._names[i]) == posixpath.dirname(name)]
        return beside or found

    @functools.cached_property
    def _by_stem(self) -> _Places:
        return _Places(map(_stem, self._names))

    @functools.cached_property
    def _claims(self) -> list[set[str]]:
        """For each member, the recordings whose rows match it. With two, one would get the other's audio."""
        claims: list[set[str]] = [set() for _ in self._names]
        for name in map(member_name, self._row_names):
            for index in self._exactly(name) or self._loosely(name):
                claims[index].add(without_sub(name))
        return claims


def _stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def _ambiguous(cause: str) -> DataError:
    return DataError(f"ambiguous match: {cause}", reason="ambiguous member")
