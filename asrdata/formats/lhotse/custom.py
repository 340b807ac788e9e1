"""The recordings and arrays that Lhotse keeps in a cut's custom fields."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from asrdata.model.sample import Sample
from asrdata.storage.arrays import StoredArray
from asrdata.storage.blob import Blob
from asrdata.storage.table import malformed


def custom_recording(value: Mapping[str, Any], file: Callable[[str], Blob]) -> Sample:
    raise malformed(f"{value!r:.80} names no audio")


def custom_array(value: Mapping[str, Any], file: Callable[[str], Blob]) -> StoredArray:
    raise malformed(f"{value!r:.80} names no array")
