"""Tars in which a sample is a run of members with one key: WebDataset's and WeNet's."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from asrdata.errors import DataError, StorageError, listing
from asrdata.formats.nemo.rows import parse_row
from asrdata.formats.shared.columns import Described
from asrdata.formats.shared.members import Attachment, Group, by_tar, fetched, groups_of
from asrdata.model.context import current
from asrdata.model.sample import Origin, Sample
from asrdata.model.stage import Scope, Stage
from asrdata.stages.duration import probe
from asrdata.storage.index import Store, open_index
from asrdata.storage.lines import MAX_LINE_BYTES
from asrdata.storage.locations import is_local, is_pipe
from asrdata.storage.ranges import remote_range
from asrdata.storage.settings import settings
from asrdata.storage.table import AUDIO_NAME, malformed
from asrdata.storage.tar_format import TarError

_TEXT_FIELD = re.compile(r"(^|\.)(txt|text|transcript|transcription|sentence|cls|id|lang|language|speaker)$")


class _Reading(NamedTuple):
    """What a group's small members and its audio's header say. Members go by their number in the group."""

    audio: int
    unread: list[int]
    text: str | None
    language: str | None
    fields: dict[str, Any]
    duration: float | None
    sample_rate: int | None


class GroupMembers(Stage):
    """A layout says how names split, and which members hold the audio and the text."""

    scope = Scope.READ
    indexes_shards = True

    def split(self, name: str) -> tuple[str, str] | None:
        raise NotImplementedError

    def choose_audio(self, fields: list[str]) -> list[str]:
        return [field for field in fields if AUDIO_NAME.search(f".{field}")]

    def holds_text(self, field: str) -> bool:
        return bool(_TEXT_FIELD.search(field))

    def describe(self, values: dict[str, Any]) -> Described:
        raise NotImplementedError

    def identify(self, key: str, fields: dict[str, Any]) -> str:
        return key

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        context = current()
        for tar, members in by_tar(items):
            groups, seen = groups_of(members, self.split), Counter[str]()
            whole = context.damage is None and context.survey is not None
            self._drop_cut_group(groups)
            readings = self._stored(tar, groups) if whole else map(self._read, groups)
            for (key, parts), reading in zip(groups, readings, strict=True):
                if len(reading) == 2:
                    context.fail(DataError(reading[0], reason=reading[1]), Origin(tar, parts[0].name))
                    continue
                audio, unread, text, language, fields, duration, rate = reading
                fields |= {parts[number].field: Attachment(parts[number].content) for number in unread}
                if text is None:
                    context.note("audio without text", Origin(tar, parts[audio].name))
                seen[key] += 1
                _, name, content = parts[audio]
                sample_id = self.identify(key, fields) + f"#{seen[key]}" * (seen[key] > 1)
                yield Sample(sample_id, text, language, None, duration, rate, fields, Origin(tar, name), content)

    def _drop_cut_group(self, groups: list[Group]) -> None:
        """The last group before the damage may have had more members, unless the next one is known to be another's."""
        context = current()
        if (damage := context.damage) and groups:
            following = self.split(damage.member) if isinstance(damage, TarError) and damage.member else None
            key = following[0] if following else groups[-1].key
            if key == groups[-1].key:
                groups.pop()
            damage.args, context.damage = (f"{damage}. The sample {key!r} is lost, with any after it",), None
            context.fail(damage)

    def _stored(self, tar: str, groups: list[Group]) -> Iterable[Any]:
        """A stream's members are in memory, so an index would save little."""
        by_ranges = bool(groups and remote_range(groups[0].members[0].content))
        if is_pipe(tar) or not (is_local(tar) or settings().cache_dir or by_ranges):
            return map(self._read, groups)

        def build(store: Store, work: Path) -> dict[str, Any]:
            return {"readings": list(map(self._read, fetched(groups) if by_ranges else groups))}

        sizes = sum(member.content.size for group in groups for member in group.members)
        readings: list[Any] = open_index((self, len(groups), sizes), (), [tar], build).summary["readings"]
        return readings

    def _read(self, group: Group) -> Any:
        """A `_Reading`, or an error's message and reason."""
        try:
            msgspec.msgpack.encode(reading := self._reading(group))
            return reading
        except StorageError:
            raise
        except DataError as error:
            return str(error), error.reason
        except (UnicodeError, OverflowError, RecursionError) as error:
            return f"the sample {group.key!r} holds a value that cannot be read: {error}"[:500], "malformed row"

    def _reading(self, group: Group) -> _Reading:
        fields = [member.field for member in group.members]
        if len(set(fields)) < len(fields):
            raise malformed(f"the sample {group.key!r} has a field twice: {listing(fields)}")
        if not (audio := self.choose_audio(fields)):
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
            if content.size > MAX_LINE_BYTES or not (field == "json" or self.holds_text(field)):
                unread.append(number)
            elif field == "json":
                values = parse_row(content.read())
            else:
                texts[field] = content.read().decode("utf-8-sig").rstrip("\r\n")
        number = fields.index(audio[0])
        return _Reading(number, unread, *self.describe(values | texts), *probe(group.members[number].content))
