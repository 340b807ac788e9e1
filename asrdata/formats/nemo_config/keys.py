"""Which of NeMo's keys are followed, which make no difference to the data, and which are refused."""

from __future__ import annotations

import difflib
import math
from typing import Any

from asrdata.errors import ConfigError
from asrdata.validation import check_flag, check_number

Config = dict[str, Any]

INHERITED_KEYS = {"shuffle", "text_field", "lang_field", "skip_missing_manifest_entries", "tarred_random_access"}
SOURCE_KEYS = INHERITED_KEYS | {
    "type", "input_cfg", "manifest_filepath", "tarred_audio_filepaths", "weight", "tags", "extra_fields",
    "shard_seed", "force_finite", "metadata_only", "cuts_path", "shar_path",
}  # fmt: skip
LOADER_KEYS = {
    "use_lhotse", "is_tarred", "sample_rate", "channel_selector", "min_duration", "max_duration", "seed",
    "truncate_duration", "truncate_offset_type", "batch_size", "batch_duration", "quadratic_duration",
    "use_bucketing", "bucket_duration_bins", "bucket_batch_size", "noise_path", "noise_snr", "noise_mix_prob",
    "perturb_speed", "cut_into_windows_duration", "cut_into_windows_hop", "keep_excessive_supervisions",
    "pad_min_duration", "pad_direction",
}  # fmt: skip

_FLAGS = {
    "shuffle", "skip_missing_manifest_entries", "tarred_random_access", "force_finite", "metadata_only",
    "use_lhotse", "is_tarred", "use_bucketing", "perturb_speed", "keep_excessive_supervisions",
}  # fmt: skip
_POSITIVE = {
    "batch_size", "batch_duration", "quadratic_duration", "truncate_duration", "cut_into_windows_duration",
    "cut_into_windows_hop",
}  # fmt: skip
IGNORED_KEYS = {
    # How NeMo runs, and how closely it sorts and shuffles.
    "num_workers", "pin_memory", "prefetch_factor", "persistent_workers", "name", "defer_setup",
    "cuda_expandable_segments", "force_iterable_dataset", "force_map_dataset", "max_open_streams",
    "tarred_shard_strategy", "shard_manifests", "shuffle_n", "shuffle_buffer_size", "bucketing_strategy",
    "num_buckets", "bucket_buffer_size", "num_cuts_for_bins_estimate", "concurrent_bucketing",
    # For the model's tokenizer, or the form of its batches.
    "labels", "pretokenize", "return_sample_id",
    # Settings of features that are refused when they are on.
    "concatenate_gap_seconds", "concatenate_duration_factor", "concatenate_merge_supervisions", "rir_prob",
    "rir_path", "bucketing_2d_strict_mode",
}  # fmt: skip
_NEUTRAL = {"min_tps": -1, "max_tps": math.inf, "min_tpt": -1, "max_tpt": math.inf, "max_utts": 0, "max_utterances": 0}
"""Values at which an unsupported key does nothing, as it also does at null and false."""
_COUNTERPARTS = {
    "augmentor": "SpeedPerturb, Gain, AddNoise and Reverberate",
    "concatenate_samples": "JoinClips",
    "rir_enabled": "Reverberate",
}
"""The stages that do the job of an unsupported key."""


def checked(config: Config, known: set[str], source: str | None = None) -> Config:
    for key, value in config.items():
        if key in _FLAGS:
            check_flag(key, value)
        elif key in _POSITIVE:
            check_number(key, value, above=0)
        if key in known or key in IGNORED_KEYS or value is False or value in ([], {}, _NEUTRAL.get(key)):
            continue
        if key in LOADER_KEYS:
            raise ConfigError(f"{key} is not supported on a single source; set it for the whole section")
        remedy = f"remove it from {source}" if source else f"to do without it, pass overrides={{{key!r}: None}}"
        if key in _COUNTERPARTS:
            remedy += f", and see {_COUNTERPARTS[key]}"
        nearest = difflib.get_close_matches(key, sorted(known | IGNORED_KEYS), n=1, cutoff=0.85)
        hint = f"did you mean {nearest[0]!r}?" if nearest else remedy
        raise ConfigError(f"the key {key!r} is not supported, and may change the data; {hint}")
    return {key: value for key, value in config.items() if key in known}
