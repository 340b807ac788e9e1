"""The sources and stages that a recipe can name."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from asrdata.engine.mix import mix
from asrdata.errors import ConfigError
from asrdata.formats.audiofolder import audiofolder
from asrdata.formats.codec_files import codec_files
from asrdata.formats.common_voice import common_voice
from asrdata.formats.deepspeech import deepspeech_cache, deepspeech_csv
from asrdata.formats.hf_parquet_ import hf_parquet
from asrdata.formats.kaldi import kaldi
from asrdata.formats.lhotse_ import lhotse_cuts, lhotse_shar
from asrdata.formats.librispeech import librispeech
from asrdata.formats.ljspeech import ljspeech
from asrdata.formats.nemo.join import JoinManifest, SkipMarked
from asrdata.formats.nemo_ import nemo, nemo_tarred
from asrdata.formats.nemo_config import from_nemo_config
from asrdata.formats.reazonspeech import reazonspeech
from asrdata.formats.recognise import corpus
from asrdata.formats.shards import shards
from asrdata.formats.shared.tars import OpenTar
from asrdata.formats.tar_table import tar_table
from asrdata.formats.tar_table.join import JoinTable
from asrdata.formats.webdataset import webdataset
from asrdata.formats.wenet import wenet
from asrdata.model.stage import name_of
from asrdata.stages.attach import AttachLines, AttachRandomLine
from asrdata.stages.augment.length import CutWindows, JoinClips, PadAudio, SpeedPerturb
from asrdata.stages.augment.masks import SpecAugment
from asrdata.stages.augment.waveform import AddNoise, Gain, Reverberate, Telephone
from asrdata.stages.batching import BatchByBucket, BatchByDuration, BatchBySize
from asrdata.stages.codec.encode import CodecEncode
from asrdata.stages.codec.tokens import BatchByTokens, CodecTokenize, PackTokens, TruncateTokens
from asrdata.stages.codec.yue import YueStage1, YueStage2
from asrdata.stages.decode import Decode
from asrdata.stages.duration import Truncate
from asrdata.stages.features import Fbank, KaldiMfcc, Mfcc, PadContext, StackContext, WhisperLogMel
from asrdata.stages.frames import Deltas, Normalize, StackFrames
from asrdata.stages.select import Filter, FilterDuration, FilterEmptyText, FilterTextRate, Map
from asrdata.stages.shuffle import Shuffle
from asrdata.stages.text import EncodeText, RequireCtcFit
from asrdata.validation import check_path

_Factory = TypeVar("_Factory", bound=Callable[..., Any])
Table = dict[str, Callable[..., Any]]


@dataclass(frozen=True)
class Cache:
    """In a list of stages: `cached`, on the stages before it."""

    path: str
    num_workers: int | None = None

    def __post_init__(self) -> None:
        check_path("path", self.path)


def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def _table(*factories: Callable[..., Any]) -> Table:
    return {_snake(factory.__name__): factory for factory in factories}


SOURCES = _table(
    *(corpus, nemo, nemo_tarred, shards, tar_table, reazonspeech, deepspeech_csv, deepspeech_cache),
    *(webdataset, wenet, lhotse_cuts, lhotse_shar, kaldi, common_voice),
    *(hf_parquet, audiofolder, librispeech, ljspeech),
    *(codec_files, mix, from_nemo_config),
)
BUILT_IN = _table(
    *(OpenTar, JoinManifest, JoinTable, SkipMarked, AttachLines, AttachRandomLine),
    *(Filter, Map, FilterDuration, Truncate, Shuffle, BatchByBucket, BatchByDuration, BatchBySize),
    *(Decode, Mfcc, Fbank, PadContext, StackContext, EncodeText, RequireCtcFit, Cache),
    *(KaldiMfcc, WhisperLogMel, Deltas, StackFrames, Normalize),
    *(SpeedPerturb, CutWindows, PadAudio, JoinClips, FilterTextRate, FilterEmptyText),
    *(Gain, AddNoise, Reverberate, Telephone, SpecAugment),
    *(CodecEncode, CodecTokenize, TruncateTokens, BatchByTokens, PackTokens, YueStage1, YueStage2),
)
registered: Table = {}


def register_stage(stage: _Factory, name: str | None = None) -> _Factory:
    """Let recipes use a stage, by default under its own name in snake case. Works as a decorator.

    A generator function gets the recipe's arguments after the samples. A class or another function is
    called with them and returns the stage. A function of one sample can be the `fn` of `filter` or `map`.
    """
    name = name or _snake(name_of(stage))
    if name in BUILT_IN:
        raise ConfigError(f"{name!r} is a built-in stage; register yours under another name")
    registered[name] = stage
    return stage
