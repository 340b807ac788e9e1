"""Joining the members of a Shar's tar to its cuts."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from asrdata.errors import DataError
from asrdata.formats.lhotse.cuts import read_cut
from asrdata.formats.shared.join import Matcher, NoMember, Rule
from asrdata.formats.shared.rows import numbered, parse_row
from asrdata.formats.shared.tars import Member, Tar
from asrdata.model.compact import compact, compact_values
from asrdata.model.component import FILES
from asrdata.model.sample import Origin, Sample
from asrdata.model.source import Fault, Note, Row, Survey
from asrdata.storage.files import require_files
from asrdata.storage.line_index import count_rows
from asrdata.storage.lines import read_rows
from asrdata.storage.locations import relative_folders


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
        return _SharMatcher(self.manifests)


class _SharMatcher(Matcher):
    row_noun = "cut"

    def __init__(self, manifests: Mapping[str, tuple[str, ...]]) -> None:
        self._manifests, self.tars, self._prefixes = manifests, list(manifests), relative_folders(manifests)
        self._first_rows: dict[str, int] = {}

    def count_rows(self) -> int:
        counts = count_rows([files[0] for files in self._manifests.values()])
        self._first_rows = dict(zip(self.tars, itertools.accumulate(counts, initial=0), strict=False))
        return sum(counts)

    def match(self, tar: Tar) -> Iterator[Row]:
        groups, strays = tar.groups()
        yield from strays
        audio: defaultdict[str, deque[Member]] = defaultdict(deque)
        for key, parts in groups:
            audio[key] += (part for part in parts if part.field not in ("json", "nometa"))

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
