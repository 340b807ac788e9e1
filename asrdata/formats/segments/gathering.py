"""Reading all the files into a scratch database, from which they come back one recording at a time."""

from __future__ import annotations

import io
import itertools
import json
import operator
import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import msgspec

from asrdata.errors import DataError, encodable
from asrdata.formats.segments.files import format_of, name_of, names_of_file
from asrdata.formats.segments.nist import LINE_FORMATS, LineFormat
from asrdata.formats.segments.subtitles import read_subtitles
from asrdata.formats.segments.textgrid import read_textgrid
from asrdata.formats.segments.timed import Timed, at_line
from asrdata.formats.segments.whisper import read_whisper
from asrdata.storage.lines import text_chunks, with_line_limit
from asrdata.storage.stream import CompressionError, as_file
from asrdata.storage.table import malformed

MAX_FILE_BYTES = 256 << 20
"""For a file of one recording, which is read whole."""
_HELD_LINES = 50_000
_UNDECODED = re.compile("[\\udc80-\\udcff]")
_READERS: dict[str, Callable[[str], Timed]] = {
    "textgrid": read_textgrid,
    "vtt": partial(read_subtitles, kind="vtt"),
    "srt": partial(read_subtitles, kind="srt"),
    "json": read_whisper,
}
_SCHEMA = """
    CREATE TABLE pieces (file INTEGER, recording TEXT, channel TEXT, content BLOB);
    CREATE INDEX by_recording ON pieces (file, recording, channel);
    CREATE TABLE faults (file INTEGER, recording TEXT, message TEXT, PRIMARY KEY (file, recording));
    CREATE TABLE claims (name TEXT, file INTEGER, recording TEXT, is_exact INTEGER);
"""
_decode = msgspec.msgpack.Decoder(Timed).decode


class Claim(NamedTuple):
    """A file has something for a recording of some name."""

    file: int
    recording: str
    """As the file's lines give it. It is empty if they do not."""
    is_exact: bool
    """Otherwise the name is a second guess, which yields to an exact one."""


class Gathered:
    def __init__(self, database: sqlite3.Connection, files: Sequence[str]) -> None:
        self._database, self.files = database, files
        self.channels: dict[int, set[str]] = {}
        """For each file in which some recording has several channels, their labels."""
        database.executescript(_SCHEMA)
        for number, file in enumerate(files):
            if line_format := LINE_FORMATS.get(format_of(file)):
                self._add_lines(number, line_format)
                self._claim_lines(number)
            else:
                self._add_whole(number)
                self._claim_by_name(number, "", is_exact=True)

    def claims(self) -> Iterator[tuple[str, list[Claim]]]:
        """Each name, with the claims on it."""
        rows = self._database.execute("SELECT * FROM claims ORDER BY name, file, recording")
        for name, group in itertools.groupby(rows, operator.itemgetter(0)):
            yield name, [Claim(*row[1:]) for row in group]

    def read(self, claim: Claim) -> dict[str, Timed]:
        """What a claim stands for, by channel. If any of it is malformed, that is raised."""
        where = "WHERE file = ? AND recording = ?"
        if fault := self._database.execute(f"SELECT message FROM faults {where}", claim[:2]).fetchone():
            raise DataError(fault[0], reason="malformed segments")
        result: dict[str, Timed] = defaultdict(lambda: Timed([], []))
        query = f"SELECT channel, content FROM pieces {where} ORDER BY channel, rowid"
        for channel, content in self._database.execute(query, claim[:2]):
            segments, words = _decode(content)
            result[channel].segments.extend(segments)
            result[channel].words.extend(words)
        return dict(result)

    def strays(self, most: int) -> list[tuple[str, str]]:
        """Malformed lines whose recording has no good line, and so may be no recording: its name, and the message."""
        query = """SELECT recording, message FROM faults LEFT JOIN pieces USING (file, recording)
            WHERE content IS NULL ORDER BY faults.rowid LIMIT ?"""
        return [(name_of(recording), message) for recording, message in self._database.execute(query, (most,))]

    def _add_whole(self, number: int) -> None:
        file, content = self.files[number], Timed([], [])
        try:
            if (text := _whole_text(file)).strip():
                content = _READERS[format_of(file)](text)
            encoded = msgspec.msgpack.encode(content)
        except (DataError, UnicodeEncodeError) as error:
            if not _is_in_the_content(error):
                raise
            self._add_fault(number, "", error)
            encoded = msgspec.msgpack.encode(Timed([], []))
        self._database.execute("INSERT INTO pieces VALUES (?, '', '', ?)", (number, encoded))

    def _add_lines(self, number: int, line_format: LineFormat) -> None:
        parse, column, comments = line_format
        held: dict[tuple[str, str], Timed] = defaultdict(lambda: Timed([], []))
        for count, line in enumerate(_lines(self.files[number]), 1):
            if count % _HELD_LINES == 0:
                self._flush(number, held)
            if not (line := line.lstrip("\ufeff").strip()) or line.startswith(comments):
                continue
            try:
                if "\0" in line or (not line.isascii() and _UNDECODED.search(line)):
                    raise malformed("this is not UTF-8 text")
                recording, channel, segment, is_word = parse(line)
            except DataError as error:
                recording = "".join(line.split()[column : column + 1]) or line
                self._add_fault(number, encodable(recording), at_line(count, error))
                continue
            own = held[recording, channel]
            if segment:
                (own.words if is_word else own.segments).append(segment)
        self._flush(number, held)

    def _flush(self, number: int, held: dict[tuple[str, str], Timed]) -> None:
        rows = ((number, *key, msgspec.msgpack.encode(content)) for key, content in held.items())
        self._database.executemany("INSERT INTO pieces VALUES (?, ?, ?, ?)", rows)
        held.clear()

    def _add_fault(self, number: int, recording: str, error: Exception) -> None:
        """Only a recording's first is kept."""
        line = f" line {error.line}" if isinstance(error, DataError) and error.line else ""
        cause = str(error).removeprefix(f"{self.files[number]}: ").replace("malformed row: ", "", 1)
        message = encodable(f"{self.files[number]}{line}: {cause}")
        self._database.execute("INSERT OR IGNORE INTO faults VALUES (?, ?, ?)", (number, recording, message))

    def _claim_lines(self, number: int) -> None:
        query = """SELECT recording, channel FROM pieces WHERE file = ?1
            UNION SELECT recording, '' FROM faults WHERE file = ?1 ORDER BY 1"""
        count, recording = 0, ""
        for recording, rows in itertools.groupby(self._database.execute(query, (number,)), operator.itemgetter(0)):
            self._claim(name_of(recording), number, recording, is_exact=True)
            if len(labels := {channel for _, channel in rows if channel}) > 1:
                self.channels.setdefault(number, set()).update(labels)
            count += 1
        if count <= 1:  # it is empty, or its lines may call the recording anything, such as pyannote's "waveform"
            self._claim_by_name(number, recording, is_exact=False)

    def _claim_by_name(self, number: int, recording: str, is_exact: bool) -> None:
        name, untagged = names_of_file(self.files[number])
        for each in {name, untagged} - {name_of(recording)}:
            self._claim(each, number, recording, is_exact and each == name)

    def _claim(self, name: str, number: int, recording: str, is_exact: bool) -> None:
        self._database.execute("INSERT INTO claims VALUES (?, ?, ?, ?)", (name, number, recording, is_exact))


def _is_in_the_content(error: Exception) -> bool:
    """A file that cannot be read now may be readable later, so that is not stored."""
    return not isinstance(error, DataError) or isinstance(error, CompressionError) or error.reason == "malformed row"


def _lines(file: str) -> Iterator[str]:
    with closing(with_line_limit(file, text_chunks(file))) as chunks:
        yield from io.TextIOWrapper(as_file(chunks), "utf-8", errors="surrogateescape")


def _whole_text(file: str) -> str:
    content = bytearray()
    with closing(text_chunks(file)) as chunks:
        for chunk in chunks:
            content += chunk
            if len(content) > MAX_FILE_BYTES:
                raise malformed(f"it is beyond the limit of {MAX_FILE_BYTES >> 20} MiB for one recording")
    try:
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()  # Praat writes UTF-16
    except UnicodeDecodeError as error:
        cause = malformed(f"this is not UTF-8 or UTF-16 text ({error.reason})")
        raise at_line(content.count(b"\n", 0, error.start) + 1, cause) from None
