"""Joining a tar's members to the rows of a NeMo manifest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import cast

from cytoolz import groupby, isdistinct
from msgspec.structs import replace

from asrdata.audio.decode import WHOLE_FILE_SLACK
from asrdata.errors import ConfigError, DataError
from asrdata.formats.nemo.members import Members, in_another_folder
from asrdata.formats.nemo.pairing import Pairing
from asrdata.formats.nemo.rows import RowReader, is_marked
from asrdata.formats.shared.tars import OpenTar, as_samples, members_of
from asrdata.model.context import Survey, current
from asrdata.model.sample import Sample, Shard, place
from asrdata.model.stage import FILES, Scope, Stage
from asrdata.storage.patterns import Paths, expand_distinct
from asrdata.storage.tar_format import TarError
from asrdata.validation import check_flag, check_text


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
            yield from self._join(members, self._rows(pairing, tar), pairing.manifest_of(tar))

    def fused(self, earlier: Stage) -> Stage | None:
        return _OpenAndJoin(self) if isinstance(earlier, OpenTar) else None

    def _rows(self, pairing: Pairing, tar: str) -> list[Sample]:
        manifest, prefix = pairing.manifest_of(tar), pairing.id_prefixes[tar]
        with closing(pairing.lines_of(tar)) as lines:  # an error must not leave a command running
            return RowReader(manifest, self.text_field, self.lang_field, tar or None, prefix).samples(lines)

    def _join(self, members: list[Sample], rows: list[Sample], manifest: str) -> Iterator[Sample]:
        context = current()
        rows_of, marked = _match(members, rows)
        for member, member_rows in zip(members, rows_of, strict=True):
            if not member_rows and self.strict:
                orphan = DataError(f"no row of {manifest} names it", reason="member without a row")
                context.fail(orphan, member, rows=0)
            elif not member_rows:
                context.note("member without a row", member)
            elif len(member_rows) > 1 and _disagree_on_length(member_rows):
                context.note("member whose rows disagree on its length", member)
            for row in member_rows:
                yield _with_member(row, member)
        yield from marked


@dataclass(frozen=True)
class _OpenAndJoin(Stage):
    """Rows mostly name the members one for one and in order. Then no member needs a sample, or looking up."""

    join: JoinManifest

    def __call__(self, items: Iterable[Shard]) -> Iterator[Sample]:
        context = current()
        assert context.survey is not None
        pairing = cast("Pairing", context.survey.rows)
        for shard in items:
            members, rows = list(members_of(shard)), self.join._rows(pairing, shard.path)
            names = [name for name, _ in members]
            if names == [row.origin and row.origin.member for row in rows] and isdistinct(names) and not context.damage:
                for row, (_, source) in zip(rows, members, strict=True):
                    row.source = source
                yield from rows
            else:
                yield from self.join._join(list(as_samples(shard, members)), rows, pairing.manifest_of(shard.path))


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
                context.note("row matched to a member in another folder", row)
    cut = [*rows_of.pop(), *(row for row, _ in unmatched)]
    lost = [row for row in cut if not is_marked(row.fields)]
    if damage and lost:
        if not context.checking:  # a check names each of them
            damage.args = (f"{damage}. {len(lost):,} row(s) lost their audio, such as that of {place(lost[0])}",)
        context.damage = None
        context.fail(damage, rows=lost)
    else:
        for row, failure in unmatched:
            if not is_marked(row.fields):
                context.fail(failure, row)
    return rows_of, [row for row in cut if is_marked(row.fields)]


def _with_member(row: Sample, member: Sample) -> Sample:
    if row.origin and row.origin.member != (name := _name(member)):
        row.origin = replace(row.origin, member=name)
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
