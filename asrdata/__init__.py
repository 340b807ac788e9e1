"""Speech corpora to PyTorch batches. The names here and in `asrdata.testing` are the public ones."""

from asrdata.batch import Batch, collate
from asrdata.codec.layout import CodecLayout
from asrdata.context import rng
from asrdata.corpora.audiofolder import audiofolder
from asrdata.corpora.cached import cached
from asrdata.corpora.codec_files import codec_files
from asrdata.corpora.common_voice import common_voice
from asrdata.corpora.deepspeech import deepspeech_cache, deepspeech_csv
from asrdata.corpora.hf_parquet import hf_parquet
from asrdata.corpora.kaldi import kaldi
from asrdata.corpora.lhotse import lhotse_cuts, lhotse_shar
from asrdata.corpora.librispeech import librispeech
from asrdata.corpora.ljspeech import ljspeech
from asrdata.corpora.mix import mix
from asrdata.corpora.nemo import nemo, nemo_tarred
from asrdata.corpora.nemo_config import from_nemo_config
from asrdata.corpora.reazonspeech import reazonspeech
from asrdata.corpora.recognise import corpus
from asrdata.corpora.shards import shards
from asrdata.corpora.tar_table import tar_table
from asrdata.corpora.webdataset import webdataset
from asrdata.corpora.wenet import wenet
from asrdata.engine.loader import Loader
from asrdata.engine.pipeline import Pipeline
from asrdata.errors import ConfigError, DataError
from asrdata.exporting import export
from asrdata.packing import pack
from asrdata.recipe import from_yaml
from asrdata.recipe.names import register_stage
from asrdata.report import Report
from asrdata.sample import Sample, Shard
from asrdata.stage import needs_audio
from asrdata.stages.attach import AttachLines, AttachRandomLine
from asrdata.stages.augment.length import CutWindows, JoinClips, PadAudio, SpeedPerturb
from asrdata.stages.augment.masks import SpecAugment
from asrdata.stages.augment.waveform import AddNoise, Gain, Reverberate, Telephone
from asrdata.stages.batch_features import BatchFeatures
from asrdata.stages.batching import BatchByBucket, BatchByDuration, BatchBySize
from asrdata.stages.codec.encode import CodecEncode
from asrdata.stages.codec.tokens import BatchByTokens, CodecTokenize, PackTokens, TruncateTokens
from asrdata.stages.codec.yue import YueStage1, YueStage2
from asrdata.stages.decode import Decode
from asrdata.stages.duration import Truncate
from asrdata.stages.features import Fbank, KaldiMfcc, Mfcc, PadContext, StackContext, WhisperLogMel
from asrdata.stages.frames import Deltas, Normalize, StackFrames
from asrdata.stages.nemo.join import JoinManifest, SkipMarked
from asrdata.stages.select import Filter, FilterDuration, FilterEmptyText, FilterTextRate, Map
from asrdata.stages.shuffle import Shuffle
from asrdata.stages.table.join import JoinTable
from asrdata.stages.tar import OpenTar
from asrdata.stages.text import EncodeText, RequireCtcFit
from asrdata.storage.patterns import expand_shards
from asrdata.trainers.huggingface import HuggingFaceMixin
from asrdata.trainers.lightning import LightningLoader

__all__ = [
    "AddNoise",
    "AttachLines",
    "AttachRandomLine",
    "Batch",
    "BatchByBucket",
    "BatchByDuration",
    "BatchBySize",
    "BatchByTokens",
    "BatchFeatures",
    "CodecEncode",
    "CodecLayout",
    "CodecTokenize",
    "ConfigError",
    "CutWindows",
    "DataError",
    "Decode",
    "Deltas",
    "EncodeText",
    "Fbank",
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
    "Map",
    "Mfcc",
    "Normalize",
    "OpenTar",
    "PackTokens",
    "PadAudio",
    "PadContext",
    "Pipeline",
    "Report",
    "RequireCtcFit",
    "Reverberate",
    "Sample",
    "Shard",
    "Shuffle",
    "SkipMarked",
    "SpecAugment",
    "SpeedPerturb",
    "StackContext",
    "StackFrames",
    "Telephone",
    "Truncate",
    "TruncateTokens",
    "WhisperLogMel",
    "YueStage1",
    "YueStage2",
    "audiofolder",
    "cached",
    "codec_files",
    "collate",
    "common_voice",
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
    "register_stage",
    "rng",
    "shards",
    "tar_table",
    "webdataset",
    "wenet",
]
