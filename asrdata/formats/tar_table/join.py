"""Joining tar members to a table that says neither which tar holds a clip nor how long it is."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from cytoolz import groupby
from msgspec.structs import replace

from asrdata.errors import ConfigError, DataError, StorageError
from asrdata.formats.shared.table import Fault, TableFormat, read_table
from asrdata.formats.tar_table.index import Entry, TarIndex, key_of, open_tar_index
from asrdata.model.context import Survey, current
from asrdata.model.sample import Origin, Sample
from asrdata.model.stage import FILES, Scope, Stage
from asrdata.stages.duration import probe
from asrdata.storage.files import require_files


@dataclass(frozen=True)
class JoinTable(Stage, TableFormat):
    """Give each tar member the text of the row that names it, and the duration in its header.

    Members without a row, rows without a member and repeated names are counted, not errors.
    """

    table: str | os.PathLike[str] = field(metadata=FILES)

    scope = Scope.READ

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.table, str | os.PathLike):
            raise ConfigError(f"table must be the path of one file, not {self.table!r}")

    @property
    def files(self) -> tuple[str, ...]:
        return (os.path.expanduser(self.table),)

    def prepare(self, survey: Survey) -> None:
        require_files("table", self.files)
        format = TableFormat(**{each.name: getattr(self, each.name) for each in dataclasses.fields(TableFormat)})
        survey.rows = open_tar_index(self.files[0], format, [shard.path for shard in survey.shards], survey.workers)

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        context, members = current(), list(items)
        if not all(isinstance(member, Sample) for member in members):
            raise ConfigError("JoinTable takes the members of tars: put OpenTar before it")
        if context.survey and isinstance(context.survey.rows, TarIndex):
            if context.shard:
                if not context.checking:  # a check finds each of those rows
                    self._count_losses(context.survey.rows, context.shard.path)
                yield from self._from_index(members, context.survey.rows, context.shard.path)
        else:
            yield from self._from_table(members)

    def _from_index(self, members: list[Sample], index: TarIndex, tar: str) -> Iterator[Sample]:
        known = index.members(tar)
        for member in members:
            entries = known.get(key_of(member.id))
            _, size, entry = entries.pop(0) if entries else (None, -1, "")
            if member.source is None or size != member.source.size:
                raise StorageError(f"{tar} has changed since it was indexed: delete {index.index.path}")
            if isinstance(entry, str):
                current().note(entry, member)
            else:
                yield self._joined(member, Entry(*entry))

    def _from_table(self, members: list[Sample]) -> Iterator[Sample]:
        """Called on its own, it reads the table for the members in hand."""
        wanted, found = groupby(lambda member: key_of(member.id), members), {}
        for number, row in enumerate(read_table(self.files[0], self) if members else ()):
            if isinstance(row, Fault):
                current().fail(DataError(row.cause, reason="malformed row"), f"{self.table} line {row.line}")
            elif (key := key_of(row.name)) in wanted and key not in found:
                source = wanted[key][0].source
                length = probe(source) if source and row.duration is None else (row.duration, None)
                found[key] = Entry(number, row.line, row.text, *length, row.fields)
        yield from (self._joined(same[0], found[key]) for key, same in wanted.items() if key in found)

    def _joined(self, member: Sample, entry: Entry) -> Sample:
        return member.replace(
            text=entry.text,
            duration=entry.duration,
            sample_rate=entry.sample_rate,
            fields=member.fields | entry.fields,
            origin=replace(member.origin or Origin(), manifest=self.files[0], line=entry.line, row=entry.row),
        )

    def _count_losses(self, index: TarIndex, tar: str) -> None:
        """Rows that reach no member belong to no tar, so each tar accounts for an equal share."""
        context, number = current(), index.numbers[tar]
        for reason in "malformed row", "duplicate name", "row without a member":
            total, examples = index.losses(reason)
            share = len(range(number, total, len(index.numbers)))
            if reason == "malformed row" and total and (share or not context.skip_errors):
                more = f" ({total:,} rows are malformed)" if total > 1 else ""
                context.fail(
                    DataError(f"{self.table} {examples[number % len(examples)]}{more}", reason=reason), rows=share
                )
            elif share:
                context.report.skipped[reason] += share
                if number == 0:
                    context.warnings.append(f"{self.table}: {total:,} x {reason}, such as {'; '.join(examples)}")
