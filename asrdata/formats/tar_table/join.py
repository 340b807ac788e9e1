"""Joining tar members to a table that says neither which tar holds a clip nor how long it is."""

from __future__ import annotations

import dataclasses
import os
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from cytoolz import groupby
from msgspec.structs import replace

from asrdata.errors import ConfigError, DataError, StorageError
from asrdata.formats.shared.join import JoinStage, Matcher
from asrdata.formats.shared.table import BadRow, TableFormat, read_table
from asrdata.formats.shared.tars import Tar
from asrdata.formats.tar_table.index import Entry, key_of, open_tar_index
from asrdata.model.account import Finding
from asrdata.model.component import FILES, Trait
from asrdata.model.sample import Origin, Sample
from asrdata.model.source import Counted, EarlyFault, Fault, Note, Remark, Row, Survey
from asrdata.randomness import keyed
from asrdata.stages.duration import probe
from asrdata.storage.files import require_files
from asrdata.storage.index import Index


@dataclass(frozen=True)
class JoinTable(JoinStage, TableFormat, in_recipes=True):
    """Give each tar member the text of the row that names it, and the duration in its header.

    It follows `OpenTar`. `tar_table` is short for these stages. It describes how rows find their members, and how an
    argument that is left at None is found. It is refused after a corpus that already has rows.

    Args:
        table: The one TSV or CSV.
        name_column: The column that names the members, as a heading or a number from 0.
        text_column: The column of transcripts.
        duration_column: A column of seconds. With one, the audio's headers are not read.
        header: Whether there is a row of headings.
        separator: The character between cells.
        encoding: The table's text encoding.
    """

    table: str | os.PathLike[str] = field(metadata=FILES)

    refused_after = Trait.GIVES_ROWS
    revision = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.table, str | os.PathLike):
            raise ConfigError(f"table must be the path of one file, not {self.table!r}")

    @property
    def files(self) -> tuple[str, ...]:
        return (os.path.expanduser(self.table),)

    def matcher(self, tars: list[str], survey: Survey) -> Matcher:
        require_files("table", self.files)
        format = TableFormat(**{each.name: getattr(self, each.name) for each in dataclasses.fields(TableFormat)})
        tars = survey.existing("tar", tars) if survey.checking else tars
        return _TableMatcher(self, tars, open_tar_index(self.files[0], format, tars, survey), survey.checking)

    def match_alone(self, members: list[Sample]) -> Iterator[Row]:
        wanted, found = groupby(lambda member: key_of(member.id), members), {}
        for number, row in enumerate(read_table(self.files[0], self)):
            if isinstance(row, BadRow):
                yield DataError(row.cause, reason=row.reason, line=row.line)
            elif (key := key_of(row.name)) in wanted and key not in found:
                source = wanted[key][0].source
                length = probe(source) if source and row.duration is None else (row.duration, None)
                found[key] = Entry(number, row.line, row.text, *length, row.fields)
        yield from (_joined(same[0], found[key], self.files[0]) for key, same in wanted.items() if key in found)


class _TableMatcher(Matcher):
    def __init__(self, rule: JoinTable, tars: list[str], index: Index, checking: bool) -> None:
        self._rule, self.tars, self._index, self._checking = rule, tars, index, checking
        self._numbers = {tar: number for number, tar in enumerate(tars)}

    def match(self, tar: Tar) -> Iterator[Row]:
        if not self._checking:  # a check finds each of those rows
            yield from self._share_of_losses(tar.path)
        known = groupby(0, self._index.block(self._numbers[tar.path]))
        for member in tar.samples():
            entries = known.get(key_of(member.id))
            _, size, entry = entries.pop(0) if entries else (None, -1, "")
            if member.source is None or size != member.source.size:
                raise StorageError(f"{tar.path} has changed since it was indexed: delete {self._index.path}")
            yield Note(entry, member) if isinstance(entry, str) else _joined(member, Entry(*entry), self._rule.files[0])

    def count_rows(self) -> int:
        return int(self._index.summary["rows"])

    def row_indexes(self) -> list[Index]:
        return [self._index]

    def _share_of_losses(self, tar: str) -> Iterator[Remark]:
        """Report this tar's equal share of the rows that have no member, since those belong to no tar."""
        table, number = self._rule.table, self._numbers[tar]
        for reason in "malformed row", "duplicate name", "row without a member":
            total, examples = self._index.summary["losses"][reason]
            share = len(range(number, total, len(self.tars)))
            if reason == "malformed row" and total:
                more = f" ({total:,} rows are malformed)" if total > 1 else ""
                error = DataError(f"{table} {examples[number % len(examples)]}{more}", reason=reason)
                yield Fault(error, rows=share) if share else EarlyFault(error)
            elif share:
                warning = f"{table}: {total:,} x {reason}, such as {'; '.join(examples)}"
                yield Counted(reason, share, warning if number == 0 else None, are_rows=True)

    def rows_outside_shards(self) -> Iterator[Finding]:
        """Find the rows that have no member. The index only counts them, so the table is read again."""
        index, table = self._index, self._rule.files[0]
        if self.count_rows() == index.summary["samples"]:
            return
        joined, hashes = bytearray(self.count_rows()), array("Q")
        for number in range(len(self.tars)):
            for name, _, entry in index.block(number):
                if not isinstance(entry, str):
                    joined[Entry(*entry).row] = 1
                    hashes.append(keyed(name))
        names = np.frombuffer(hashes, np.uint64)
        names.sort()
        for is_joined, row in zip(joined, read_table(table, self._rule), strict=False):
            if isinstance(row, BadRow):
                yield Finding("malformed row", row.cause, Origin(manifest=table, line=row.line))
            elif not is_joined:
                key, origin = np.uint64(keyed(key_of(row.name))), Origin(None, row.name, table, row.line)
                if key in names[(at := names.searchsorted(key)) : at + 1]:
                    yield Finding("duplicate name", "an earlier row names the same member", origin)
                else:
                    yield Finding("row without a member", "no tar has a member of that name", origin)


def _joined(member: Sample, entry: Entry, table: str) -> Sample:
    return member.replace(
        text=entry.text,
        duration=entry.duration,
        sample_rate=entry.sample_rate,
        fields=member.fields | entry.fields,
        origin=replace(member.origin or Origin(), manifest=table, line=entry.line, row=entry.row),
    )
