"""Audio files that each have a text file of the same stem, beside them or in a parallel folder."""

from __future__ import annotations

import itertools
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError, DataError
from asrdata.formats.shared.finder import as_relative, stem_of
from asrdata.formats.shared.listing import FolderListing, Listed, Lookup, Utterance, names_checksum
from asrdata.formats.shared.loose import loose
from asrdata.formats.shared.peek import SPLIT_NAME, call, head_of, matches, several_corpora, several_readings
from asrdata.formats.shared.table import BadRow
from asrdata.model.registry import SOURCES
from asrdata.model.source import Note
from asrdata.storage.endings import AUDIO_NAME
from asrdata.storage.folders import walk
from asrdata.storage.locations import beside
from asrdata.storage.patterns import Paths, local_paths
from asrdata.storage.table import check_encoding, malformed, read_text
from asrdata.validation import Checked, Text

_TEXT_NAME = re.compile(r"\.(txt|lab)$", re.I)
_ABOUT = re.compile(r"(readme|licen[cs]e|notes?|changelog|update|speaker)[^/]*", re.I)
_TIMED_LINE = re.compile(r"\[?\d+([.:]\d+)+[\s,]+[\d.:]+\]?\s|\d+\s\d{4,}\s")
"""A line of HTK's, Festival's or Audacity's labels, or of a transcript with times."""
_SAMPLED_FOLDERS, _SAMPLED_FILES, _SAMPLED_PAIRS = 20, 500, 10


@SOURCES.add_built_in
def text_files(
    root: Paths,
    *,
    text_folder: str | None = None,
    text_ending: str | None = None,
    audio_ending: str | None = None,
    encoding: str = "utf-8",
) -> Pipeline:
    """Read the audio below a folder, each clip with the `.txt` or `.lab` file that has its stem.

    The text file lies beside the clip, or in a folder without audio whose path differs in one name, as `txt/ann/` does
    from `wav/ann/`. Its lines are joined by spaces. Audio without text, and text without audio, are noted in the
    report. A file of labels with times, as HTK and Audacity write them, is a malformed row.

    Where a clip has several files, the error offers the argument that chooses one. The folder is listed when
    `text_files` is called, so call it again after a change. Durations come from the audio's headers, once.

    Args:
        root: A local folder, a pattern or a list of them.
        text_folder: The folder below `root` that has the texts.
        text_ending: All that follows the stem in a text file's name.
        audio_ending: All that follows the stem in an audio file's name.
        encoding: The text encoding of the text files.

    Examples:
        ```py
        ad.text_files("corpus", text_ending=".normalized.txt", audio_ending="_mic1.flac")
        ```
    """
    choice = Choice(text_folder, text_ending, audio_ending, encoding)
    return from_folders(TextFiles(folder, (), choice) for folder in local_paths(root))


def from_folders(listings: Iterable[TextFiles]) -> Pipeline:
    surveyed = [listing.surveyed() for listing in listings]
    return loose(surveyed, surveyed[0].choice)


def first_pairs(folder: Path) -> list[tuple[str, str]]:
    """Some audio files below a folder, each with a text file whose name starts alike. A huge folder is only sampled."""
    tops = [each.name + "/" for each in matches(folder, "*/") if each.is_dir()][:_SAMPLED_FOLDERS]
    below = [top + name for top in ("", *tops) for name in itertools.islice(walk(str(folder / top)), _SAMPLED_FILES)]
    own = [each.name for each in matches(folder, "*") if each.is_file()][:_SAMPLED_FILES]
    texts = {stem: name for name in below + own if _TEXT_NAME.search(name) for stem in _stems(name)}
    audio = sorted(set(filter(AUDIO_NAME.search, below + own)))
    pairs = [(name, texts[stem_of(name)]) for name in audio if stem_of(name) in texts][:_SAMPLED_PAIRS]
    return [pair for pair in pairs if not _has_times(head_of(folder / pair[1]).decode(errors="replace").splitlines())]


def _has_times(lines: list[str]) -> bool:
    """Whether the lines are labels for parts of a clip. A single one without a tab may be spoken numbers."""
    lines = [line for line in lines if line.strip()]
    timed = [line for line in lines if _TIMED_LINE.match(line)]
    return 2 * len(timed) > len(lines) and (len(timed) > 1 or "\t" in timed[0])


@dataclass(frozen=True)
class Choice(Checked):
    text_folder: Text | None = None
    text_ending: Text | None = None
    audio_ending: Text | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_encoding(self.encoding)


@dataclass(frozen=True)
class TextFiles(FolderListing):
    """The text files are too many to watch one by one, so the folder is known by checksums."""

    choice: Choice
    texts_checksum: int = field(default=0, kw_only=True)

    covers_folder = True

    def describe(self, clip: Utterance) -> Utterance:
        """Add what a published corpus says in its paths."""
        return clip

    def surveyed(self) -> TextFiles:
        """Check the folder, and note the sizes and times of its text files."""
        folders = {beside(name) for name in self.audio_files()}
        if not folders:
            raise ConfigError(f"there is no audio file in or below the folder {self.path}")
        if len(splits := sorted({split for folder in folders if (split := _split_of(folder))})) > 1:
            raise several_corpora(self.path, splits)
        found = (
            (name, os.stat(self.folder + name)) for name in self.text_files() if os.path.exists(self.folder + name)
        )
        return replace(self, texts_checksum=names_checksum(f"{n} {s.st_size} {s.st_mtime_ns}" for n, s in found))

    def audio_files(self) -> Iterator[str]:
        names, ending = walk(self.folder), self.choice.audio_ending
        return (name for name in names if (name.endswith(ending) if ending else AUDIO_NAME.search(name)))

    def rows(self, database: sqlite3.Connection) -> Listed:
        texts, clips = _Texts(self, database), Lookup(database)
        for name in self.audio_files():
            clip = name.removesuffix(ending) if (ending := self.choice.audio_ending) else AUDIO_NAME.sub("", name)
            if (text_file := texts.of(clip)) is None:
                continue  # it is noted as audio without a row
            if not clips.add(clip, value=name):
                endings = (str(each).removeprefix(clip) for each in (clips.get(clip), name))
                raise self.choose(f"{clip!r} has several audio files", [{"audio_ending": each} for each in endings])
            try:
                lines = [line.strip() for _, line in read_text(self.folder + text_file, self.choice.encoding)]
                if _has_times(lines):
                    raise malformed(f"{text_file} holds labels with times, not the text of a whole clip")
                yield self.describe(Utterance(None, clip, as_relative(name), " ".join(filter(None, lines)), {}))
            except DataError as error:
                yield BadRow.of(error, None)
        if clips.is_empty():
            raise ConfigError(f"no audio file in {self.path} has a text file of its stem, beside it or in parallel")
        yield from (Note("text without audio", repr(name)) for name in texts.unused())

    def choose(self, cause: str, readings: list[dict[str, str]]) -> ConfigError:
        given = {key: value for key, value in vars(self.choice).items() if value != "utf-8"}
        return several_readings(self.path, cause, (call("text_files", self.path, **given | each) for each in readings))

    def text_files(self) -> Iterator[str]:
        top, ending = os.path.join(self.choice.text_folder or "", ""), self.choice.text_ending
        names = (top + name for name in walk(self.folder + top))
        return (name for name in names if (name.endswith(ending) if ending else _TEXT_NAME.search(name)))


class _Texts:
    """Finds a clip's text file. Two folders are parallel if they differ in one name, and only one holds audio."""

    def __init__(self, listing: TextFiles, database: sqlite3.Connection) -> None:
        self._listing, self._database, self._names = listing, database, Lookup(database)
        with_audio, ending = {beside(name) for name in listing.audio_files()}, listing.choice.text_ending
        database.execute("CREATE TABLE texts (place BLOB, name BLOB)")
        for name in listing.text_files():
            self._names.add(name)
            folder = beside(name)
            places = [f"={folder}"] if folder in with_audio else _parallels(folder)
            stems = [name.removeprefix(folder).removesuffix(ending)] if ending else _stems(name)
            rows = [(os.fsencode(place + stem), os.fsencode(name)) for place in places for stem in stems]
            database.executemany("INSERT INTO texts VALUES (?, ?)", rows)
        database.execute("CREATE INDEX by_place ON texts (place)")

    def of(self, clip: str) -> str | None:
        folder, stem = beside(clip), os.path.basename(clip)
        names = self._at([f"={clip}"]) or self._at([place + stem for place in _parallels(folder)])
        if len(names) > 1:
            in_one_folder = len(set(map(beside, names))) == 1
            readings = [
                {"text_ending": os.path.basename(name).removeprefix(stem)}
                if in_one_folder
                else {"text_folder": _own_part(name, folder)}
                for name in names
            ]
            raise self._listing.choose(f"{clip!r} has several text files", readings)
        if names:
            self._names.get(names[0])
        return next(iter(names), None)

    def unused(self) -> Iterator[str]:
        """The text files that no clip has asked for, except those such as README.txt."""
        return (name for _, name in self._names.unused() if not _ABOUT.fullmatch(name))

    def _at(self, places: list[str]) -> list[str]:
        query = f"SELECT DISTINCT name FROM texts WHERE place IN ({','.join('?' * len(places))}) LIMIT 10"
        return sorted(os.fsdecode(name) for (name,) in self._database.execute(query, list(map(os.fsencode, places))))


def _stems(text_file: str) -> set[str]:
    """`a.normalized.txt` may belong to `a.normalized.wav` or to `a.wav`."""
    stem = _TEXT_NAME.sub("", os.path.basename(text_file))
    return {stem, re.sub(r"\.[A-Za-z]\w*$", "", stem)}


def _parallels(folder: str) -> list[str]:
    """The folder, and each path that it has with one name left out."""
    parts = [f"{name}/" for name in folder.split("/")[:-1]]
    return [f"~{''.join(parts[:at] + parts[at + 1 :])}" for at in range(len(parts) + 1)]


def _own_part(text_file: str, audio_folder: str) -> str:
    """The text file's folder, up to the first name in which it differs from the audio's."""
    pairs = itertools.zip_longest(text_file.split("/")[:-1], audio_folder.split("/"))
    depth = next(depth for depth, (own, other) in enumerate(pairs, 1) if own != other)
    return "/".join(text_file.split("/")[:-1][:depth])


def _split_of(folder: str) -> str | None:
    parts = folder.split("/")
    return next(("/".join(parts[: at + 1]) for at, name in enumerate(parts) if SPLIT_NAME.fullmatch(name)), None)
