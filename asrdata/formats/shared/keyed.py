"""Tars in which a sample is a run of members with one key: WebDataset's and WeNet's."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from cytoolz import partition_all

from asrdata.errors import DataError, StorageError, listing
from asrdata.formats.shared.join import Matcher, NoMember, Rule
from asrdata.formats.shared.rows import Described, parse_row, segment_of
from asrdata.formats.shared.tars import Group, Tar, at_last_dot
from asrdata.model.compact import compact
from asrdata.model.component import StoredRepr
from asrdata.model.ids import numbered
from asrdata.model.sample import Origin, Sample
from asrdata.model.source import Fault, Row, Survey
from asrdata.stages.duration import probe
from asrdata.storage.blob import Attachment, BytesBlob
from asrdata.storage.endings import RARE_AUDIO_NAME, likely_audio
from asrdata.storage.folders import short_names
from asrdata.storage.index import Slot, Store, cheap_versions, open_index
from asrdata.storage.lines import MAX_LINE_BYTES
from asrdata.storage.locations import is_local, is_pipe
from asrdata.storage.ranges import fetch, remote_range
from asrdata.storage.settings import settings
from asrdata.storage.table import malformed
from asrdata.storage.tar_format import TarError

_FETCHED_GROUPS = 64
_BLOCK_GROUPS = 500
_INDEX_VERSION = 2
"""Version 1 has all the groups in its summary, so they can only be decoded at once."""
_TEXT_FIELD = re.compile(r"(^|\.)(txt|text|transcript|transcription|sentence|cls|id|lang|language|speaker)$")


class _Parsed(NamedTuple):
    """A group's text, fields and audio header. `audio` and `unread` are positions in the group."""

    audio: int
    unread: list[int]
    text: str | None
    language: str | None
    fields: dict[str, Any]
    duration: float | None
    sample_rate: int | None


class KeyedRule(Rule):
    """Makes one sample of each run of members with one key. A subclass says which hold the audio and the text."""

    revision = 1
    no_text_note = "audio without text"

    def matcher(self, tars: list[str], survey: Survey) -> Matcher:
        return _KeyedMatcher(self, tars)

    def split(self, name: str) -> tuple[str, str] | None:
        """A member's key and field, or None if it belongs to no sample."""
        return at_last_dot(name)

    def choose_audio(self, fields: list[str]) -> list[str]:
        return [fields[number] for number in likely_audio([f".{field}" for field in fields])]

    def holds_text(self, field: str) -> bool:
        return bool(_TEXT_FIELD.search(field))

    def describe(self, values: dict[str, Any]) -> Described:
        raise NotImplementedError

    def identify(self, tar: str, key: str, fields: dict[str, Any]) -> str:
        """The sample's id. `tar` is the tar's short name."""
        return key


class _KeyedMatcher(Matcher):
    indexes_shards = True

    def __init__(self, rule: KeyedRule, tars: list[str]) -> None:
        self._rule, self.tars, self._names = rule, tars, short_names(tars)

    def match(self, tar: Tar) -> Iterator[Row]:
        (groups, strays), seen = tar.groups(self._rule.split), Counter[str]()
        tar.names.clear()  # so that a member that holds text is freed with its group
        tar.contents.clear()
        yield from strays
        if tar.damage and groups:
            yield self._cut_group(tar.path, tar.damage, groups)
        stored = None if tar.damage else self._indexed(tar.path, groups)
        for (key, parts), parsed in self._readings(groups, stored):
            if len(parsed) == 2:
                yield Fault(DataError(parsed[0], reason=parsed[1]), Origin(tar.path, parts[0].name))
                continue
            audio, unread, text, language, fields, duration, rate = parsed
            fields |= {parts[number].field: Attachment(parts[number].content) for number in unread}
            _, name, content = parts[audio]
            origin = Origin(tar.path, name)
            seen[key] += 1
            try:
                offset, duration = segment_of(fields, duration, rate)
            except DataError as error:
                yield Fault(error, origin)
                continue
            sample_id = numbered(self._rule.identify(self._names[tar.path], key, fields), seen[key])
            yield compact(Sample(sample_id, text, language, offset, duration, rate, fields, origin, content))

    def describe_loss(self, lost: list[Sample]) -> str:
        return f"The sample {lost[0].id!r} is lost, with any after it"

    def _cut_group(self, tar: str, damage: DataError, groups: list[Group]) -> NoMember:
        """Name the sample that the damage cut short. If that is the last of `groups`, it is removed from them."""
        following = self._rule.split(damage.member) if isinstance(damage, TarError) and damage.member else None
        key = following[0] if following else groups[-1].key
        if key == groups[-1].key:
            groups.pop()
        return NoMember(damage, Sample(key, origin=Origin(tar)))

    def _readings(self, groups: list[Group], stored: Iterable[Any] | None) -> Iterator[tuple[Group, Any]]:
        """Each group with what is parsed from it. It empties `groups`, so that the samples can have their memory."""
        groups.reverse()
        taken = (groups.pop() for _ in range(len(groups)))
        if stored is None:
            return ((group, self._parse_or_error(group)) for group in taken)
        return zip(taken, stored, strict=True)

    def _indexed(self, tar: str, groups: list[Group]) -> Iterable[Any] | None:
        """The parsed groups, from the tar's index. A stream has no index, since its members are in memory anyway."""
        by_ranges = bool(groups and remote_range(groups[0].members[0].content))
        if is_pipe(tar) or not (is_local(tar) or settings().cache_dir or by_ranges):
            return None

        def build(store: Store, work: Path) -> dict[str, Any]:
            readings = map(self._parse_or_error, _fetched(groups) if by_ranges else groups)
            return {"blocks": list(map(store, partition_all(_BLOCK_GROUPS, readings)))}

        sizes = sum(member.content.size for group in groups for member in group.members)
        fields = {member.field for group in groups for member in group.members}
        rare = sorted(field for field in fields if RARE_AUDIO_NAME.search(f".{field}"))  # an older index ignored them
        key = StoredRepr(self._rule), len(groups), sizes, *rare
        if first_version := Slot(key, [tar], lambda: cheap_versions([tar])).find():
            return list(first_version.summary["readings"])
        index = open_index((key, _INDEX_VERSION), (), [tar], build)
        return itertools.chain.from_iterable(map(index.block, index.summary["blocks"]))

    def _parse_or_error(self, group: Group) -> Any:
        """A `_Parsed`, or an error's message and reason."""
        try:
            msgspec.msgpack.encode(parsed := self._parse(group))
            return parsed
        except StorageError:
            raise
        except DataError as error:
            return str(error), error.reason
        except (UnicodeError, OverflowError, RecursionError) as error:
            return f"the sample {group.key!r} holds a value that cannot be read: {error}"[:500], "malformed row"

    def _parse(self, group: Group) -> _Parsed:
        fields = [member.field for member in group.members]
        if len(set(fields)) < len(fields):
            raise malformed(f"the sample {group.key!r} has a field twice: {listing(fields)}")
        if not (audio := self._rule.choose_audio(fields)):
            raise DataError(
                f"the sample {group.key!r} has no audio, only {listing(fields)}. "
                "A sample's members must be next to each other, as tar --sort=name puts them",
                reason="text without audio",
            )
        if len(audio) > 1:
            raise malformed(f"the sample {group.key!r} has several audio members, {listing(audio)}: set audio_field")
        values, texts, unread = dict[str, Any](), dict[str, Any](), []
        for number, (field, _, content) in enumerate(group.members):
            if field == audio[0]:
                continue
            if content.size > MAX_LINE_BYTES or not (field == "json" or self._rule.holds_text(field)):
                unread.append(number)
            elif field == "json":
                values = parse_row(content.read())
            else:
                texts[field] = content.read().decode("utf-8-sig").rstrip("\r\n")
        number = fields.index(audio[0])
        return _Parsed(number, unread, *self._rule.describe(values | texts), *probe(group.members[number].content))


def _fetched(groups: list[Group]) -> Iterator[Group]:
    """Download the groups of a remote tar, a few at a time, since a request for each member would be slow."""
    for some in partition_all(_FETCHED_GROUPS, groups):
        held = fetch(filter(None, (remote_range(member.content) for group in some for member in group.members)))
        for key, members in some:
            contents = (BytesBlob(held[at]) if (at := remote_range(each.content)) else each.content for each in members)
            yield Group(key, [each._replace(content=content) for each, content in zip(members, contents, strict=True)])
