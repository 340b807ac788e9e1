"""The one join of a tar's members to the rows that describe them. A layout supplies the rule that matches them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from asrdata.engine import note_missing_text
from asrdata.errors import ConfigError, DataError
from asrdata.formats.shared.tars import ShardFiles, Tar, TarEnd, TarMembers
from asrdata.model.account import Finding
from asrdata.model.compact import held_fields
from asrdata.model.component import Component, Scope, Trait
from asrdata.model.context import current
from asrdata.model.sample import Origin, Sample, Shard, place
from asrdata.model.source import NO_TEXT, Fault, Layout, Note, Remark, Row, Survey, Wrapper, samples_of
from asrdata.model.stage import Stage
from asrdata.storage.blob import Attachment, Blob
from asrdata.storage.index import Index


class Rule(Component):
    """The settings of a join, by which a saved state knows it."""

    scope = Scope.READ
    traits = Trait.GIVES_ROWS

    @property
    def no_text_note(self) -> str:
        return NO_TEXT

    def matcher(self, tars: list[str], survey: Survey) -> Matcher:
        """Prepare the join of these tars. It is called once in each pass over the corpus."""
        raise NotImplementedError


class Matcher:
    """Matches members to rows in one corpus. `TarJoin` passes the `Layout` methods of the same names on to it."""

    tars: list[str]
    """The tars to read. A check may leave out those that are missing, and add those that only rows name."""
    indexes_shards = False
    row_noun = "row"

    def match(self, tar: Tar) -> Iterable[Row]:
        """A sample for each row that has a member, a `NoMember` for each that has none, and other remarks."""
        raise NotImplementedError

    def describe_loss(self, lost: list[Sample]) -> str:
        return f"{len(lost):,} {self.row_noun}(s) lost their audio, such as that of {place(lost[0])}"

    def count_rows(self) -> int | None:
        return None

    def row_indexes(self) -> list[Index]:
        return []

    def rows_outside_shards(self) -> Iterator[Finding]:
        return iter(())

    def versions(self) -> list[object]:
        """Those of any further files whose members it puts into samples."""
        return []


class NoMember(Fault):
    """A row whose member is not there. If the tar is damaged, the damage is reported in its place."""

    where: Sample


@dataclass(frozen=True)
class TarJoin(Wrapper):
    rule: Rule

    @functools.cached_property
    def matcher(self) -> Matcher:
        return self.rule.matcher([shard.path for shard in self.inner.listed], self.survey)

    @functools.cached_property
    def listed(self) -> Sequence[Shard]:
        if not self.survey.checking:
            self.matcher  # noqa: B018  # a corpus whose files do not fit fails before it is read
            return self.inner.listed
        known = {shard.path: shard for shard in self.inner.listed}
        return [known.get(tar) or Shard(tar) for tar in self.matcher.tars]

    def read(self, shard: Shard) -> Iterable[Row]:
        if isinstance(self.inner, TarMembers) and isinstance(self.inner.inner, ShardFiles):
            return self._joined(Tar.read(shard.path, checking=self.survey.checking))  # skips a Sample per member
        return self._after_stages(shard)

    def _after_stages(self, shard: Shard) -> Iterator[Row]:
        members, end = [], None
        for row in self.inner.read(shard):
            if isinstance(row, TarEnd):
                end = row
            elif isinstance(row, Remark | DataError):
                yield row
            else:
                members.append(_as_member(row, self.rule))
        if members or end:  # otherwise a stage has left the shard out
            yield from self._joined(Tar.of(shard.path, members, end.damage if end else None))

    def _joined(self, tar: Tar) -> Iterable[Row]:
        members = dict(zip(tar.names, tar.contents, strict=True)) if self.survey.attached else {}
        rows = self.matcher.match(tar)
        rows = _with_members(list(rows), members, self.survey.attached) if members else rows
        return self._with_damage(rows, tar.damage) if tar.damage else rows

    def _with_damage(self, rows: Iterable[Row], damage: DataError) -> Iterator[Row]:
        lost = []
        for row in rows:
            if isinstance(row, NoMember):
                lost.append(row.where)
            else:
                yield row
        if lost and not self.survey.checking:  # a check lists each of them
            damage.args = (f"{damage}. {self.matcher.describe_loss(lost)}",)
        yield Fault(damage, rows=lost)

    @property
    def components(self) -> tuple[Component, ...]:
        return *self.inner.components, self.rule

    def versions(self) -> list[object]:
        own: list[object] = [(index.path.name, index.signature) for index in self.row_indexes()]
        return (own or self.inner.versions()) + self.matcher.versions()

    no_text_note = property(lambda self: self.rule.no_text_note)
    indexes_shards = property(lambda self: self.matcher.indexes_shards)
    count_rows = property(lambda self: self.matcher.count_rows)
    row_indexes = property(lambda self: self.matcher.row_indexes)
    rows_outside_shards = property(lambda self: self.matcher.rows_outside_shards)


def _with_members(rows: list[Row], members: dict[str, Blob], fields: frozenset[str]) -> Iterator[Row]:
    """Put into those fields the members that they name, which then no longer lack a row."""
    used = set()
    for sample in (row for row in rows if isinstance(row, Sample)):
        for field in fields:
            if isinstance(value := held_fields(sample).get(field), str):
                names = (name for name in (value, value.replace("/", "_")) if name in members)  # NeMo flattens paths
                if (name := next(names, None)) is not None:
                    held_fields(sample)[field] = Attachment(members[name])
                    used.add(name)
    for row in rows:
        where = row.where if isinstance(row, Note | Fault) and not isinstance(row, NoMember) else None
        origin = where.origin if isinstance(where, Sample) else where
        if not (isinstance(origin, Origin) and origin.line is None and origin.member in used):
            yield row


def tar_join(tars: Iterable[str], rule: Rule) -> TarJoin:
    return TarJoin(TarMembers(ShardFiles(tuple(tars))), rule)


class JoinStage(Rule, Stage):
    """A rule that users can also put in a chain after `OpenTar`, or call on a list of members."""

    refused_after = Trait.WITHOUT_TARS

    def check_after(self, earlier: Component) -> None:
        if earlier.traits & self.refused_after:
            raise ConfigError(
                f"{self.label} takes the members of tars, and this corpus has rows of its own already. Start from "
                f"shards(tars).then(OpenTar(), {self.label}(...)); to add fields to rows, use Map or AttachLines"
            )

    def source_over(self, source: Layout) -> Layout:
        return TarJoin(source, self)

    def match_alone(self, members: list[Sample]) -> Iterable[Row]:
        """Join a list of members outside a pipeline. They may be only a part of the corpus."""
        raise NotImplementedError

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        if members := [_as_member(item, self) for item in items]:
            context = current()  # a join's faults are rows of the corpus, also when a user's stage has called it
            account = dataclasses.replace(context.account, in_user_code=False)
            samples = samples_of(self.match_alone(members), self.files[0], context.counting_in(account))
            note_missing_text(samples, self.no_text_note, account)
            yield from samples


def _as_member(item: object, rule: Rule) -> Sample:
    if not isinstance(item, Sample):
        raise ConfigError(f"{rule.label} takes the members of tars: put OpenTar before it")
    return item
