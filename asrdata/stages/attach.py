"""Fields from the lines of a text file, such as prompts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from asrdata.checks import check_integer, check_text
from asrdata.context import Survey, current
from asrdata.errors import ConfigError, DataError
from asrdata.sample import Sample, place
from asrdata.stage import Stage
from asrdata.storage.lines import LineTable, line_table


@dataclass(frozen=True)
class AttachLines(Stage):
    """Put line n of a file, stripped, into `fields[name]` of row n of the corpus (NeMo's `text_iter`).

    Rows are counted over the corpus's manifests in order, whatever is shuffled or left out.
    """

    name: str
    path: str | os.PathLike[str]

    def __post_init__(self) -> None:
        check_text("name", self.name)

    def prepare(self, survey: Survey) -> None:
        if survey.rows is None:
            raise ConfigError("AttachLines counts the rows of a manifest: put JoinManifest before it")
        self._require(_table(self.path), survey.rows.count())

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        lines = _table(self.path)
        for count, sample in enumerate(items):
            row = sample.origin.row if sample.origin else None
            if row is None and current().survey is not None:
                raise ConfigError(f"AttachLines cannot tell the row of {place(sample)}: a stage lost its origin")
            row = count if row is None else row
            self._require(lines, row + 1)
            yield sample.replace(fields={**sample.fields, self.name: lines[row]})

    def _require(self, lines: LineTable, rows: int) -> None:
        if len(lines) < rows:
            raise DataError(f"{self.path} has too few lines: {len(lines):,} for {rows:,} rows")


@dataclass(frozen=True)
class AttachRandomLine(Stage):
    """Put a random line of a file, stripped, into `fields[name]` (NeMo's `text_sample`).

    The draw depends on the epoch, the sample's id and `seed`, which defaults to the pipeline's.
    Blank lines are never drawn.
    """

    name: str
    path: str | os.PathLike[str]
    seed: int | None = None

    def __post_init__(self) -> None:
        check_text("name", self.name)
        if self.seed is not None:
            check_integer("seed", self.seed)

    def prepare(self, survey: Survey) -> None:
        self._lines()

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        context, lines = current(), self._lines()
        for sample in items:
            key = context.sample_key(sample, seed=self.seed, salt=f"line for {self.name}")
            yield sample.replace(fields={**sample.fields, self.name: lines[lines.filled[key % len(lines.filled)]]})

    def _lines(self) -> LineTable:
        lines = _table(self.path)
        if not lines.filled:
            raise DataError(f"{self.path} has no line to draw")
        return lines


def _table(path: str | os.PathLike[str]) -> LineTable:
    return line_table(os.path.expanduser(path))
