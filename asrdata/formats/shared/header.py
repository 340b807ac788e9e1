"""Finding a table's separator and header from its first lines."""

from __future__ import annotations

import itertools
import re
import statistics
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
SEVERAL_WORDS = re.compile(r"\S\s+\S|[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]")
"""Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese are written without spaces."""
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def records_of(lines: Iterator[Line], separator: str | None, plain: str = "\t") -> tuple[str, Iterator[Record]]:
    """The separator and the rows. With one of the `plain` separators, quotes are text unless the first rows deny it."""
    opening, filled = [], 0
    for line in lines:
        opening.append(line)
        if (filled := filled + bool(line[1].strip())) == OPENING_LINES:
            break
    separator = separator or guess_separator([text for _, text in opening if text.strip()])
    spaced = any(_is_spaced_header(text, separator) for _, text in opening)
    rows = [text.rstrip("\r\n").split(separator) for _, text in opening if text.strip()]
    is_plain = separator in plain and rows and not _is_quoted([cell for row in rows for cell in row])
    width = usual_width(rows) if is_plain else None
    return separator, split_records(itertools.chain(opening, lines), separator, spaced=spaced, plain_width=width)


def usual_width(rows: list[list[str]]) -> int:
    """The most common number of cells. A row of one is a title or the rest of a cell, unless all are such."""
    return min(statistics.multimode(len(row) for row in rows if len(row) > 1), default=1)


def _is_quoted(cells: list[str]) -> bool:
    """Whether a program has quoted these cells: all that hold text, or as Excel does, all that hold a comma."""
    quoted = [cell[1:-1] for cell in cells if _QUOTED.fullmatch(cell)]
    others = [cell for cell in cells if not _QUOTED.fullmatch(cell)]
    if any(map(AUDIO_NAME.search, quoted)) or _known_headings(quoted) > 1:
        return True
    if len(quoted) > 2 * len(others):  # names without an extension too
        return True
    needs_quotes = re.compile('[,"]').search
    return len(quoted) > 1 and all(map(needs_quotes, quoted)) and not any(map(needs_quotes, others))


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
