"""Recipes: a pipeline in YAML."""

from __future__ import annotations

import functools
import inspect
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from asrdata.checks import check_choice, check_flag, check_path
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
from asrdata.engine.pipeline import Pipeline
from asrdata.errors import ConfigError
from asrdata.stage import name_of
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
from asrdata.stages.nemo.join import JoinManifest, SkipMarked
from asrdata.stages.select import Filter, FilterDuration, FilterEmptyText, FilterTextRate, Map
from asrdata.stages.shuffle import Shuffle
from asrdata.stages.table.join import JoinTable
from asrdata.stages.tar import OpenTar
from asrdata.stages.text import EncodeText, RequireCtcFit
from asrdata.storage.patterns import rooted
from asrdata.storage.yaml_file import read_yaml

_Factory = TypeVar("_Factory", bound=Callable[..., Any])
_Table = dict[str, Callable[..., Any]]


@dataclass(frozen=True)
class Cache:
    """In a list of stages: `cached`, on the stages before it."""

    path: str
    num_workers: int | None = None

    def __post_init__(self) -> None:
        check_path("path", self.path)


def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def _table(*factories: Callable[..., Any]) -> _Table:
    return {_snake(factory.__name__): factory for factory in factories}


_SOURCES = _table(
    *(corpus, nemo, nemo_tarred, shards, tar_table, reazonspeech, deepspeech_csv, deepspeech_cache),
    *(webdataset, wenet, lhotse_cuts, lhotse_shar, kaldi, common_voice),
    *(hf_parquet, audiofolder, librispeech, ljspeech),
    *(codec_files, mix, from_nemo_config),
)
_BUILT_IN = _table(
    *(OpenTar, JoinManifest, JoinTable, SkipMarked, AttachLines, AttachRandomLine),
    *(Filter, Map, FilterDuration, Truncate, Shuffle, BatchByBucket, BatchByDuration, BatchBySize),
    *(Decode, Mfcc, Fbank, PadContext, StackContext, EncodeText, RequireCtcFit, Cache),
    *(KaldiMfcc, WhisperLogMel, Deltas, StackFrames, Normalize),
    *(SpeedPerturb, CutWindows, PadAudio, JoinClips, FilterTextRate, FilterEmptyText),
    *(Gain, AddNoise, Reverberate, Telephone, SpecAugment),
    *(CodecEncode, CodecTokenize, TruncateTokens, BatchByTokens, PackTokens, YueStage1, YueStage2),
)
_registered: _Table = {}

_SECTIONS = ("variables", "source", "stages", "options", "repeat")
_PATH_ARGUMENTS = ("manifest", "tars", "table", "csvs", "root", "path", "paths", "alphabet", "sentencepiece")
_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)\}")


def register_stage(stage: _Factory, name: str | None = None) -> _Factory:
    """Let recipes use a stage, by default under its own name in snake case. Works as a decorator.

    A generator function gets the recipe's arguments after the samples. A class or another function is
    called with them and returns the stage. A function of one sample can be the `fn` of `filter` or `map`.
    """
    name = name or _snake(name_of(stage))
    if name in _BUILT_IN:
        raise ConfigError(f"{name!r} is a built-in stage; register yours under another name")
    _registered[name] = stage
    return stage


def from_yaml(path: str | os.PathLike[str], variables: Mapping[str, Any] | None = None) -> Pipeline:
    """The pipeline of a recipe. `variables` override those that it declares."""
    return read_recipe(path, variables or {})[0]


def read_recipe(
    path: str | os.PathLike[str], variables: Mapping[str, Any], *, up_to_cache: bool = False, before: str | None = None
) -> tuple[Pipeline, str | None]:
    """The pipeline, or only the part that its cache holds; and the cache's path, if it names one.

    `before` leaves out the last stage of that name and all after it, which need not be ready to build.
    """
    try:
        return _Builder(os.path.dirname(os.fspath(path)), read_yaml(path), variables).pipeline(up_to_cache, before)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


class _Builder:
    def __init__(self, folder: str, recipe: object, overrides: Mapping[str, Any]) -> None:
        self._folder, self._recipe, self._overrides = folder, _mapping("a recipe", recipe), overrides
        for section in self._recipe:
            check_choice("section", section, _SECTIONS)
        declared = _mapping("variables", self._recipe.get("variables"))
        for name in overrides:
            check_choice("variable", name, list(map(str, declared)))
        self._variables = declared | dict(overrides)
        self._resolved: dict[str, Any] = {}
        self._resolving: list[str] = []

    def pipeline(self, up_to_cache: bool, before: str | None) -> tuple[Pipeline, str | None]:
        options = _mapping("options", self._filled(self._recipe.get("options")))
        if options.get("cache_dir"):
            options["cache_dir"] = self._path(self._recipe["options"]["cache_dir"])
        repeat = self._filled(self._recipe.get("repeat", False))
        check_flag("repeat", repeat)
        stages = self._stages(self._recipe.get("stages"), before)  # all are checked before a cache is built
        pipeline = self._source(self._recipe.get("source")).options(**{str(k): v for k, v in options.items()})
        pipeline, cache = _chained(pipeline, stages, up_to_cache)
        return pipeline.repeat() if repeat else pipeline, cache

    def _source(self, entry: object) -> Pipeline:
        if not entry:
            raise ConfigError(f"it needs a source, one of: {', '.join(_SOURCES)}")
        if isinstance(entry, list):
            return functools.reduce(Pipeline.__add__, map(self._source, entry))
        if isinstance(entry, dict) and "source" in entry:  # a member of a mix or chain, with stages of its own
            for key in entry:
                check_choice("section of a member", key, ("source", "stages"))
            return _chained(self._source(entry["source"]), self._stages(entry.get("stages")))[0]
        pipeline: Pipeline = self._call("source", entry, _SOURCES)
        return pipeline

    def _stages(self, entries: object, before: str | None = None) -> list[Any]:
        if not isinstance(entries, list | None):
            raise ConfigError("stages is a list, with a dash before each stage")
        entries = entries or []
        named = (n for n, entry in enumerate(entries) if before in (entry if isinstance(entry, dict) else [entry]))
        end = max(named, default=None) if before else None
        return [self._call("stage", entry, _BUILT_IN | _registered) for entry in entries[:end]]

    def _call(self, kind: str, entry: object, table: _Table) -> Any:
        """Build `name`, `name: {arguments}` or `name: first argument`."""
        if not isinstance(entry, str) and not (isinstance(entry, dict) and len(entry) == 1):
            raise ConfigError(f"a {kind} is a name, or one name with its arguments indented below; got {entry!r:.200}")
        name, given = (entry, None) if isinstance(entry, str) else next(iter(entry.items()))
        check_choice(kind, name, table)
        factory = table[name]
        is_stage_itself = inspect.isgeneratorfunction(factory)
        parameters = list(inspect.signature(factory).parameters.values())[is_stage_itself:]
        try:
            arguments = _bind(parameters, given)
            own = name in _registered
            arguments = {key: self._filled(v) if own else self._argument(key, v) for key, v in arguments.items()}
            return functools.partial(factory, **arguments) if is_stage_itself else factory(**arguments)
        except ConfigError as error:
            raise ConfigError(f"{name}: {error}") from None

    def _argument(self, name: str, value: object) -> Any:
        if name in _PATH_ARGUMENTS:
            return self._path(value)
        if name == "model" and isinstance(value, str) and value in _registered:
            return _registered[value]
        if name in ("tokenizer", "model"):  # a path if there is such a file, else a name on the hub
            return path if os.path.exists(str(path := self._path(value))) else self._filled(value)
        if name == "pipelines":
            if not isinstance(value, list):
                raise ConfigError("pipelines is a list of sources")
            return list(map(self._source, value))
        if name in ("noise", "impulse_responses"):
            return corpus(self._path(value)) if isinstance(value, str) else self._source(value)
        if name == "fn":
            check_choice("registered function", value := self._filled(value), _registered)
            return _registered[str(value)]
        return self._filled(value)

    def _path(self, value: object) -> Any:
        """A relative path starts at the recipe's folder, unless its start comes from the caller."""
        if isinstance(value, list):
            return list(map(self._path, value))
        filled = self._filled(value)
        return filled if self._starts_with_override(value) else rooted(self._folder, filled)

    def _starts_with_override(self, value: object) -> bool:
        start = _VARIABLE.match(value) if isinstance(value, str) else None
        return bool(
            start
            and start[1]
            and (start[1] in self._overrides or self._starts_with_override(self._variables[start[1]]))
        )

    def _filled(self, value: object) -> Any:
        """With each `${name}` replaced. One that stands alone keeps its type, and `$${` gives `${`."""
        if isinstance(value, list):
            return list(map(self._filled, value))
        if isinstance(value, dict):
            return {key: self._filled(item) for key, item in value.items()}
        if not isinstance(value, str):
            return value
        if (alone := _VARIABLE.fullmatch(value)) and alone[1]:
            return self._variable(alone[1])
        return _VARIABLE.sub(lambda match: str(self._variable(match[1])) if match[1] else "${", value)

    def _variable(self, name: str) -> Any:
        check_choice("variable", name, list(map(str, self._variables)))
        if self._variables[name] is None and name not in self._overrides:
            raise ConfigError(f"the variable {name!r} has no default: give it a value, as with {name}=...")
        if name in self._overrides:
            return self._variables[name]
        if name in self._resolving:
            raise ConfigError(f"the variable {name!r} is defined by itself")
        self._resolving.append(name)
        if name not in self._resolved:
            self._resolved[name] = self._filled(self._variables[name])
        self._resolving.pop()
        return self._resolved[name]


def _chained(pipeline: Pipeline, stages: list[Any], up_to_cache: bool = False) -> tuple[Pipeline, str | None]:
    path = None
    for stage in stages:
        if not isinstance(stage, Cache):
            pipeline = pipeline.then(stage)
        elif up_to_cache:
            return pipeline, stage.path
        else:
            pipeline, path = cached(pipeline, stage.path, num_workers=stage.num_workers), stage.path
    return pipeline, path


def _bind(parameters: list[inspect.Parameter], given: object) -> dict[str, Any]:
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) and p.name[0] != "_"]
    if given is not None and not isinstance(given, dict):
        if not named:
            raise ConfigError(f"it takes no argument, but got {given!r}")
        given = {named[0].name: given}
    arguments = _mapping("arguments", given)
    if not any(p.kind is p.VAR_KEYWORD for p in parameters):
        for name in arguments:
            check_choice("argument", name, [p.name for p in named])
    if missing := [p.name for p in named if p.default is p.empty and p.name not in arguments]:
        raise ConfigError(f"it needs the argument {missing[0]!r}")
    return arguments


def _mapping(what: str, value: object) -> dict[Any, Any]:
    if not isinstance(value, dict | None):
        raise ConfigError(f"{what} must be a mapping of names to values, not {value!r:.80}")
    return value or {}
