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
    """Build a pipeline from a dataset section of a NeMo config.

    The manual's page "NeMo config keys" says which keys are followed, ignored and refused. `${model.x}` references
    are followed. A relative path starts beside its config file if it exists there, and otherwise in the working
    directory. An `input_cfg` with no key for batches or audio is not decoded, so that you can add stages of your own
    to batch and decode it.

    **Readers.** NeMo has two readers. A section is read as its own reader would read it.

    | Reader | The section has | Behaviour |
    |---|---|---|
    | Lhotse | `use_lhotse: true`, or a key of this reader alone, such as `input_cfg` or `batch_duration` | See below |
    | Classic | `use_lhotse: false`, or `is_tarred` and no sign of Lhotse | The pipeline is finite |

    For the Lhotse reader alone:

    - Mixed, tarred and Parquet sources are endless. With `force_finite` or `metadata_only` they are chained and read
      once, with a warning if their weights differ.
    - A row whose `validation_status` differs from the section's `keep`, which is `pass` by default, is filtered and
      counted in the report.
    - Each entry of a row's `alt_text`, as in `{"de": {"text": "hallo", "lang": "de"}}`, is one more sample of the same
      audio, with the id `id@de`. Its fields are the entry's other keys, and the row's speaker, gender, recording,
      channel and status.

    **Token counts.** A key that counts tokens is an error without a `tokenizer`. The counts are taken after any change
    of length, and are stored for later runs. Each sample has an input and an output:

    | Sample | Input | Output |
    |---|---|---|
    | A clip | Its seconds; with `use_multimodal_sampling`, `ceil(seconds / token_equivalent_duration)` | Its labels |
    | A conversation | The tokens before the assistant's last turn | The tokens of that turn |

    A sample's size is its input plus its output, or with `measure_total_length: false` its input alone. Plain text has
    no input, and always counts whole. A token key that NeMo passes over has no effect here either, and a warning names
    it. Examples are `max_tokens` on clips, `batch_tokens` without `use_multimodal_sampling`, and `max_tps` with
    `pretokenize: false`.

    **Conversations.** A config cannot hold both plain clips and conversations. As in NeMo, a space joins the parts of a
    turn, and `perturb_speed`, `truncate_duration`, `pad_min_duration` and `noise_path` leave conversations alone.

    With a tokenizer, conversations go through `ChatTemplate`, with `audio_locator_tag` as the audio token and
    `1 / token_equivalent_duration` tokens a second. All sources must agree on those two keys. A tokenizer that is
    loaded by name or path gains the tag if it lacks it, as in NeMo's SALM, and a warning gives its id. An object that
    you pass is never changed, so add the tag to it first.

    **Prompts.** The sections of NeMo's examples for Canary (`fast-conformer_aed.yaml`) and SALM (`salm.yaml`) load once
    their `???` paths are given. A `prompt_format`, in the section or on the model, causes a warning that says what is
    left to the model. `overrides={"prompt_format": None}` drops it.

    - For clips, as in Canary, `labels` are the text alone. The model must build the prompt from `batch.fields`, which
      hold slots such as `source_lang`, `target_lang` and `pnc`. With `prompt_format` in the section, NeMo also counts
      the prompt and the end token, so a limit here admits a text that is that much longer.
    - For conversations, as in SALM, the tokenizer's chat template replaces the format, so ids and counts may differ.
      A tokenizer without a template is refused, except with the format `llama2`, which is built in. The model must put
      each clip's frames where its audio tokens are: there is one for each frame, where NeMo has one for the clip. It
      must also shift `labels`, whose -100 replaces NeMo's loss mask.

    **Differences from NeMo.**

    - A batch's budget counts padding and is never exceeded. A row beyond the budget is a bad row, where NeMo makes it
      a batch of its own.
    - No rank repeats another's data, and without a `shard_seed` a run is reproducible.
    - `use_bucketing: false` holds even beside `bucket_duration_bins`, where NeMo 3 turns bucketing on.
    - A row that fails `validation_status` is always left out, with its `alt_text`. NeMo lets those texts pass, and
      also any cut that it has padded or mixed with noise.
    - `perturb_speed` gives each clip one of the three speeds in each epoch. NeMo's epoch holds all three, and is three
      times as long.
    - Noise is added last. It is not sped up, it covers any padding, and its level follows the clip as it is delivered.

    Args:
        path: A YAML file, or a mapping or list that is already loaded. It holds a model's config, a dataset section
            alone, or an `input_cfg` list.
        section: The name of the dataset section, which is looked for at the top, under `model` and under `data`. Under
            `data`, as in NeMo's speechlm2, all sections but `train_ds` are finite. A section may hold several
            datasets, in `datasets`, in `ds_item` or with `multi_config`. Each is a pipeline of its own, and their
            batches are not interleaved: name one, as in `"validation_ds.dev_clean"`.
        overrides: New values for keys of the section, also for deeper ones such as `"input_cfg.0.cuts_path"`.
            `None` removes a key.
        allow_pipes: Whether a `pipe:` command in a config file may run.
        tokenizer: A Hugging Face tokenizer, its name or path, or for clips a SentencePiece `.model` file. Clips get
            their `labels` from it, by `EncodeText` with unknown tokens allowed. Conversations get their `tokens` and
            `labels`. A tokenizer for each language, as in NeMo's `agg`, is not supported.

    Examples:
        ```python
        validation_ds = {
            "manifest_filepath": "sharded_manifests/manifest__OP_0..3_CL_.json",
            "tarred_audio_filepaths": "audio__OP_0..3_CL_.tar",
            "batch_size": "???",
        }
        config = {"model": {"validation_ds": validation_ds}}  # or the path of a YAML file
        pipeline = ad.from_nemo_config(config, "validation_ds", overrides={"batch_size": 4, "force_finite": True})
        print(pipeline.steps_per_epoch())
        ```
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
