"""Conversations whose clips are the members of tars, each of which has one manifest."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cytoolz import groupby

from asrdata.errors import ConfigError, DataError
from asrdata.formats.conversations.forms import Clip
from asrdata.formats.conversations.index import GoodRow, LeftOut, block_numbers, seconds_after
from asrdata.formats.conversations.samples import Manifest, SampleMaker, open_manifests
from asrdata.formats.nemo.members import Members
from asrdata.formats.nemo.pairing import shard_id
from asrdata.formats.shared.join import Matcher, NoMember, Rule
from asrdata.formats.shared.tars import Tar
from asrdata.model.component import FILES
from asrdata.model.conversation import total_seconds
from asrdata.model.sample import Origin
from asrdata.model.source import Note, Row, Survey
from asrdata.stages.duration import probe
from asrdata.storage.blob import Blob
from asrdata.storage.files import require_files
from asrdata.storage.index import Index, Store, open_index
from asrdata.storage.settings import settings_in_force
from asrdata.storage.tar_format import member_name
from asrdata.storage.tasks import concurrently


def paired(manifests: Sequence[str], tars: Sequence[str]) -> tuple[str, ...]:
    """The manifest of each tar: the one with its number if both have the same numbers, or else the one in its place."""
    if len(manifests) != len(tars):
        raise ConfigError(f"each tar needs one manifest, but there are {len(tars):,} and {len(manifests):,}")
    by_number, numbers = {shard_id(path): path for path in manifests}, list(map(shard_id, tars))
    if len(by_number) == len(tars) and set(by_number) == set(numbers):
        return tuple(by_number[number] for number in numbers)
    return tuple(manifests)


@dataclass(frozen=True)
class JoinConversations(Rule):
    manifests: tuple[str, ...] = field(metadata=FILES)
    """In the order of their tars."""
    audio_placeholders: tuple[str, ...] | None

    stored_name = "JoinConversations"
    no_text_note = None  # type: ignore[assignment]

    @property
    def files(self) -> tuple[str, ...]:
        return self.manifests

    def matcher(self, tars: list[str], survey: Survey) -> Matcher:
        require_files("manifest", self.manifests)
        return _Matcher(tars, open_manifests(self.manifests, [None] * len(tars), self.audio_placeholders, survey))


class _Matcher(Matcher):
    indexes_shards = True

    def __init__(self, tars: list[str], manifests: list[Manifest]) -> None:
        self.tars, self._manifests = tars, dict(zip(tars, manifests, strict=True))

    def count_rows(self) -> int:
        return sum(len(manifest.rows) for manifest in self._manifests.values())

    def row_indexes(self) -> list[Index]:
        return [manifest.index for manifest in self._manifests.values()]

    def match(self, tar: Tar) -> Iterator[Row]:
        manifest = self._manifests[tar.path]
        maker = SampleMaker(manifest, settings_in_force(), tar.path)
        rows = [row for block in block_numbers(manifest.index) for row in manifest.block(block)]
        clips = [_clips(row, manifest) for row in rows]
        finder = _Finder(tar, [clip.name for own in clips for clip in own if clip.name])
        found = [[finder.next(clip.name) if clip.name else None for clip in own] for own in clips]
        unmeasured = {
            member
            for row, members in zip(rows, found, strict=True)
            if isinstance(row, GoodRow)
            for seconds, member in zip(row.seconds, members, strict=True)
            if seconds is None and isinstance(member, int)
        }
        lengths = _member_seconds(tar, sorted(unmeasured))
        for number, row, own, members in zip(manifest.rows, rows, clips, found, strict=True):
            if isinstance(row, LeftOut):
                yield maker.remark(row)
            elif error := next((each for each in members if isinstance(each, DataError)), None):
                yield NoMember(error, maker.sample(row, number))
            else:
                row.seconds = tuple(
                    clip.duration or seconds_after(clip.offset, lengths.get(member))
                    for clip, member in zip(own, members, strict=True)
                )
                row.duration = total_seconds(row.seconds)
                yield maker.sample(row, number, [tar.contents[m] if isinstance(m, int) else None for m in members])
        yield from (Note("member without a row", Origin(tar.path, name)) for name in finder.unused())


def _clips(row: GoodRow | LeftOut, manifest: Manifest) -> list[Clip]:
    if isinstance(row, LeftOut):
        return list(map(Clip, row.names))
    return manifest.decoded(row.turns)[1] if row.seconds else []


class _Finder:
    """Finds the member of each clip, when it is asked for them in the manifest's order.

    NeMo's writer adds a member for every clip, also under a name that it has used before, and a `.json` after each.
    """

    def __init__(self, tar: Tar, wanted: list[str]) -> None:
        audio = (number for number, name in enumerate(tar.names) if not name.lower().endswith(".json"))
        self._numbers: dict[str, list[int]] = groupby(tar.names.__getitem__, audio)
        self._names, self._wanted, self._asked = list(self._numbers), wanted, Counter[str]()
        self._totals = Counter(map(member_name, wanted))
        self._is_cut = tar.damage is not None

    def next(self, written: str) -> int | DataError:
        name = member_name(written)
        try:
            stored = name if name in self._numbers else self._names[self._similar.find(name)]
        except DataError as error:
            return DataError(f"its clip {written!r}: {error}", reason=error.reason)
        numbers, total, earlier = self._numbers[stored], self._totals[name], self._asked[stored]
        self._asked[stored] += 1
        if self._is_cut and earlier >= len(numbers):  # its own member may have been another one of that name
            return DataError(f"its clip {written!r} may lie beyond the damage", reason="missing member")
        if len(numbers) == 1:
            return numbers[0]
        if earlier < len(numbers) and (len(numbers) == total or self._is_cut):
            return numbers[earlier]
        cause = f"the tar has {len(numbers)} members called {stored!r}, and the manifest names it {total} time(s)"
        return DataError(f"ambiguous match: {cause}", reason="ambiguous member")

    def unused(self) -> list[str]:
        return [name for name in self._names if name not in self._asked]

    @functools.cached_property
    def _similar(self) -> Members:
        return Members(self._names, self._wanted)


def _member_seconds(tar: Tar, numbers: list[int]) -> dict[object, float | None]:
    """The durations of some members, from their headers, which are read once."""
    if not numbers:
        return {}
    contents: list[Blob] = [tar.contents[number] for number in numbers]

    def build(store: Store, work: Path) -> dict[str, Any]:
        headers = (concurrently if contents[0].is_remote else map)(probe, contents)
        return {"seconds": [seconds for seconds, _ in headers]}

    key = "conversation headers", [(n, tar.names[n], each.size) for n, each in zip(numbers, contents, strict=True)]
    return dict(zip(numbers, open_index(key, (), [tar.path], build).summary["seconds"], strict=True))
