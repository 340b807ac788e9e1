"""The endings by which a file's name is taken for that of audio."""

from __future__ import annotations

import re
from collections.abc import Sequence

_USUAL = "wav|flac|mp3|ogg|oga|opus|m4a|mp4|aac|webm|sph|aiff?|wma"
_RARE = "aifc|au|caf|w64|rf64|nist|mka|mkv"

AUDIO_NAME = re.compile(rf"\.({_USUAL}|{_RARE})\s*$", re.I)
RARE_AUDIO_NAME = re.compile(rf"\.({_RARE})\s*$", re.I)
"""States of revision 0 were saved without these files."""


def likely_audio(names: Sequence[str]) -> list[int]:
    """The places of the audio among the files of one sample. Beside a usual ending, a rare one is something else."""
    audio = [number for number, name in enumerate(names) if AUDIO_NAME.search(name)]
    return [number for number in audio if not RARE_AUDIO_NAME.search(names[number])] or audio
