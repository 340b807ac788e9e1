"""Finding a table's separator and header from its first lines."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from asrdata.errors import DataError, listing
from asrdata.storage.endings import AUDIO_NAME
from asrdata.storage.table import Line, Record, guess_separator, split_records

NAME_HEADINGS = (
    "file_name", "filename", "wav_filename", "audio_filepath", "audio_path", "audio_file", "file_path", "filepath",
    "path", "file", "audio", "wav", "clip", "name", "id", "key",
)  # fmt: skip
TEXT_HEADINGS = ("text", "sentence", "transcript", "transcription", "normalized_text")
OPENING_LINES = 50


def records_of(lines: Iterator[Line], separator: str | None) -> tuple[str, Iterator[Record]]:
    opening, filled = [], 0
    for line in lines:
        opening.append(line)
        if (filled := filled + bool(line[1].strip())) == OPENING_LINES:
            break
    separator = separator or guess_separator([text for _, text in opening if text.strip()])
    spaced = any(_is_spaced_header(text, separator) for _, text in opening)
    return separator, split_records(itertools.chain(opening, lines), separator, spaced=spaced)


def heading(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip('"').strip().lower())


def _is_spaced_header(line: str, separator: str) -> bool:
    cells = line.split(separator)
    return separator != "\t" and _known_headings(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])


def _known_headings(cells: list[str]) -> int:
    return len(set(map(heading, cells)) & {*NAME_HEADINGS, *TEXT_HEADINGS})


def find_header(
    location: str, opening: list[Record], wanted: set[str], header: bool | None
) -> tuple[list[str], list[Record]]:
    """The header's cells, if there is one, and the rows after it. What comes before either is a title.

    It must have the `wanted` headings. `header` says whether there is one, if that is known.
    """
    rows = [cells if isinstance(cells, list) else [] for _, cells in opening]
    first_audio = next((n for n, cells in enumerate(rows) if any(map(AUDIO_NAME.search, cells))), len(rows))
    first_full = next((n for n, cells in enumerate(rows) if sum(map(bool, cells)) != 1), 0)
    if wanted:
        at = next((n for n, cells in enumerate(rows) if wanted <= set(map(heading, cells))), None)
        if at is None:
            begins = f"it begins {listing(rows[first_full])}" if rows else "it is empty"
            raise DataError(f"{location} has no header with {listing(sorted(wanted))}; {begins}")
    else:
        # Where no row names an audio file, only the first can be told from the data.
        candidates = range(first_audio if first_audio < len(rows) else min(first_full + 1, len(rows)))
        scores = {n: _known_headings(rows[n]) for n in candidates if len(rows[n]) > 1 and header is not False}
        at = max(reversed(scores), key=scores.__getitem__) if any(scores.values()) else None
        at = first_full if at is None and header and rows else at
    if at is None:
        return [], opening[min(first_audio, next((n for n, cells in enumerate(rows) if len(cells) != 1), 0)) :]
    return rows[at], opening[at + 1 :]
