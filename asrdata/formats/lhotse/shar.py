"""Joining the members of a Shar's tar to its cuts."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from asrdata.errors import DataError
from asrdata.formats.lhotse.cuts import OVERHANG, read_cut
from asrdata.formats.nemo.rows import parse_row
from asrdata.formats.shared.members import Member, at_last_dot, by_tar, groups_of
from asrdata.model.context import Survey, current
from asrdata.model.sample import Origin, Sample
from asrdata.model.stage import FILES, Scope, Stage
from asrdata.storage.files import require_files
from asrdata.storage.line_index import count_rows
from asrdata.storage.lines import read_rows
from asrdata.storage.locations import relative_folders


@dataclass(frozen=True)
class JoinCuts(Stage):
    manifests: Mapping[str, tuple[str, ...]] = field(metadata=FILES)
    """For each tar, its cuts, and then the files of any further fields."""

    scope = Scope.READ

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(file for files in self.manifests.values() for file in files)

    def prepare(self, survey: Survey) -> None:
        if not current().checking:
            require_files("manifest", self.files)
        survey.rows = _Cuts({tar: files[0] for tar, files in self.manifests.items()})

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        context = current()
        for tar, members in by_tar(items):
            audio: defaultdict[str, deque[Member]] = defaultdict(deque)
            for key, parts in groups_of(members, at_last_dot):
                audio[key] += (part for part in parts if part.field not in ("json", "nometa"))
            lost = []
            for sample, key in self._cuts(tar):
                if audio[key] and (member := audio[key].popleft()).field != "nodata":
                    sample.origin = replace(sample.origin or Origin(), member=member.name)
                    sample.source = member.content
                    yield sample
                else:
                    lost.append(sample)
            _fail_lost(lost)
            for part in (part for parts in audio.values() for part in parts if part.field != "nodata"):
                context.note("member without a row", Origin(tar, part.name))

    def _cuts(self, tar: str) -> Iterator[tuple[Sample, str]]:
        """Each with the key of its member."""
        context, (manifest, *others), seen = current(), self.manifests[tar], Counter[str]()
        known = context.survey.rows if context.survey and isinstance(context.survey.rows, _Cuts) else None
        further, first = _further_fields(others), known.firsts.get(tar) if known else None
        for number, (line, _, content) in enumerate(list(read_rows(manifest))):
            origin = Origin(tar, None, manifest, line, None if first is None else first + number)
            try:
                cut, overhangs = read_cut(line, content, in_shar=True)
            except DataError as error:
                context.fail(error, origin)
                continue
            if overhangs:
                context.note(OVERHANG, origin)
            seen[cut.id] += 1
            sample_id = (known.prefixes[tar] if known else "") + cut.id + f"#{seen[cut.id]}" * (seen[cut.id] > 1)
            fields = cut.fields | further.get(cut.id, {})
            yield Sample(sample_id, cut.text, cut.language, None, cut.duration, cut.sample_rate, fields, origin), cut.id


class _Cuts:
    """The `RowIndex` of a Shar."""

    def __init__(self, manifests: dict[str, str]) -> None:
        self._manifests, self.prefixes, self.firsts = manifests, relative_folders(manifests), dict[str, int]()

    def count(self) -> int:
        counts = count_rows(list(self._manifests.values()))
        self.firsts = dict(zip(self._manifests, itertools.accumulate(counts, initial=0), strict=False))
        return sum(counts)


def _further_fields(files: Iterable[str]) -> dict[str, dict[str, Any]]:
    fields: dict[str, dict[str, Any]] = {}
    for file in files:
        for line, _, content in read_rows(file):
            try:
                row = parse_row(content)
                fields.setdefault(str(row.pop("cut_id", "")), {}).update(row)
            except DataError as error:
                current().fail(error, Origin(manifest=file, line=line), rows=0)
    return fields


def _fail_lost(lost: list[Sample]) -> None:
    context = current()
    if lost and (damage := context.damage):
        damage.args = (f"{damage}. {len(lost):,} cut(s) lost their audio, such as that of {lost[0].origin}",)
        context.damage = None
        context.fail(damage, rows=lost)
    else:
        for sample in lost:
            context.fail(DataError(f"the tar has no audio for {sample.id!r}", reason="row without a member"), sample)
