"""DeepSpeech's CSVs and feature caches."""

from __future__ import annotations

import os
import sqlite3
from dataclasses import dataclass

from asrdata.engine.pipeline import Pipeline, from_shards
from asrdata.formats.shared.listing import BadRow, Listed, Listing, Utterance
from asrdata.formats.shared.loose_function import loose
from asrdata.formats.shared.table import Fault, TableFormat, read_table
from asrdata.stages.stored import FeatureBlocks, ReadFeatures
from asrdata.storage.patterns import Paths, expand_distinct, split_at_commas
from asrdata.validation import check_integer, check_path


def deepspeech_csv(csvs: Paths, *, encoding: str = "utf-8") -> Pipeline:
    """CSVs with the columns `wav_filename` and `transcript`, in order. Relative paths start at each CSV."""
    format = TableFormat(name_column="wav_filename", text_column="transcript", encoding=encoding)
    listings = (_Csv(csv, format) for csv in expand_distinct(split_at_commas(csvs, ".csv")))
    return loose(listings, encoding, integers=("wav_filesize",))


def deepspeech_cache(path: str | os.PathLike[str], *, num_coefficients: int = 26, context: int = 9) -> Pipeline:
    """The unpadded `features` and the `labels` of a cache, which is taken as it is. `cached` checks that it is current.

    The other arguments describe a cache that DeepSpeech wrote. One of ours knows its own.
    """
    check_path("path", path)
    check_integer("num_coefficients", num_coefficients, least=1)
    check_integer("context", context, least=0)
    blocks = FeatureBlocks(os.path.expanduser(path), num_coefficients, context)
    return from_shards(blocks, [blocks.path]).then(ReadFeatures())


@dataclass(frozen=True)
class _Csv(Listing):
    format: TableFormat

    def rows(self, database: sqlite3.Connection) -> Listed:
        for row in read_table(self.path, self.format):
            yield (
                BadRow(*row)
                if isinstance(row, Fault)
                else Utterance(row.line, row.name, row.name, row.text, row.fields)
            )
