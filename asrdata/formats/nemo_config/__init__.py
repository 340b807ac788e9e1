"""A pipeline from an existing NeMo config."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError
from asrdata.formats.nemo_config.document import read_section
from asrdata.formats.nemo_config.keys import SOURCE_KEYS, Config, checked, checked_section, is_for_lhotse
from asrdata.formats.nemo_config.sources import Sources
from asrdata.formats.nemo_config.stages import (
    CutSupervisedWindows,
    DecodeCuts,
    ExpandAltText,
    KeepStatus,
    TrimSilence,
    TruncateHolding,
    TruncateSupervised,
)
from asrdata.formats.nemo_config.tokens import Tokens
from asrdata.model.registry import SOURCES
from asrdata.model.stage import Stage
from asrdata.stages.augment.base import checked_decibels
from asrdata.stages.augment.length import PadAudio, SpeedPerturb
from asrdata.stages.augment.waveform import AddNoise
from asrdata.stages.batching import BatchByBucket, BatchByDuration, BatchBySize
from asrdata.stages.decode import Decode
from asrdata.stages.duration import KEEP
from asrdata.stages.select import FilterDuration
from asrdata.stages.shuffle import Shuffle
from asrdata.validation import check_choice, check_integer, check_number

_FOR_CLIPS = ("perturb_speed", "truncate_duration", "pad_min_duration", "noise_path")
_NOISE_FILES = {"input_cfg": (".yaml", ".yml"), "cuts_path": (".jsonl", ".jsonl.gz")}


@SOURCES.add_built_in
def from_nemo_config(
    path: str | PathLike[str] | Mapping[str, Any] | Sequence[Any],
    section: str = "train_ds",
    *,
    overrides: Mapping[str, Any] | None = None,
    allow_pipes: bool = False,
    tokenizer: Any = None,
) -> Pipeline:
    """The pipeline of a dataset section, or of an `input_cfg` list, from a YAML file or already loaded.

    `section` is looked for at the top, under `model` and under `data`. If it holds several datasets, name one, as in
    "validation_ds.dev_clean". `overrides` replace its keys, also as "input_cfg.0.cuts_path", and None removes one.
    `tokenizer` gives clips their `labels` and conversations their `tokens`, and the keys that count tokens need it.
    It is a Hugging Face tokenizer, or its name or path, or for clips a SentencePiece `.model` file.
    An `input_cfg` with no key for batches or audio is not decoded, so that stages of your own can batch it.
    A `pipe:` in a config file runs only with `allow_pipes`.
    """
    file = path if isinstance(path, str | PathLike) else None
    try:
        config = checked_section(read_section(path, section, overrides or {}))
        sources = Sources(config, file, allow_pipes)
        pipeline, notes = sources.pipeline(), list[str]()
        config = _for_conversations(config, notes) if sources.conversations.found else config
        tokens = Tokens(config, tokenizer, sources.conversations, notes)
        filters, batching = tokens.filters(), tokens.batching()
        batching = _batching(config) if batching is None else batching
        encoder = [tokens.encoder] if tokens.encoder else []
        pipeline = pipeline.then(
            *_row_stages(config, sources.conversations.found),
            *_length_stages(config),
            *(stage.in_plan() for stage in encoder if tokens.are_counted),
            *filters,
            *([Shuffle()] if config.get("shuffle") else []),
            *batching,
            *(stage for stage in encoder if not tokens.are_counted),
        )
        needs_audio = config.get("trim_silence") or {"sample_rate", "channel_selector", "noise_path"} & set(config)
        if batching or needs_audio or "input_cfg" not in config:
            pipeline = pipeline.then(*_load_stages(config, sources.has_cuts), *_noise(config, file, allow_pipes))
        pipeline = pipeline.options(**_seed(config))
    except ConfigError as error:
        raise ConfigError(f"{file or 'NeMo config'}: {error}") from None
    if notes := tokens.prompt_notes() + notes:
        warnings.warn(f"{file or 'NeMo config'}: {' '.join(notes)}", stacklevel=2)
    return pipeline


def _for_conversations(config: Config, notes: list[str]) -> Config:
    """Without the keys that NeMo applies to clips alone."""
    if "cut_into_windows_duration" in config:
        raise ConfigError("conversations cannot be cut into windows: remove cut_into_windows_duration")
    notes += [f"As in NeMo, {key} has no effect on conversations." for key in _FOR_CLIPS if config.get(key)]
    return {key: value for key, value in config.items() if key not in _FOR_CLIPS}


def _row_stages(config: Config, are_conversations: bool) -> list[Stage]:
    """What NeMo's Lhotse reader does by a row's own keys, without being asked."""
    if are_conversations:
        return [KeepStatus(config.get("keep", "pass"))]
    if not is_for_lhotse(config):
        return [KeepStatus(config["keep"])] if "keep" in config else []
    selector = config.get("channel_selector")
    return [ExpandAltText(selector if isinstance(selector, str) else None), KeepStatus(config.get("keep", "pass"))]


def _length_stages(config: Config) -> list[Stage]:
    """The changes of length, and then the limits on duration, in NeMo's order."""
    stages: list[Stage] = [SpeedPerturb()] if config.get("perturb_speed") else []
    keep_text = config.get("keep_excessive_supervisions", True)
    if "truncate_duration" in config:
        check_choice("truncate_offset_type", keep := config.get("truncate_offset_type", "random"), KEEP)
        stages.append((TruncateSupervised if keep_text else TruncateHolding)(config["truncate_duration"], keep))
    if "cut_into_windows_duration" in config:
        seconds, hop = config["cut_into_windows_duration"], config.get("cut_into_windows_hop")
        stages.append(CutSupervisedWindows(seconds, hop, 0, keep_text=keep_text))
    if "pad_min_duration" in config:
        check_number("pad_min_duration", config["pad_min_duration"], least=0)
        check_choice("pad_direction", side := config.get("pad_direction", "right"), ("right", "left", "both"))
        stages.append(PadAudio(config["pad_min_duration"], side))
    shortest, longest = config.get("min_duration", -1), config.get("max_duration", math.inf)
    check_number("min_duration", shortest)
    check_number("max_duration", longest)
    if shortest > 0 or longest < math.inf:
        stages.append(FilterDuration(shortest if shortest > 0 else None, longest if longest < math.inf else None))
    return stages


def _batching(config: Config) -> list[Stage]:
    edges, sizes = config.get("bucket_duration_bins") or (), config.get("bucket_batch_size")
    if sizes is not None:
        return [BatchByBucket(edges, sizes)]
    seconds, count = config.get("batch_duration"), config.get("batch_size")
    bucketing = config.get("use_semi_sorted_batching") or config.get("use_bucketing", bool(edges))
    if seconds is None and not (bucketing and count):
        return [] if count is None else [BatchBySize(count)]
    budget = math.inf if seconds is None else seconds
    return [BatchByDuration(budget, count, config.get("quadratic_duration"), bucketing, edges if bucketing else ())]


def _load_stages(config: Config, has_cuts: bool) -> list[Stage]:
    if config.get("metadata_only"):
        return []
    if isinstance(channel := config.get("channel_selector", "mean"), list):
        if len(channel) != 1:
            raise ConfigError("channel_selector with several channels is not supported")
        (channel,) = channel
    channel = "mean" if channel == "average" else channel
    decode = DecodeCuts if has_cuts and channel != "mean" else Decode
    stages: list[Stage] = [decode(config.get("sample_rate", 16_000), channel)]
    return stages + ([TrimSilence()] if config.get("trim_silence") else [])


def _noise(config: Config, file: str | PathLike[str] | None, allow_pipes: bool) -> list[Stage]:
    """`noise_path` is the keys of a source, or a file whose ending tells its kind."""
    if not (source := config.get("noise_path")) or config.get("metadata_only"):
        return []
    if not isinstance(source, dict):
        keys = (key for key, endings in _NOISE_FILES.items() if str(source).endswith(endings))
        source = {next(keys, "manifest_filepath"): source}
    source = checked({key: value for key, value in source.items() if value is not None}, SOURCE_KEYS, "noise_path")
    noise = Sources(source | {"force_finite": True}, file, allow_pipes).pipeline()
    check_number("noise_mix_prob", probability := config.get("noise_mix_prob", 0.5), least=0, most=1)
    return [AddNoise(noise, checked_decibels("noise_snr", config.get("noise_snr", (10, 20))), probability=probability)]


def _seed(config: Config) -> dict[str, Any]:
    """The `seed` option. `randomized` is ignored, since workers here already get different batches."""
    seeds = {key: config[key] for key in ("seed", "shard_seed") if config.get(key, "randomized") != "randomized"}
    if "trng" in seeds.values():
        return {"seed": "random"}
    for key, value in seeds.items():
        check_integer(f"{key}, unless it is trng or randomized,", value)
    distinct = [value for value in dict.fromkeys(seeds.values()) if value]
    return {"seed": sum(value << 32 * place for place, value in enumerate(distinct))} if seeds else {}
