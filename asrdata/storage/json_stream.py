"""The records of a JSON document of any size, read one at a time."""

from __future__ import annotations

import codecs
import itertools
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any, BinaryIO

import ijson

from asrdata.errors import DataError
from asrdata.storage.endings import AUDIO_NAME
from asrdata.storage.lines import text_chunks
from asrdata.storage.stream import as_file

_MOST_EVENTS = 100_000
"""How many keys and values are read in search of the first audio file."""


def json_records(location: str) -> Generator[Any, None, None]:
    """Yield the records of a document. The first name of an audio file shows where they are.

    They are the items of the document or of a list in it, or its values, whose keys then become their `id`.
    """
    place = _first_audio(location)
    with _opened(location) as file:
        if place[0] is None:
            yield from ijson.items(file, "item", use_float=True)
        elif len(place) > 2 and place[1] is None:
            yield from ijson.items(file, f"{place[0]}.item", use_float=True)
        elif len(place) == 2 or place[2:] == ["file"]:  # SpeechBrain's segments have {"file", "start", "stop"}
            pairs = ijson.kvitems(file, "", use_float=True)
            yield from ({"id": key} | value if isinstance(value, dict) else value for key, value in pairs)
        else:
            yield from ijson.items(file, "", use_float=True)


def _first_audio(location: str) -> list[str | None]:
    """The keys that lead to it, with None for a list. A document that is a list needs no search."""
    place: list[str | None] = []
    with _opened(location) as file:
        for event, value in itertools.islice(ijson.basic_parse(file), _MOST_EVENTS):
            if event == "map_key":
                place[-1] = value
            elif event.startswith("start"):
                place.append(None if event == "start_array" else "")
            elif event.startswith("end"):
                place.pop()
            if place == [None] or (place and event == "string" and AUDIO_NAME.search(value)):
                return place
    raise DataError(f"{location} is one JSON object, and names no audio file near its start")


@contextmanager
def _opened(location: str) -> Iterator[BinaryIO]:
    with closing(text_chunks(location)) as chunks:
        try:
            yield as_file(chunks, next(chunks, b"").removeprefix(codecs.BOM_UTF8))
        except (ijson.JSONError, UnicodeError) as error:
            raise DataError(f"{location} is not valid JSON in UTF-8: {' '.join(str(error).split())[:200]}") from None
