"""Which of NeMo's keys are followed, which make no difference to the data, and which are refused."""

from __future__ import annotations

import difflib
import math
from typing import Any

from asrdata.errors import ConfigError
from asrdata.validation import check_flag, check_number, check_text

Config = dict[str, Any]

MODEL_PROMPT = "the model has a prompt_format"
"""A key that the section is given, so that the user can be told."""
INHERITED_KEYS = {
    "shuffle", "text_field", "lang_field", "skip_missing_manifest_entries", "tarred_random_access",
    "audio_locator_tag", "token_equivalent_duration",
}  # fmt: skip
SOURCE_KEYS = INHERITED_KEYS | {
    "type", "input_cfg", "manifest_filepath", "tarred_audio_filepaths", "weight", "tags", "extra_fields",
    "shard_seed", "force_finite", "metadata_only", "cuts_path", "shar_path", "reweight_temperature", "audio_field",
}  # fmt: skip
_TOKEN_KEYS = {
    "prompt_format", "use_multimodal_sampling", "batch_tokens", "quadratic_factor", "min_tokens", "max_tokens",
    "min_tps", "max_tps", "min_tpt", "max_tpt",
}  # fmt: skip
LOADER_KEYS = _TOKEN_KEYS | {
    MODEL_PROMPT, "pretokenize", "measure_total_length", "bucketing_2d_strict_mode",
    "use_lhotse", "is_tarred", "sample_rate", "channel_selector", "min_duration", "max_duration", "seed",
    "truncate_duration", "truncate_offset_type", "batch_size", "batch_duration", "quadratic_duration",
    "use_bucketing", "bucket_duration_bins", "bucket_batch_size", "noise_path", "noise_snr", "noise_mix_prob",
    "perturb_speed", "cut_into_windows_duration", "cut_into_windows_hop", "keep_excessive_supervisions",
    "pad_min_duration", "pad_direction", "keep", "trim_silence", "use_semi_sorted_batching",
}  # fmt: skip
IGNORED_KEYS = {
    # How NeMo runs, and how closely it sorts and shuffles.
    "num_workers", "pin_memory", "prefetch_factor", "persistent_workers", "defer_setup", "int_values", "use_dali",
    "tarred_audio_index_filepaths", "cuda_expandable_segments", "force_iterable_dataset", "force_map_dataset",
    "max_open_streams", "tarred_shard_strategy", "shard_manifests", "shuffle_n", "shuffle_buffer_size",
    "bucketing_strategy", "num_buckets", "bucket_buffer_size", "num_cuts_for_bins_estimate", "concurrent_bucketing",
    "randomization_factor", "semi_sort_sampler_seed",
    # For the model's tokenizer, its prompts and its logs, or the form of its batches.
    "labels", "return_sample_id", "use_start_end_token", "parser", "blank_index", "unk_index",
    "prompt_dictionary", "num_prompts", "prompt_field", "prompt_mode_field", "default_prompt_mode",
    "unified_auto_ratio", "subsampling_factor", "window_stride", "name", "val_dl_idx", "test_dl_idx",
    # Found in configs, but NeMo's readers of audio make no use of them.
    "shard_strategy", "max_cuts", "val_loss_idx", "test_loss_idx", "normalize", "trim", "bos_id", "eos_id", "pad_id",
    "manifest_parse_func",
    # Settings of features that are refused when they are on.
    "concatenate_gap_seconds", "concatenate_duration_factor", "concatenate_merge_supervisions", "db_norm",
    "rir_prob", "rir_path", "lowpass_frequencies_interval", "lowpass_prob", "compression_prob",
    "compression_level_interval", "compression_codecs", "compression_codec_weights",
    "compression_enable_for_custom_fields", "clipping_gain_db", "clipping_normalize", "clipping_oversampling",
    "clipping_prob_hard", "clipping_prob", "sampler_fusion", "sampler_weights",
    "concat_sampling_technique", "concat_sampling_temperature", "concat_sampling_scale",
    "concat_sampling_probabilities", "concat_sampling_seed", "concat_shuffle", "code_switched",
}  # fmt: skip
_IGNORED_ON_A_SOURCE = {
    "duration_field", "sampling_rate", "corpus", "language", "pretokenize", "measure_total_length",
    "bucketing_2d_strict_mode",
}  # fmt: skip

_CLASSIC_REFUSED = {
    "augmentor": "see SpeedPerturb, Gain, AddNoise and Reverberate",
    "bucketing_batch_size": "for a size by duration, give bucket_duration_bins and bucket_batch_size together",
    "bucketing_weights": "to draw some buckets more often, give their weights in an input_cfg",
    "is_concat": "to draw on several corpora, use an input_cfg or mix",
    "is_code_switched": "see JoinClips",
    "max_utts": "shorten the manifest instead",
    "max_utterances": "shorten the manifest instead",
    "normalize_transcripts": "change the text with Map",
    "hf_data_cfg": "see hf_parquet",
}
_REFUSED = {
    **_CLASSIC_REFUSED,
    "cut_text_into_windows_tokens": "split the long lines in the files, or leave them out with max_tokens",
    **dict.fromkeys(("noise_manifest", "batch_augmentor"), "see AddNoise"),
    "max_cer": "use Filter on the field 'cer'",
    "min_context_speaker_similarity": "use Filter on the field 'context_speaker_similarity'",
    "concatenate_samples": "see JoinClips",
    "rir_enabled": "see Reverberate",
    "lowpass_enabled": "see Telephone, which keeps a fixed band",
    "compression_enabled": "no built-in stage imitates a codec",
    "clipping_enabled": "see Gain, and clamp the audio with Map",
    "drop_last": "the smaller batches are then delivered too",
    "slice_length": "raise the option window_rows to shuffle more widely",
    "multi_config": "it needs named configs below it, in the section itself",
}
"""What a user can do in place of each key."""
_CLASSIC_KEYS = {*_CLASSIC_REFUSED, "trim_silence", "use_semi_sorted_batching"}
"""NeMo's Lhotse reader ignores these."""
_DEFAULTS = {
    "min_tps": -1, "max_tps": math.inf, "min_tpt": -1, "max_tpt": math.inf, "max_utts": 0, "max_utterances": 0,
    "max_cer": math.inf, "min_context_speaker_similarity": -1, "sample_rate": 16_000, "min_duration": -1,
    "max_duration": math.inf, "seed": 0, "truncate_offset_type": "random", "noise_snr": [10, 20],
    "noise_mix_prob": 0.5, "keep_excessive_supervisions": True, "pad_direction": "right", "keep": "pass",
}  # fmt: skip
"""NeMo's defaults, other than null and false, for the keys that are refused somewhere."""

_UNLESS_OFF = _TOKEN_KEYS | {"audio_locator_tag", "token_equivalent_duration"}
_FLAGS = {
    "shuffle", "skip_missing_manifest_entries", "tarred_random_access", "force_finite", "metadata_only",
    "use_lhotse", "is_tarred", "use_bucketing", "perturb_speed", "keep_excessive_supervisions", "trim_silence",
    "use_semi_sorted_batching", "use_multimodal_sampling",
}  # fmt: skip
_POSITIVE = {
    "batch_size", "batch_duration", "quadratic_duration", "truncate_duration", "cut_into_windows_duration",
    "cut_into_windows_hop", "batch_tokens", "quadratic_factor", "token_equivalent_duration",
}  # fmt: skip
_LHOTSE_SIGNS = {
    "input_cfg", "cuts_path", "shar_path", "batch_duration", "use_bucketing", "bucket_duration_bins", "shard_seed",
    "extra_fields",
}  # fmt: skip


def is_for_lhotse(section: Config) -> bool:
    """Whether the section asks for NeMo's Lhotse reader, or has something that only that reader takes."""
    manifests = section.get("manifest_filepath")
    has_weights = isinstance(manifests, list) and any(map(has_weight, manifests))
    has_tars_without_flag = "tarred_audio_filepaths" in section and "is_tarred" not in section
    has_sign = has_weights or has_tars_without_flag or not _LHOTSE_SIGNS.isdisjoint(section)
    return bool(section.get("use_lhotse", has_sign))


def has_weight(bucket: Any) -> bool:
    return isinstance(bucket, list) and len(bucket) == 2 and not isinstance(bucket[1], str)


def checked_section(section: Config) -> Config:
    """The keys of a dataset section that are to be followed."""
    if section.get("use_lhotse"):
        section = {key: value for key, value in section.items() if key not in _CLASSIC_KEYS}
    return checked(section, SOURCE_KEYS | LOADER_KEYS)


def checked(config: Config, known: set[str], source: str | None = None) -> Config:
    """The `known` keys. Any other that may change the data is an error. `source` names an entry within the section."""
    ignored = IGNORED_KEYS | _IGNORED_ON_A_SOURCE if source else IGNORED_KEYS
    config = {key: value for key, value in config.items() if not (key in _UNLESS_OFF and _is_off(key, value))}
    for key, value in config.items():
        if key in _FLAGS:
            check_flag(key, value)
        elif key in _POSITIVE:
            check_number(key, value, above=0)
        elif key in ("keep", "audio_field", "audio_locator_tag", "prompt_format"):
            check_text(key, value)
        if not (key in known or key in ignored or _is_off(key, value)):
            raise ConfigError(_refusal(key, known, source))
    return {key: value for key, value in config.items() if key in known}


def _is_off(key: str, value: Any) -> bool:
    return value is False or value in ([], {}, _DEFAULTS.get(key))


def _refusal(key: str, known: set[str], source: str | None) -> str:
    if key in LOADER_KEYS:
        return f"{key} is not supported on a single source; set it for the whole section"
    remedy = f"remove it from {source}" if source else f"to do without it, pass overrides={{{key!r}: None}}"
    if key in _REFUSED:
        return f"the key {key!r} is not supported; {remedy}; {_REFUSED[key]}"
    nearest = difflib.get_close_matches(key, sorted(known | IGNORED_KEYS), n=1, cutoff=0.85)
    hint = f"did you mean {nearest[0]!r}? If not, " if nearest else ""
    return f"the key {key!r} is not known, and may change the data; {hint}{remedy}"
