"""DeepSpeech's CSVs and feature caches."""

from __future__ import annotations

import functools
import glob
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError, DataError
from asrdata.formats.shared.finder import is_there
from asrdata.formats.shared.listing import Listed, Listing, Utterance
from asrdata.formats.shared.loose import loose
from asrdata.formats.shared.peek import TABLE_NAME, file_recogniser, has
from asrdata.formats.shared.spans import with_spans
from asrdata.formats.shared.table import BadRow, TableFormat, read_table
from asrdata.formats.table import table
from asrdata.formats.table.listing import Table
from asrdata.formats.table.options import TableOptions
from asrdata.model.component import FILES
from asrdata.model.registry import SOURCES
from asrdata.model.sample import LazySample, Origin, RowBlock, Sample, in_blocks
from asrdata.model.source import Layout
from asrdata.model.timed import with_stored_segments
from asrdata.storage.feature_file import Described, FeatureFile
from asrdata.storage.patterns import Paths, expand_distinct, split_at_commas
from asrdata.validation import check_integer, check_path


@SOURCES.add_built_in
def deepspeech_csv(csvs: Paths, *, encoding: str = "utf-8") -> Pipeline:
    """Read DeepSpeech's CSVs, which have the columns `wav_filename` and `transcript`.

    The CSVs are read in order, and relative paths start at each CSV. `nan`, `null` and an empty cell are ordinary
    transcripts. A malformed row is raised when reading starts, wherever it is. Durations come from the audio's headers,
    once. `table` describes cells and quotes, and the columns that select a segment.

    Args:
        csvs: A path, a URL, a pattern or a list of them. `"a.csv,b.csv"` is a list too.
        encoding: Their text encoding.

    Examples:
        These stages give DeepSpeech's input and labels:

        ```py
        clips = ad.deepspeech_csv("train.csv").then(ad.Decode(16_000))
        clips.then(ad.Mfcc(), ad.EncodeText(), ad.RequireCtcFit(), ad.StackContext(9))
        ```
    """
    format = TableFormat(name_column="wav_filename", text_column="transcript", encoding=encoding)
    listings = (_Csv(csv, format) for csv in expand_distinct(split_at_commas(csvs, ".csv")))
    return loose(listings, encoding, integers=("wav_filesize",))


@SOURCES.add_built_in
def deepspeech_cache(path: str | os.PathLike[str], *, num_coefficients: int = 26, context: int = 9) -> Pipeline:
    """Read a feature cache as it is, without checking that it is current. It needs the `hdf5` extra.

    It opens the HDF5 files of `cached`, and those that DeepSpeech 0.2 to 0.4 wrote. Either way, samples have `labels`
    and unpadded `features`. Those of DeepSpeech have row numbers for ids, and no text.

    Args:
        path: The local HDF5 file.
        num_coefficients: The size of a frame in a cache that DeepSpeech wrote. A cache of `cached` knows its own.
        context: The frames of padding at each end of a sample, likewise.

    Examples:
        ```py
        ad.deepspeech_cache("train.hdf5").then(ad.Shuffle(), ad.BatchByDuration(600), ad.StackContext(9))
        ```
    """
    check_path("path", path)
    check_integer("num_coefficients", num_coefficients, least=1)
    check_integer("context", context, least=0)
    return Pipeline(FeatureCache(os.path.expanduser(path), num_coefficients, context))


def _recognised_csv(path: Path) -> Pipeline:
    """SPGISpeech has the same columns, but its paths start in a folder below the table, where `table` seeks them."""
    with suppress(ConfigError, DataError):
        names = Table(str(path), TableOptions()).opening().names()
        below = (depth + glob.escape(name) for name in names[:1] if not os.path.isabs(name) for depth in ("*/", "*/*/"))
        if not any(is_there(str(path.parent), name) for name in names) and has(path.parent, *below):
            return table(path)
    return deepspeech_csv(path)


recognise_csv = file_recogniser(_recognised_csv, TABLE_NAME, rb"wav[ _-]filename")
recognise_cache = file_recogniser(deepspeech_cache, re.compile(r"\.(h5|hdf5)$", re.I), rb"^\x89HDF")


@dataclass(frozen=True)
class _Csv(Listing):
    format: TableFormat

    stored_name = "_Csv"

    def rows(self, database: sqlite3.Connection) -> Listed:
        return with_spans(self._utterances(), self)

    def _utterances(self) -> Listed:
        for row in read_table(self.path, self.format):
            yield row if isinstance(row, BadRow) else Utterance(row.line, row.name, row.name, row.text, row.fields)


@dataclass(frozen=True)
class FeatureBlock(RowBlock):
    file: FeatureFile = field(repr=False)


@dataclass(frozen=True)
class FeatureCache(Layout):
    """Its shards are blocks of rows, and its samples load their arrays when asked."""

    path: str = field(metadata=FILES)
    dim: int = field(metadata=FILES)
    context: int = field(metadata=FILES)

    stored_name = "ReadFeatures"
    no_text_note = None

    @property
    def shard_files(self) -> tuple[str, ...]:
        return (self.path,)

    def shards(self) -> list[FeatureBlock]:
        file = FeatureFile(self.path, self.dim, self.context)
        return [FeatureBlock(self.path, rows, file) for rows in in_blocks(range(file.rows))]

    def read(self, shard: FeatureBlock) -> Iterator[Sample]:
        for row in shard.file.describe(shard.rows):
            load = functools.partial(_arrays, shard.file, row, row.metadata.pop("has_labels", True))
            origin = Origin(shard.path, row.id, row=row.number)
            sample = Sample(row.id, duration=row.duration, origin=origin, **row.metadata)
            yield LazySample.of(with_stored_segments(sample), load)


def _arrays(file: FeatureFile, row: Described, has_labels: bool) -> dict[str, Any]:
    features, labels = map(torch.from_numpy, file.arrays(row))
    return {"features": features, "labels": labels if has_labels else None}
