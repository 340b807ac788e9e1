"""Member names that every reader of the layout matches to their rows."""

from __future__ import annotations

import re

from asrdata.storage.endings import AUDIO_NAME
from asrdata.storage.locations import nominal_path

_UNSAFE = re.compile(r"""[/\\.:~*?"<>|\s\x00-\x1f\x7f-\x9f\ud800-\udfff]|-(?=sub[0-9]+$)""")
_MOST_BYTES = 200
_MAGIC = {
    "wav": rb"RIFF|RIFX|RF64", "flac": rb"fLaC", "opus": rb"OggS.{24}OpusHead", "ogg": rb"OggS",
    "aac": rb"\xff[\xf0\xf1\xf8\xf9]", "mp3": rb"\xff[\xe0-\xff]", "m4a": rb"....ftyp",
    "webm": rb"\x1a\x45\xdf\xa3", "sph": rb"NIST_1A", "aiff": rb"FORM", "au": rb"\.snd", "caf": rb"caff",
}  # fmt: skip
HEAD_BYTES = 36


def stem(name: str) -> str:
    """Flatten a path as NeMo does, without its ending. The result never holds `~` or ends in `-subN`."""
    path = AUDIO_NAME.sub("", nominal_path(name))
    return _UNSAFE.sub("_", path).encode()[-_MOST_BYTES:].decode(errors="ignore") or "_"


def extension(name: str) -> str | None:
    """The name's ending, or None unless it is one of audio."""
    match = AUDIO_NAME.search(nominal_path(name))
    return match[1].lower() if match else None


def format_of(head: bytes) -> str | None:
    """The extension that suits a file's first bytes."""
    return next((name for name, magic in _MAGIC.items() if re.match(magic, head, re.S)), None)


def member_name(stem: str, namesake: int, extension: str, row: int = 0) -> str:
    """`namesake` counts the recordings with that stem from 1, and `row` this one's rows from 0."""
    return f"{stem}{f'~{namesake}' if namesake > 1 else ''}{f'-sub{row}' if row else ''}.{extension}"
