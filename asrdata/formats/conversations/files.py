"""The rows of a file of conversations: JSON Lines, a JSON array, Parquet, or plain text."""

from __future__ import annotations

import re
from collections.abc import Generator
from contextlib import closing
from typing import Any

from asrdata.errors import DataError
from asrdata.formats.shared.rows import json_rows, parse_row
from asrdata.storage.locations import nominal_path
from asrdata.storage.parquet import open_parquet
from asrdata.storage.table import read_text

_TEXT_NAME = re.compile(r"\.txt(\.(gz|bz2|xz))?$", re.I)
_PARQUET_ROWS = 64
"""How many are unpacked at a time. They may hold audio."""


def is_parquet(location: str) -> bool:
    return nominal_path(location).lower().endswith(".parquet")


def read_rows(location: str) -> Generator[tuple[int, dict[str, Any] | DataError], None, None]:
    """Yield each row's line, and its values or what is wrong with it. In an array or Parquet, the line counts rows."""
    if is_parquet(location):
        with open_parquet(location) as file:
            yield from enumerate((row for batch in file.iter_batches(_PARQUET_ROWS) for row in batch.to_pylist()), 1)
    elif _TEXT_NAME.search(nominal_path(location)):
        with closing(read_text(location, "utf-8")) as lines:
            yield from ((number, {"text": line.strip()}) for number, line in lines if line.strip())
    else:
        for number, content in json_rows(location):
            try:
                yield number, parse_row(content)
            except DataError as error:
                yield number, error
