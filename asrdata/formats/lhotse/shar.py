"""Joining the members of a Shar's tar to its cuts."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from asrdata.errors import DataError
from asrdata.formats.lhotse.custom import lies_in_shar, member_field
from asrdata.formats.lhotse.cuts import read_cut
from asrdata.formats.shared.join import Matcher, NoMember, Rule
from asrdata.formats.shared.rows import parse_row
from asrdata.formats.shared.tars import Member, Tar
from asrdata.model.compact import compact, compact_values
from asrdata.model.component import FILES
from asrdata.model.ids import numbered
from asrdata.model.sample import Origin, Sample
from asrdata.model.segments import packed
from asrdata.model.source import Fault, Note, Row, Survey
from asrdata.storage.blob import Attachment
from asrdata.storage.files import require_files
from asrdata.storage.line_index import count_rows
from asrdata.storage.lines import read_rows
from asrdata.storage.locations import is_local, relative_folders
from asrdata.storage.ranges import remote_range
from asrdata.storage.tar import index_tar, tar_version
from asrdata.storage.tar_format import TarError

_NUMBERED = re.compile(r"(?s)(.*)\b(?:recording|cuts)((?:\.[^/\s]*?)?)\.(?:tar|jsonl)(?:\.gz)?(.*)")
_ByCut = defaultdict[str, deque[Member]]


@dataclass(frozen=True)
class SharRule(Rule):
    manifests: Mapping[str, tuple[str, ...]] = field(metadata=FILES)
    """For each tar, its cuts, and then the files of any extra fields."""

    stored_name = "JoinCuts"
    revision = 1

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(file for files in self.manifests.values() for file in files)

    def matcher(self, tars: list[str], survey: Survey) -> Matcher:
        if not survey.checking:
            require_files("manifest", self.files)
        return _SharMatcher(self.manifests, survey)


class _SharMatcher(Matcher):
    row_noun = "cut"

    def __init__(self, manifests: Mapping[str, tuple[str, ...]], survey: Survey) -> None:
        self._attached, self._checking = sorted(survey.attached), survey.checking
        self._manifests, self.tars, self._prefixes = manifests, list(manifests), relative_folders(manifests)
        self._first_rows: dict[str, int] = {}

    def count_rows(self) -> int:
        counts = count_rows([files[0] for files in self._manifests.values()])
        self._first_rows = dict(zip(self.tars, itertools.accumulate(counts, initial=0), strict=False))
        return sum(counts)

    def versions(self) -> list[object]:
        tars = (self._tar_of(name, tar) for name in self._attached for tar in self.tars)
        return [tar_version(tar) for tar in tars if os.path.isfile(tar)]

    def match(self, tar: Tar) -> Iterator[Row]:
        audio = yield from _by_cut(tar)
        custom: dict[str, _ByCut] = {}
        (manifest, *others), first, seen = self._manifests[tar.path], self._first_rows.get(tar.path), Counter[str]()
        extra = yield from _extra_fields(others)
        for number, (line, _, content) in enumerate(list(read_rows(manifest))):
            origin = Origin(tar.path, None, manifest, line, None if first is None else first + number)
            try:
                cut, notes = read_cut(line, parse_row(content), in_shar=True)
            except DataError as error:
                yield Fault(error, origin)
                continue
            yield from (Note(note, origin) for note in notes)
            seen[cut.id] += 1
            sample_id, fields = numbered(self._prefixes[tar.path] + cut.id, seen[cut.id]), extra.get(cut.id, {})
            sample = Sample(sample_id, cut.text, cut.language, None, cut.duration, cut.sample_rate, cut.fields | fields)
            for name in (name for name in self._attached if lies_in_shar(cut.fields.get(name))):
                if name not in custom:
                    custom[name] = yield from self._members_of(name, tar)
                if custom[name][cut.id]:
                    sample.fields[member_field(name)] = Attachment(custom[name][cut.id].popleft().content)
            if (segments := cut.segments) is not None:
                sample.segments = segments if len(segments) == 1 and not segments[0].words else packed(segments)
            compact(sample)
            if audio[cut.id] and (member := audio[cut.id].popleft()).field != "nodata":
                sample.origin, sample.source = replace(origin, member=member.name), member.content
                yield sample
            else:
                sample.origin = origin
                missing = DataError(f"the tar has no audio for {sample_id!r}", reason="row without a member")
                yield NoMember(missing, sample)
        for part in (part for parts in audio.values() for part in parts if part.field != "nodata"):
            yield Note("member without a row", Origin(tar.path, part.name))

    def _members_of(self, name: str, recordings: Tar) -> Generator[Row, None, _ByCut]:
        """Yield the faults of a custom field's tar, and return its members."""
        path = self._tar_of(name, recordings.path)
        if not self._checking:
            require_files("tar", [path])
        if recordings.contents and remote_range(recordings.contents[0]):  # so that it is read by ranges too
            with suppress(TarError):
                index_tar(path)
        if (tar := Tar.read(path, checking=self._checking)).damage:
            yield Fault(tar.damage, Origin(path), rows=0)
        members = yield from _by_cut(tar)
        return defaultdict(deque, {key: deque(m for m in own if m.field != "nodata") for key, own in members.items()})

    def _tar_of(self, name: str, recordings: str) -> str:
        """The tar of a custom field, which is beside that of the recordings or else beside the cuts."""
        found = filter(None, map(_NUMBERED.fullmatch, (recordings, self._manifests[recordings][0])))
        paths = [f"{each[1]}{name}{each[2]}.tar{ending}{each[3]}" for each in found for ending in ("", ".gz")]
        if not paths:
            raise DataError(f"the tar of {name!r} cannot be found, as {recordings} is not named like recording.*.tar")
        if not is_local(paths[0]):
            return paths[".tar.gz" in recordings]
        return next(filter(os.path.exists, paths), paths[0])


def _by_cut(tar: Tar) -> Generator[Note, None, _ByCut]:
    """Yield a note for each member that has no key, and return the others, without their descriptions."""
    groups, strays = tar.groups()
    yield from strays
    members: _ByCut = defaultdict(deque)
    for key, parts in groups:
        members[key] += (part for part in parts if part.field not in ("json", "nometa"))
    return members


def _extra_fields(files: Iterable[str]) -> Generator[Fault, None, dict[str, dict[str, Any]]]:
    """Yield the faults of the files, and return their fields by cut."""
    fields: dict[str, dict[str, Any]] = {}
    for file in files:
        for line, _, content in read_rows(file):
            try:
                row = parse_row(content)
                fields.setdefault(str(row.pop("cut_id", "")), {}).update(compact_values(row))
            except DataError as error:
                yield Fault(error, Origin(manifest=file, line=line), rows=0)
    return fields
