"""The names under which recipes know stages and sources."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar

from asrdata.errors import ConfigError

Factory = TypeVar("Factory", bound=Callable[..., Any])

_RESERVED = """
    add_noise attach_lines attach_random_line batch_by_bucket batch_by_duration batch_by_size batch_by_tokens cache
    codec_encode codec_tokenize cut_windows decode deltas encode_text fbank filter filter_duration filter_empty_text
    filter_text_rate gain join_clips join_manifest join_table kaldi_mfcc map mfcc normalize open_tar pack_tokens
    pad_audio pad_context require_ctc_fit reverberate shuffle skip_marked spec_augment speed_perturb stack_context
    stack_frames telephone truncate truncate_tokens whisper_log_mel yue_stage1 yue_stage2
    audiofolder codec_files common_voice corpus deepspeech_cache deepspeech_csv from_nemo_config hf_parquet kaldi
    lhotse_cuts lhotse_shar librispeech ljspeech mix nemo nemo_tarred reazonspeech shards tar_table webdataset wenet
"""
"""The built-ins of the first release. Never add one: a user's recipe may already use a later name for their own."""


class Registry:
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.built_in: dict[str, Callable[..., Any]] = {}
        self.users: dict[str, Callable[..., Any]] = {}

    def add_built_in(self, factory: Factory) -> Factory:
        self.built_in[_snake_case(factory.__name__)] = factory
        return factory

    def add_users(self, factory: Factory, name: str | None) -> Factory:
        name = name or _snake_case(name_of(factory))
        if name in self.built_in and name in _RESERVED.split():
            raise ConfigError(f"{name!r} is a built-in {self.kind}; register yours under another name")
        self.users[name] = factory
        return factory

    def all(self) -> dict[str, Callable[..., Any]]:
        return dict(sorted((self.built_in | self.users).items()))


STAGES, SOURCES = Registry("stage"), Registry("source")


def register_stage(stage: Factory, name: str | None = None) -> Factory:
    """Let recipes use a stage of your own. It also works as a decorator.

    A recipe never imports code. Register the stage before you load the recipe, or give a command its module with
    `--import`. The built-in names of the first release are refused. Your name wins over any built-in name that is added
    later, so an upgrade does not change your recipe.

    Args:
        stage: A generator function gets the recipe's arguments after the samples. A class, or a function that returns
            a stage, is called with them. A function of one sample can be the `fn` of `filter` or `map`.
        name: Its name in recipes. If None, it is its own name in snake case.

    Returns:
        `stage` itself.

    Examples:
        ```py
        @ad.register_stage  # in a recipe, - add_suffix: {suffix: "."}
        def add_suffix(samples, suffix):
            for sample in samples:
                yield sample.replace(text=sample.text + suffix)


        @ad.register_stage  # in a recipe, - filter: has_text
        def has_text(sample):
            return bool(sample.text)
        ```
    """
    return STAGES.add_users(stage, name)


def register_source(source: Factory, name: str | None = None) -> Factory:
    """Let recipes and `corpus` use a source of your own. It also works as a decorator.

    The class gets the recipe's arguments. Those called `root`, `path`, `paths`, `manifest`, `tars`, `table`, `csvs`,
    `words`, `alphabet` or `sentencepiece` are paths, and a relative one starts at the recipe's folder. Others arrive as
    they are written. `corpus` calls the class's `recognise`. Importing, and names that are taken, work as in
    `register_stage`.

    Args:
        source: A subclass of `Source`.
        name: Its name in recipes. If None, it is its own name in snake case.

    Returns:
        `source` itself.

    Examples:
        ```py
        ad.register_source(Cues)  # in a recipe, source: {cues: {root: calls}}
        ```
    """
    return SOURCES.add_users(source, name)


def name_of(fn: Callable[..., Any]) -> str:
    fn = unwrapped(fn)
    return getattr(fn, "__name__", type(fn).__name__)


def unwrapped(fn: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return fn


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
