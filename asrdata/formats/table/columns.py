"""Finding a table's columns from its first rows. Where two readings are possible, it refuses and gives both."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from cytoolz import unique

from asrdata.errors import ConfigError, listing
from asrdata.formats.shared.header import NAME_HEADINGS, SEVERAL_WORDS, TEXT_HEADINGS, heading
from asrdata.formats.shared.peek import several_readings
from asrdata.formats.shared.rows import find_key
from asrdata.formats.table.options import TableOptions, as_column
from asrdata.storage.endings import AUDIO_NAME

Row = dict[str, Any]

TEXTS = (*TEXT_HEADINGS, "txt", "text_normalized", "wrd", "words", "utterance")
LANGUAGES = ("language", "lang", "locale")
SPEAKERS = ("speaker", "speaker_id", "speaker_name", "client_id", "spk", "spk_id", "spkid")
IDS = ("id", "key", "utt_id", "uttid", "utterance_id", "segment_id", "sid")

_NUMBER = re.compile(r"^\s*[-+]?[0-9]+([.,:][0-9]+)*\s*$")
_NAME = re.compile(r"([A-Z][\w.'-]* ){0,2}[A-Z][\w'-]*|[A-Za-z_-]+[0-9]+")


def value_at(row: Row, key: str) -> Any:
    """The value of a key, which may have dots that lead into objects and lists. None if there is none."""
    if key in row:
        return row[key]
    value: Any = row
    with suppress(LookupError, TypeError, ValueError):
        for part in key.split("."):
            value = value[int(part) if isinstance(value, list) else part]
        return value
    return None


class SeveralAudioColumns(ConfigError):
    """It is a table of audio, though not clear of which."""


class Columns:
    """The columns of a table's first rows."""

    def __init__(self, path: str, rows: list[Row], options: TableOptions) -> None:
        self._path, self._rows, self._options = path, rows, options
        self.keys: tuple[str, ...] = tuple(unique(key for row in rows for key in row))
        self._has_header = not all(key.isdecimal() for key in self.keys)
        self.named = {column: self._key(role, column) for role, column in options.columns()}
        """The key of each column that an argument names."""

    def audio(self) -> str:
        """The column that names audio files, or else the one that may hold their stems."""
        if self._options.audio is not None:
            return self.named[self._options.audio]
        inner = (f"{key}.{each}" for row in self._rows for key, v in row.items() if isinstance(v, dict) for each in v)
        keys = [key for key in (*self.keys, *unique(inner)) if self._mostly(key, AUDIO_NAME)]
        if len(keys) > 1:
            keys = [key for key in keys if not find_key((key,), IDS)] or keys
            keys = [key for key in keys if find_key((key,), NAME_HEADINGS)] or keys
        if len(keys := self._distinct(keys)) > 1:
            readings = [{"audio": as_column(key)} for key in keys]
            raise SeveralAudioColumns(*self._choose("several columns name audio", readings).args)
        found = keys[0] if keys else find_key(self.keys, (*NAME_HEADINGS, *IDS)) if self._has_header else "0"
        if found is None:
            raise self._choose("no column names audio files", [{"audio": key} for key in self.keys])
        return found

    def text(self, audio: Iterable[str]) -> str | None:
        """The column of the text, or None if no column can hold it."""
        if self._options.text is not None:
            return self.named[self._options.text]
        audio = set(audio)
        if usual := find_key(self.keys, (*TEXTS, "target") if "source" in audio else TEXTS):  # which is FunASR's
            return usual
        found = [key for key in self.possible_texts(audio) if not find_key((key,), SPEAKERS + LANGUAGES)]
        if self._has_header and len(self.keys) > 2:
            if found := [key for key in found if self._has_sentences(key)]:
                raise self._choose("no heading is a usual one for text", [{"text": key} for key in found])
        elif len(found) > 1:
            raise self._choose("several columns could hold the text", [{"text": as_column(key)} for key in found])
        text = next(iter(found), None)
        if not self._has_header:
            self._refuse_unnamed_times(audio, text)
        return text

    def possible_texts(self, audio: Iterable[str]) -> list[str]:
        """Those that hold words. Single tokens lose to sentences, unless the sentences repeat as names do."""
        taken = {*audio, *self.named.values()}
        keys = [key for key in self.keys if key not in taken and self._strings(key) and not self._mostly(key, _NUMBER)]
        sentences = list(filter(self._has_sentences, keys := self._distinct(keys)))
        may_be_names = all(map(self.repeats, sentences)) and not all(map(self.repeats, keys))
        return keys if may_be_names or not sentences else sentences

    def speaker(self, audio: Iterable[str], text: str | None) -> str | None:
        """Without a header, a third column whose values repeat is the speaker, as in Piper's and Coqui's lists."""
        if self._options.speaker is not None:
            return self.named[self._options.speaker]
        others = [key for key in self.keys if key not in {*audio, text} and self._strings(key)]
        if self._has_header or text is None or len(others) != 1 or others[0] in self.named.values():
            return None
        is_token = not self._has_sentences(others[0]) and not self._mostly(others[0], re.compile(r"[0-9][.,][0-9]"))
        names = self._strings(others[0])
        return others[0] if is_token and len(set(names)) < len(names) else None

    def usual(self, headings: tuple[str, ...]) -> str | None:
        return find_key(self.keys, headings)

    def repeats(self, key: str) -> bool:
        values = self._strings(key)
        return len(values) > 1 and 2 * len(set(values)) <= len(values)

    def are_names_beside(self, key: str, other: str) -> bool:
        """Whether all values look like `Ann Lee` or `p225`, and none is spelt again in the other column."""
        pairs = [(str(row.get(key, "")).strip(), str(row.get(other, "")).lower()) for row in self._rows]
        return all(_NAME.fullmatch(name) and name.split()[0].lower() not in beside for name, beside in pairs)

    def _refuse_unnamed_times(self, audio: set[str], text: str | None) -> None:
        numbers = [int(key) for key in self.keys if key not in audio and self._mostly(key, _NUMBER)]
        if len(numbers) > 1 and self._options.offset is None and text is not None:
            readings = [{"offset": numbers[-2], role: numbers[-1]} for role in ("end", "duration")]
            choices = [{"text": int(text), **times} for times in (*readings, {})]
            raise self._choose("its columns of numbers may select segments", choices)

    def _key(self, role: str, column: str | int) -> str:
        if isinstance(column, int):
            if column < len(self.keys):
                return self.keys[column]
        elif key := find_key(self.keys, (heading(column),)):
            return key
        else:  # the first part may be a list, whose items have become the rows
            for key in column, column.partition(".")[2]:
                if any(value_at(row, key) is not None for row in self._rows):
                    return key
        raise ConfigError(f"{self._path} has no column {column!r} for {role}, only {listing(self.keys, 30)}")

    def _strings(self, key: str) -> list[str]:
        values = (value_at(row, key) for row in self._rows)
        return [value for value in values if isinstance(value, str) and value.strip()]

    def _mostly(self, key: str, pattern: re.Pattern[str]) -> bool:
        return 2 * sum(bool(pattern.search(value)) for value in self._strings(key)) > len(self._strings(key))

    def _has_sentences(self, key: str) -> bool:
        return any(map(SEVERAL_WORDS.search, self._strings(key)))

    def _distinct(self, keys: list[str]) -> list[str]:
        """Columns of equal content are one reading."""
        return list(unique(keys, key=lambda key: tuple(self._strings(key))))

    def _choose(self, cause: str, readings: list[dict[str, Any]]) -> ConfigError:
        return several_readings(self._path, cause, (self._options.call(self._path, **each) for each in readings))
