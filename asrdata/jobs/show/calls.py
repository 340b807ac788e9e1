"""The Python that opens a corpus.

A recogniser gives a pipeline, and does not tell what it has called. So the likely calls of its layout's reader are
tried, and one is given only if it builds the same pipeline on the same files. `ad.corpus` is always right.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from asrdata.engine import Glimpse, Pipeline
from asrdata.errors import ConfigError, DataError
from asrdata.formats.corpus import identify
from asrdata.jobs.show import Opened
from asrdata.model.registry import SOURCES

READERS = {
    "NeMo tars": ["nemo_tarred"],
    "ReazonSpeech": ["reazonspeech"],
    "metadata.csv beside clips/*.tar": ["tar_table"],
    "a NeMo manifest": ["nemo"],
    "a DeepSpeech CSV": ["deepspeech_csv"],
    "a feature cache": ["deepspeech_cache"],
    "Lhotse Shar": ["lhotse_shar"],
    "Lhotse cuts": ["lhotse_cuts"],
    "WeNet": ["wenet"],
    "Kaldi": ["kaldi"],
    "Common Voice": ["common_voice"],
    "Common Voice Spontaneous Speech": ["common_voice"],
    "audiofolder": ["audiofolder"],
    "LJ Speech": ["ljspeech"],
    "Hugging Face Parquet": ["hf_parquet"],
    "WebDataset": ["webdataset"],
    "LibriSpeech": ["librispeech"],
    "any table that names audio; audio with text files": ["table", "text_files"],
    "conversations": ["conversations"],
}
"""By the name of the layout. The others are read only through `corpus`."""

_MOST_LISTED = 3
_LAST_NUMBER = re.compile(r"([0-9]+)(?=(-of-[0-9]+)?(\.[a-z]\w*)+$)", re.I)

_Argument = str | list[str]


def open_corpus(path: Path) -> Opened:
    description, pipeline = identify(path)
    layout = description.partition(":")[0]
    calls = ((reader, each) for reader in READERS.get(layout, ()) for each in _likely_arguments(str(path), pipeline))
    reader, arguments = next((call for call in calls if _builds(*call, pipeline)), ("corpus", (str(path),)))
    return Opened(pipeline, layout, f"ad.{reader}({', '.join(map(repr, arguments))})")


def _likely_arguments(path: str, pipeline: Pipeline) -> Iterator[tuple[_Argument, ...]]:
    yield (path,)
    shard_files, *further = Glimpse(pipeline).file_groups
    if shards := _in_short(shard_files):
        yield (shards,)
        for other in filter(None, map(_in_short, further)):
            yield other, shards
            yield shards, other


def _in_short(files: Sequence[str]) -> _Argument | None:
    """One file, a range of numbered ones, or a few. None if there are none, or if they would fill the screen."""
    if len(files) <= 1:
        return files[0] if files else None
    first, last = _LAST_NUMBER.search(files[0]), _LAST_NUMBER.search(files[-1])
    if first and last and int(last[1]) - int(first[1]) + 1 == len(files):
        return f"{files[0][: first.start()]}{{{first[1]}..{last[1]}}}{files[0][first.end() :]}"
    return list(files) if len(files) <= _MOST_LISTED else None


def _builds(reader: str, arguments: Sequence[_Argument], pipeline: Pipeline) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # recognising has given them already
            built, wanted = Glimpse(SOURCES.built_in[reader](*arguments)), Glimpse(pipeline)
            return built.file_groups == wanted.file_groups and built.described == wanted.described
    except (ConfigError, DataError, OSError, TypeError):  # TypeError: it takes other arguments
        return False
