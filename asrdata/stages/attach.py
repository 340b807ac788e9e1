"""Attaching fields: fixed tags, or the lines of a text file, such as prompts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from asrdata.checks import check_integer, check_text
from asrdata.context import Survey, current
from asrdata.errors import ConfigError, DataError
from asrdata.sample import Sample, place
from asrdata.stage import FILES, SampleStage, Stage
from asrdata.storage.lines import LineTable, line_table


@dataclass(frozen=True)
class Tag(SampleStage):
    """Set the same fields on every sample, over any of the same name."""

    fields: Mapping[str, Any]

    def __post_init__(self) -> None:
        if not isinstance(self.fields, Mapping):
            raise ConfigError(f"tags map names to values; got {self.fields!r}")

    def apply(self, sample: Sample) -> Sample:
        return sample.replace(fields={**sample.fields, **self.fields})


@dataclass(frozen=True)
class _Attach(Stage):
    name: str
    path: str | os.PathLike[str] = field(metadata=FILES)

    def __post_init__(self) -> None:
        check_text("name", self.name)

    @property
    def files(self) -> tuple[str, ...]:
        return (os.path.expanduser(self.path),)


@dataclass(frozen=True)
class AttachLines(_Attach):
    """Put line n of a file, stripped, into `fields[name]` of row n of the corpus (NeMo's `text_iter`).

    Rows are counted over the corpus's manifests in order, whatever is shuffled or left out.
    """

    def prepare(self, survey: Survey) -> None:
        if survey.rows is None:
            raise ConfigError("AttachLines counts the rows of a manifest: put JoinManifest before it")
        self._require(line_table(*self.files), survey.rows.count())

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        lines = line_table(*self.files)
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
class AttachRandomLine(_Attach):
    """Put a random line of a file, stripped, into `fields[name]` (NeMo's `text_sample`).

    The draw depends on the epoch, the sample's id and `seed`, which defaults to the pipeline's.
    Blank lines are never drawn.
    """

    seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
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
        lines = line_table(*self.files)
        if not lines.filled:
            raise DataError(f"{self.path} has no line to draw")
        return lines
