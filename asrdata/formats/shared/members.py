"""Grouping the members of a tar by the key in their names."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from cytoolz import partition_all

from asrdata.formats.shared.tars import Tar
from asrdata.model.sample import Origin
from asrdata.model.source import Note
from asrdata.storage.blob import Blob, BytesBlob
from asrdata.storage.ranges import fetch, remote_range

_FETCHED_GROUPS = 64

Split = Callable[[str], tuple[str, str] | None]
"""A member's name to its key and its field, if it belongs to a sample."""


class Member(NamedTuple):
    field: str
    name: str
    content: Blob


class Group(NamedTuple):
    key: str
    members: list[Member]


class Attachment(Blob):
    """A further member, as a field. It is no dataclass, so that a serializer refuses it and does not flatten it."""

    def __init__(self, content: Blob) -> None:
        self._content = content

    @property
    def size(self) -> int:
        return self._content.size

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        return self._content.read(start, size)


def at_last_dot(name: str) -> tuple[str, str] | None:
    key, _, field = name.rpartition(".")
    return (key, field.lower()) if key and "/" not in field else None


def groups_of(tar: Tar, split: Split) -> tuple[list[Group], list[Note]]:
    """The runs of members that have one key, and a note for each member that has none."""
    groups: list[Group] = []
    strays = []
    for name, content in tar.members:
        if (parts := split(name)) is None:
            strays.append(Note("member without a key", Origin(tar.path, name)))
            continue
        if not groups or groups[-1].key != parts[0]:
            groups.append(Group(parts[0], []))
        groups[-1].members.append(Member(parts[1], name, content))
    return groups, strays


def fetched(groups: list[Group]) -> Iterator[Group]:
    """The groups of a remote tar in memory, a few at a time, since a request for each member would be slow."""
    for some in partition_all(_FETCHED_GROUPS, groups):
        held = fetch(filter(None, (remote_range(member.content) for group in some for member in group.members)))
        for key, members in some:
            contents = (BytesBlob(held[at]) if (at := remote_range(each.content)) else each.content for each in members)
            yield Group(key, [each._replace(content=content) for each, content in zip(members, contents, strict=True)])
