"""The names that `asrdata` exports. Importing them registers every built-in stage and source."""

from asrdata.adapters.lightning import LightningLoader
from asrdata.adapters.transformers import HuggingFaceMixin
from asrdata.codec.layout import CodecLayout
from asrdata.engine import Loader, Pipeline, mix
from asrdata.errors import ConfigError, DataError
from asrdata.formats.audiofolder import audiofolder
from asrdata.formats.codec_files import codec_files
from asrdata.formats.common_voice import common_voice
from asrdata.formats.conversations import conversations
from asrdata.formats.corpus import corpus
from asrdata.formats.deepspeech import deepspeech_cache, deepspeech_csv
from asrdata.formats.extras import AttachArray, AttachAudio
from asrdata.formats.fields import AttachFields, Exclude, FieldWriter
from asrdata.formats.hf_parquet import hf_parquet
from asrdata.formats.kaldi import kaldi
from asrdata.formats.lhotse import lhotse_cuts, lhotse_shar
from asrdata.formats.librispeech import librispeech
from asrdata.formats.ljspeech import ljspeech
from asrdata.formats.nemo import nemo, nemo_tarred
from asrdata.formats.nemo.join import JoinManifest
from asrdata.formats.nemo_config import from_nemo_config
from asrdata.formats.reazonspeech import reazonspeech
from asrdata.formats.segments import AttachSegments
from asrdata.formats.shards import shards
from asrdata.formats.shared.tars import OpenTar
from asrdata.formats.table import table
from asrdata.formats.tar_table import tar_table
from asrdata.formats.tar_table.join import JoinTable
from asrdata.formats.text_files import text_files
from asrdata.formats.webdataset import webdataset
from asrdata.formats.wenet import wenet
from asrdata.jobs.cache import cached
from asrdata.jobs.check import check
from asrdata.jobs.export import export
from asrdata.jobs.pack import pack
from asrdata.model.batch import Batch, collate
from asrdata.model.context import rng
from asrdata.model.registry import register_source, register_stage
from asrdata.model.report import Report
from asrdata.model.sample import Sample, Shard, Turn
from asrdata.model.segments import Segment
from asrdata.model.source import Source
from asrdata.model.stage import needs_audio
from asrdata.recipe import from_yaml
from asrdata.stages.activity import SpeakerActivity
from asrdata.stages.attach import AttachLines, AttachRandomLine
from asrdata.stages.augment.combining import JoinClips, OverlapClips
from asrdata.stages.augment.length import PadAudio, SpeedPerturb
from asrdata.stages.augment.masks import SpecAugment
from asrdata.stages.augment.waveform import AddNoise, Gain, Reverberate, Telephone
from asrdata.stages.batch_features import BatchFeatures
from asrdata.stages.batching import BatchByBucket, BatchByCost, BatchByDuration, BatchBySize
from asrdata.stages.chat import AsConversation, ChatTemplate
from asrdata.stages.codec.encode import CodecEncode
from asrdata.stages.codec.tokens import CodecTokenize, TruncateTokens
from asrdata.stages.codec.yue import YueStage1, YueStage2
from asrdata.stages.decode import Decode
from asrdata.stages.duration import Truncate
from asrdata.stages.features import Fbank, KaldiMfcc, LogMel, Mfcc, PadContext, StackContext, WhisperLogMel
from asrdata.stages.frames import Deltas, Normalize, StackFrames
from asrdata.stages.reference import AttachReference
from asrdata.stages.select import Filter, FilterDuration, FilterEmptyText, FilterTextRate, Map, SkipMarked
from asrdata.stages.shuffle import Shuffle
from asrdata.stages.text import EncodeText, RequireCtcFit
from asrdata.stages.token_batching import BatchByTokens, PackTokens
from asrdata.stages.windows import CutWindows, SplitSegments
from asrdata.storage.patterns import expand_shards

__all__ = [
    "AddNoise",
    "AsConversation",
    "AttachArray",
    "AttachAudio",
    "AttachFields",
    "AttachLines",
    "AttachRandomLine",
    "AttachReference",
    "AttachSegments",
    "Batch",
    "BatchByBucket",
    "BatchByCost",
    "BatchByDuration",
    "BatchBySize",
    "BatchByTokens",
    "BatchFeatures",
    "ChatTemplate",
    "CodecEncode",
    "CodecLayout",
    "CodecTokenize",
    "ConfigError",
    "CutWindows",
    "DataError",
    "Decode",
    "Deltas",
    "EncodeText",
    "Exclude",
    "Fbank",
    "FieldWriter",
    "Filter",
    "FilterDuration",
    "FilterEmptyText",
    "FilterTextRate",
    "Gain",
    "HuggingFaceMixin",
    "JoinClips",
    "JoinManifest",
    "JoinTable",
    "KaldiMfcc",
    "LightningLoader",
    "Loader",
    "LogMel",
    "Map",
    "Mfcc",
    "Normalize",
    "OpenTar",
    "OverlapClips",
    "PackTokens",
    "PadAudio",
    "PadContext",
    "Pipeline",
    "Report",
    "RequireCtcFit",
    "Reverberate",
    "Sample",
    "Segment",
    "Shard",
    "Shuffle",
    "SkipMarked",
    "Source",
    "SpeakerActivity",
    "SpecAugment",
    "SpeedPerturb",
    "SplitSegments",
    "StackContext",
    "StackFrames",
    "Telephone",
    "Truncate",
    "TruncateTokens",
    "Turn",
    "WhisperLogMel",
    "YueStage1",
    "YueStage2",
    "audiofolder",
    "cached",
    "check",
    "codec_files",
    "collate",
    "common_voice",
    "conversations",
    "corpus",
    "deepspeech_cache",
    "deepspeech_csv",
    "expand_shards",
    "export",
    "from_nemo_config",
    "from_yaml",
    "hf_parquet",
    "kaldi",
    "lhotse_cuts",
    "lhotse_shar",
    "librispeech",
    "ljspeech",
    "mix",
    "needs_audio",
    "nemo",
    "nemo_tarred",
    "pack",
    "reazonspeech",
    "register_source",
    "register_stage",
    "rng",
    "shards",
    "table",
    "tar_table",
    "text_files",
    "webdataset",
    "wenet",
]
