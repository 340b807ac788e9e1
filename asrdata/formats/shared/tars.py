"""Plain files as shards, and the members of those that are tars."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from asrdata.errors import ConfigError, DataError
from asrdata.model.component import Component, Scope, Trait
from asrdata.model.context import Context, current
from asrdata.model.sample import Origin, Sample, Shard
from asrdata.model.source import Layout, Note, Remark, Row, Survey, Wrapper
from asrdata.model.stage import Stage
from asrdata.storage.blob import Blob
from asrdata.storage.files import require_files
from asrdata.storage.locations import is_streamed
from asrdata.storage.tar import read_members
from asrdata.storage.tar_format import TarError


@dataclass(frozen=True)
class ShardFiles(Layout):
    """Gives each file as a `Shard`, for a stage to read."""

    shard_files: tuple[str, ...]

    traits = Trait.NONE
    components = ()
    no_text_note = None

    def shards(self) -> list[Shard]:
        return list(map(Shard, self.shard_files))

    def read(self, shard: Shard) -> list[Shard]:
        return [shard]

    @functools.cached_property
    def is_stream(self) -> bool:
        return any(map(is_streamed, self.shard_files))

    def count_rows(self) -> None:
        return None


class Member(NamedTuple):
    field: str
    name: str
    content: Blob


class Group(NamedTuple):
    key: str
    members: list[Member]


def name_of(sample: Sample) -> str:
    """The name of the member that a sample is, or that its row names."""
    return (sample.origin and sample.origin.member) or sample.id


def at_last_dot(name: str) -> tuple[str, str] | None:
    key, _, field = name.rpartition(".")
    return (key, field.lower()) if key and "/" not in field else None


class Tar(NamedTuple):
    """The members of a tar, up to any damage."""

    path: str
    names: list[str]
    contents: list[Blob]
    damage: DataError | None = None
    """Why it ended early."""
    staged: list[Sample] | None = None
    """The members as samples, if stages have worked on them."""

    @classmethod
    def read(cls, path: str, *, checking: bool = False) -> Tar:
        """List the members. A check treats any error as damage, so that it can name the rows that are lost."""
        names: list[str] = []
        contents: list[Blob] = []
        try:
            for name, content in read_members(path, whole=checking):
                names.append(name)
                contents.append(content)
        except TarError as error:
            error.args = (f"shard {path}: {error}",)
            return cls(path, names, contents, error)
        except DataError as error:
            if not checking:
                raise
            error.reason = error.reason or "unreadable shard"
            return cls(path, [], [], error)
        return cls(path, names, contents)

    @classmethod
    def of(cls, path: str, samples: list[Sample], damage: DataError | None = None) -> Tar:
        contents: list[Any] = [each.source for each in samples]
        return cls(path, list(map(name_of, samples)), contents, damage, samples)

    def samples(self) -> Iterable[Sample]:
        if self.staged is not None:
            return self.staged
        members = zip(self.names, self.contents, strict=True)
        return (Sample(name, origin=Origin(self.path, name), source=content) for name, content in members)

    def groups(self, split: Callable[[str], tuple[str, str] | None] = at_last_dot) -> tuple[list[Group], list[Note]]:
        """The runs of members that have one key, and a note for each member that has none."""
        groups: list[Group] = []
        strays = []
        for name, content in zip(self.names, self.contents, strict=True):
            if (parts := split(name)) is None:
                strays.append(Note("member without a key", Origin(self.path, name)))
                continue
            if not groups or groups[-1].key != parts[0]:
                groups.append(Group(parts[0], []))
            groups[-1].members.append(Member(sys.intern(parts[1]), name, content))
        return groups, strays


@dataclass
class TarEnd(Remark):
    """The last row of a tar. It carries the damage, if any, past other stages to the join."""

    damage: DataError | None

    def enter(self, context: Context) -> None:
        if self.damage:
            context.fail(self.damage, rows=0)


@dataclass(frozen=True)
class TarMembers(Wrapper):
    """One sample for each member of the tars that `inner` gives."""

    reads_tars = True

    @property
    def components(self) -> tuple[Component, ...]:
        return *self.inner.components, OpenTar()

    def opened(self, survey: Survey) -> Layout:
        if not survey.checking:  # a check finds a missing tar by reading it, so that its rows are named
            require_files("tar", self.shard_files)
        return super().opened(survey)

    def read(self, shard: Shard) -> Iterator[Row]:
        for row in self.inner.read(shard):
            if isinstance(row, Remark):
                yield row
            else:
                yield from _members(row, self.survey.checking)


@dataclass(frozen=True)
class OpenTar(Stage, in_recipes=True):
    """Give one sample for each file in each tar, in the tar's order.

    It follows `shards`. Tars may be ustar, GNU or pax. Directories, `._` members and a leading `./` are ignored, and
    hard links are followed. Of a tar that can seek, only the headers are read.
    """

    scope = Scope.READ

    def source_over(self, source: Layout) -> Layout:
        return TarMembers(source)

    def __call__(self, items: Iterable[Shard]) -> Iterator[Sample]:
        for shard in items:
            *members, end = _members(shard, checking=False)
            yield from members
            end.enter(current())


def _members(shard: Shard, checking: bool) -> list[Any]:
    if not isinstance(shard, Shard):
        raise ConfigError(f"OpenTar takes the Shards of ad.shards(...), not {type(shard).__name__}")
    tar = Tar.read(shard.path, checking=checking)
    return [*tar.samples(), TarEnd(tar.damage)]
