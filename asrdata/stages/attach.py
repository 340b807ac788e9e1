"""Attaching fields: fixed tags, or the lines of a text file, such as prompts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from msgspec import Meta

from asrdata.errors import ConfigError, DataError
from asrdata.model.compact import with_fields
from asrdata.model.component import FILES, Trait
from asrdata.model.context import current
from asrdata.model.sample import Sample, place
from asrdata.model.source import Survey
from asrdata.model.stage import SampleStage, Stage
from asrdata.storage.index import Index
from asrdata.storage.line_index import all_lines, filled_lines
from asrdata.validation import Text


@dataclass(frozen=True)
class Tag(SampleStage):
    """Set the same fields on every sample, over any of the same name."""

    fields: Mapping[str, Any]

    stored_name = "Tag"
    traits = Trait.ONE_TO_ONE

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.fields, Mapping):
            raise ConfigError(f"tags map names to values; got {self.fields!r}")

    def apply(self, sample: Sample) -> Sample:
        return with_fields(sample, self.fields)


@dataclass(frozen=True)
class _Attach(Stage):
    name: Text
    path: str | os.PathLike[str] = field(metadata=FILES)

    traits = Trait.ONE_TO_ONE

    @property
    def files(self) -> tuple[str, ...]:
        return (os.path.expanduser(self.path),)

    def _attached(self, samples: list[Sample], lines: list[str]) -> Iterator[Sample]:
        for sample, line in zip(samples, lines, strict=True):
            yield with_fields(sample, {self.name: line})


@dataclass(frozen=True)
class AttachLines(_Attach, in_recipes=True):
    """Put line n of a text file into a field of row n of the corpus.

    This is NeMo's `text_iter`. Rows are counted over the corpus's manifests in order, whatever is shuffled, skipped or
    malformed, so the stage can go anywhere in a chain.

    Each line is stripped, and a blank line gives an empty value. A file with too few lines is an error at the start of
    iteration.

    Args:
        name: The key in `sample.fields` that gets the line.
        path: The text file. It is opened as a manifest is, so it may be compressed or remote.

    Examples:
        ```py
        translated = ad.corpus("train/").then(ad.AttachLines("translation", "train.de.txt"))
        ```
    """

    def prepare(self, survey: Survey) -> None:
        if (rows := survey.count_rows()) is None:
            raise ConfigError("AttachLines counts the rows of a manifest: put JoinManifest before it")
        self._lines(rows)

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        samples, rows = list(items), []
        for count, sample in enumerate(samples):
            row = sample.origin.row if sample.origin else None
            if row is None and not current().standalone:
                raise ConfigError(f"AttachLines cannot tell the row of {place(sample)}: a stage lost its origin")
            rows.append(count if row is None else row)
        return self._attached(samples, self._lines(max(rows, default=-1) + 1).blocks(rows))

    def _lines(self, needed: int) -> Index:
        if (count := (lines := all_lines(*self.files)).summary["lines"]) < needed:
            raise DataError(f"{self.path} has too few lines: {count:,} for {needed:,} rows")
        return lines


@dataclass(frozen=True)
class AttachRandomLine(_Attach, in_recipes=True):
    """Put a random line of a text file, such as a prompt, into a field of each sample.

    This is NeMo's `text_sample`. The line is stripped, and blank lines are never drawn. The draw depends on the seed,
    the epoch and the sample's id. The stage can go anywhere in a chain.

    Args:
        name: The key in `sample.fields` that gets the line.
        path: The text file. It is opened as a manifest is, so it may be compressed or remote.
        seed: The seed of the draws. None uses the pipeline's.

    Examples:
        ```py
        prompted = ad.corpus("train/").then(ad.AttachRandomLine("prompt", "prompts.txt"))
        ```
    """

    seed: Annotated[int, Meta()] | None = None

    def prepare(self, survey: Survey) -> None:
        self._lines()

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        context, lines, samples = current(), self._lines(), list(items)
        keys = (context.sample_key(sample, seed=self.seed, salt=f"line for {self.name}") for sample in samples)
        return self._attached(samples, lines.blocks([key % lines.summary["lines"] for key in keys]))

    def _lines(self) -> Index:
        if not (lines := filled_lines(*self.files)).summary["lines"]:
            raise DataError(f"{self.path} has no line to draw")
        return lines
