"""Joining a tar's members to the rows of a NeMo manifest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import cast

from cytoolz import groupby, isdistinct
from msgspec.structs import replace

from asrdata.audio.decode import WHOLE_FILE_SLACK
from asrdata.checks import check_flag, check_text
from asrdata.context import Survey, current
from asrdata.errors import ConfigError, DataError
from asrdata.sample import Sample, place
from asrdata.stage import FILES, Scope, Stage
from asrdata.stages.nemo.members import Members, in_another_folder
from asrdata.stages.nemo.pairing import Pairing
from asrdata.stages.nemo.rows import RowReader, is_marked
from asrdata.storage.patterns import Paths, expand_distinct
from asrdata.storage.tar_format import TarError


@dataclass(frozen=True)
class JoinManifest(Stage):
    """One sample per manifest row, with its tar member as `source`: in tar order, then in manifest order.

    A row with no member is an error. A member with no row is counted, or with `strict=True` is an error.
    """

    manifest: Paths = field(metadata=FILES)
    text_field: str = "text"
    lang_field: str = "lang"
    strict: bool = False

    scope = Scope.READ

    def __post_init__(self) -> None:
        object.__setattr__(self, "manifest", tuple(expand_distinct(self.manifest)))
        check_text("text_field", self.text_field)
        check_text("lang_field", self.lang_field)
        check_flag("strict", self.strict)

    @property
    def files(self) -> tuple[str, ...]:
        return cast("tuple[str, ...]", self.manifest)

    def prepare(self, survey: Survey) -> None:
        survey.rows = Pairing(self.files, [shard.path for shard in survey.shards])

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        context = current()
        by_tar = groupby(_tar_of, items) or ({context.shard.path: []} if context.shard else {})
        if not by_tar:
            return
        pairing = context.survey.rows if context.survey else None
        if not isinstance(pairing, Pairing):  # called on its own, perhaps with only some of the tars
            pairing = Pairing(self.files, list(by_tar), partial=True)
            pairing.count()
        for tar, members in by_tar.items():
            manifest, prefix = pairing.manifest_of(tar), pairing.id_prefixes[tar]
            reader = RowReader(manifest, self.text_field, self.lang_field, tar or None, prefix)
            with closing(pairing.lines_of(tar)) as lines:  # an error must not leave a command running
                rows = reader.samples(lines)
            if _in_step(members, rows) and not context.damage:
                yield from map(_with_source, rows, members)
            else:
                yield from self._join(members, rows, manifest)

    def _join(self, members: list[Sample], rows: list[Sample], manifest: str) -> Iterator[Sample]:
        context = current()
        rows_of, marked = _match(members, rows)
        for member, member_rows in zip(members, rows_of, strict=True):
            if not member_rows and self.strict:
                orphan = DataError(f"no row of {manifest} names it", reason="member without a row")
                context.fail(orphan, member, rows=0)
            elif not member_rows:
                context.report.notes["member without a row"] += 1
            elif len(member_rows) > 1 and _disagree_on_length(member_rows):
                context.report.notes["member whose rows disagree on its length"] += 1
            for row in member_rows:
                yield _with_member(row, member)
        yield from marked


@dataclass(frozen=True)
class SkipMarked(Stage):
    """Leave out the rows whose `_skipme` is truthy. Their audio is never read."""

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        skipped = current().report.skipped
        for sample in items:
            if is_marked(sample.fields):
                skipped["_skipme"] += 1
            else:
                yield sample


def _in_step(members: list[Sample], rows: list[Sample]) -> bool:
    """Whether the rows name the members one for one and in order, as they mostly do. It saves looking them up."""
    names = list(map(_name, members))
    return names == list(map(_name, rows)) and isdistinct(names)


def _match(members: list[Sample], rows: list[Sample]) -> tuple[list[list[Sample]], list[Sample]]:
    """The rows of each member, and the marked rows that have none. Other rows are failed."""
    context, names = current(), list(map(_name, members))
    damage = context.damage
    if isinstance(damage, TarError) and damage.member:
        names.append(damage.member)  # so that its rows do not fall back on another member
    index = Members(names, map(_name, rows))
    rows_of: list[list[Sample]] = [[] for _ in range(len(members) + 1)]
    unmatched: list[tuple[Sample, DataError]] = []
    for row in rows:
        try:
            rows_of[number := index.find(_name(row))].append(row)
        except DataError as error:
            unmatched.append((row, error))
        else:
            if in_another_folder(_name(row), names[number]):
                context.report.notes["row matched to a member in another folder"] += 1
    cut = [*rows_of.pop(), *(row for row, _ in unmatched)]
    lost = [row for row in cut if not is_marked(row.fields)]
    if damage and lost:
        damage.args = (f"{damage}. {len(lost):,} row(s) lost their audio, such as that of {place(lost[0])}",)
        context.damage = None
        context.fail(damage, rows=len(lost))
    else:
        for row, failure in unmatched:
            if not is_marked(row.fields):
                context.fail(failure, row)
    return rows_of, [row for row in cut if is_marked(row.fields)]


def _with_member(row: Sample, member: Sample) -> Sample:
    if row.origin and row.origin.member != (name := _name(member)):
        row.origin = replace(row.origin, member=name)
    return _with_source(row, member)


def _with_source(row: Sample, member: Sample) -> Sample:
    row.source = member.source
    if member.fields:
        row.fields = member.fields | row.fields
    return row


def _disagree_on_length(rows: list[Sample]) -> bool:
    """The trace that NeMo's converter leaves when it flattens `a/b.wav` and `a_b.wav` into one member."""
    durations = [row.duration for row in rows if row.offset is None and row.duration is not None]
    return bool(durations) and max(durations) - min(durations) > WHOLE_FILE_SLACK


def _tar_of(member: Sample) -> str:
    if not isinstance(member, Sample):
        raise ConfigError("JoinManifest takes the members of tars: put OpenTar before it")
    return (member.origin and member.origin.shard) or ""


def _name(sample: Sample) -> str:
    return (sample.origin and sample.origin.member) or sample.id
