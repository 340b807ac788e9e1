"""The keys that count tokens or build prompts, and the tokenizer that they need."""

from __future__ import annotations

import math
import os
from typing import Any

from asrdata.errors import ConfigError
from asrdata.formats.nemo_config.conversations import Conversations
from asrdata.formats.nemo_config.keys import MODEL_PROMPT, Config
from asrdata.formats.nemo_config.lengths import (
    BatchByTokenBucket,
    BatchByTokenBudget,
    FilterBucketRate,
    FilterTokenCount,
    FilterTokenRate,
    Ruler,
    SplitChat,
)
from asrdata.model.stage import Stage
from asrdata.stages.batching import BatchByBucket, BatchByDuration, BatchBySize
from asrdata.stages.text import EncodeText
from asrdata.text.labels import load_tokenizer
from asrdata.validation import check_flag, check_integer, check_number

_LLAMA2 = (
    "{% set has_system = messages[0].role == 'system' %}{% for m in messages %}"
    "{% if m.role == 'assistant' %} {{ m.content }} </s>"
    "{% elif loop.first and has_system %}<s>[INST] <<SYS>>\n{{ m.content }}\n<</SYS>>\n\n"
    "{% elif loop.index == 2 and has_system %}{{ m.content }} [/INST]"
    "{% else %}<s>[INST] {{ m.content }} [/INST]{% endif %}{% endfor %}"
)
"""For the base model of NeMo's SALM example, whose tokenizer need not have a chat template."""


class Tokens:
    """The stages for a section's keys about tokens. What the user should know of them goes to `notes`."""

    def __init__(self, config: Config, tokenizer: Any, conversations: Conversations, notes: list[str]) -> None:
        self._config, self._conversations, self._notes = config, conversations, notes
        self.multimodal: bool = config.get("use_multimodal_sampling", False)
        self._edges = config.get("bucket_duration_bins") or ()
        self._has_pairs = isinstance(self._edges, list) and any(isinstance(edge, list) for edge in self._edges)
        self._strict = self._flag("bucketing_2d_strict_mode") if self._has_pairs else True
        self.are_counted = False
        """Whether a stage that has been handed out goes by counts, so that `encoder` must come before it."""
        self._chat: SplitChat | None = None
        self.encoder: Stage | None = None
        if tokenizer is not None and conversations.found:
            self.encoder = self._chat = self._template(tokenizer)
        elif _is_sentencepiece(tokenizer):
            self.encoder = EncodeText(sentencepiece=tokenizer, allow_unknown=True)
        elif tokenizer is not None:
            self.encoder = EncodeText(tokenizer=tokenizer, allow_unknown=True)
        self._check_buckets()

    def _template(self, given: Any) -> SplitChat:
        if _is_sentencepiece(given):
            raise ConfigError("conversations need a Hugging Face tokenizer with a chat template, not a .model file")
        tag, seconds = self._conversations.audio_tokens()
        tokenizer = load_tokenizer(given)
        if tag and isinstance(given, str | os.PathLike) and tag not in tokenizer.get_added_vocab():
            tokenizer.add_tokens([tag], special_tokens=True)
            self._notes.append(
                f"The tokenizer has gained {tag!r} as id {tokenizer.convert_tokens_to_ids(tag)}: "
                "add it to the model's tokenizer too."
            )
        is_llama2 = self._config.get("prompt_format") == "llama2" and not tokenizer.chat_template
        arguments = {"chat_template": _LLAMA2} if is_llama2 else None
        return SplitChat(tokenizer, tag, seconds and 1 / seconds, arguments=arguments)

    def _check_buckets(self) -> None:
        if self._has_pairs and "bucket_batch_size" not in self._config:
            raise ConfigError("pairs in bucket_duration_bins need bucket_batch_size")
        if self._has_pairs and self._conversations.found and not self.multimodal:
            raise ConfigError("for conversations, pairs in bucket_duration_bins need use_multimodal_sampling: true")
        if "bucket_batch_size" in self._config and not self._edges:
            raise ConfigError("bucket_batch_size needs bucket_duration_bins")

    def filters(self) -> list[Stage]:
        """In NeMo, the limits on tokens and tokens a token are for conversations, and tokens a second for clips."""
        stages: list[Stage] = []
        unit = "tpt" if self._conversations.found else "tps"
        if self._conversations.found:
            self._unused("on conversations", "min_tps", "max_tps")
            if limits := self._limits("tokens"):
                stages.append(FilterTokenCount(self._ruler("min_tokens or max_tokens"), *limits))
        else:
            self._unused("on clips", "min_tokens", "max_tokens", "min_tpt", "max_tpt")
        if (limits := self._limits(unit)) and not self._flag("pretokenize"):
            self._unused("with pretokenize: false", f"min_{unit}", f"max_{unit}")
        elif limits:
            stages.append(FilterTokenRate(self._ruler(f"min_{unit} or max_{unit}"), *limits))
        return stages + self._bucket_rate("max_tps") + self._bucket_rate("max_tpt")

    def _limits(self, unit: str) -> tuple[float, float] | None:
        least, most = self._config.get(f"min_{unit}", -1), self._config.get(f"max_{unit}", math.inf)
        most = math.inf if isinstance(most, list) and unit != "tokens" else most  # see `_bucket_rate`
        check_number(f"min_{unit}", least)
        check_number(f"max_{unit}", most, least=max(least, 0))
        return (least, most) if least > 0 or most < math.inf else None

    def _bucket_rate(self, key: str) -> list[Stage]:
        """For a list, which has a limit for each bucket."""
        if not isinstance(most := self._config.get(key), list):
            return []
        if not (self._has_pairs and self._strict and self.multimodal == (key == "max_tpt")):
            sampling = "with" if key == "max_tpt" else "without"
            self._notes.append(
                f"As in NeMo, a list in {key} has no effect here: it is for strict pairs in bucket_duration_bins, "
                f"{sampling} use_multimodal_sampling."
            )
            return []
        if len(most) != len(self._edges):
            raise ConfigError(f"{key} must be one number, or one for each of the {len(self._edges)} buckets")
        for each in most:
            check_number(f"each of {key}", each, least=0)
        return [FilterBucketRate(self._ruler(key), self._checked_buckets().edges, tuple(most))]

    def batching(self) -> list[Stage] | None:
        """None if the batches do not depend on tokens."""
        config = self._config
        if not self.multimodal:
            if "batch_tokens" in config and {"batch_size", "batch_duration", "bucket_batch_size"}.isdisjoint(config):
                raise ConfigError("batch_tokens needs use_multimodal_sampling: true")
            self._unused("without use_multimodal_sampling", "batch_tokens", "quadratic_factor")
            if not self._has_pairs:
                return None
            self._ruler("a pair in bucket_duration_bins")
            return [self._checked_buckets()]
        if "bucket_batch_size" in config:
            buckets = self._checked_buckets()
            return [BatchByTokenBucket(self._ruler(), buckets.edges, buckets.sizes, self._strict)]
        budget, count = config.get("batch_tokens"), config.get("batch_size")
        if budget is None and count is None and "batch_duration" in config:
            raise ConfigError("use_multimodal_sampling needs batch_tokens in place of batch_duration")
        self._unused("with use_multimodal_sampling", "batch_duration", "quadratic_duration")
        bucketing = config.get("use_bucketing", bool(self._edges))
        if budget is None and not (bucketing and count):
            return [] if count is None else [BatchBySize(count)]
        if count is not None:
            check_integer("batch_size", count, least=1)
        edges = BatchByDuration(math.inf, bucket_edges=self._edges).bucket_edges if bucketing else ()
        quadratic = config.get("quadratic_factor", math.inf)
        return [BatchByTokenBudget(self._ruler(), budget or math.inf, count, quadratic, bucketing, edges)]

    def _checked_buckets(self) -> BatchByBucket:
        try:
            return BatchByBucket(self._edges, self._config["bucket_batch_size"], strict=self._strict)
        except ConfigError as error:
            raise ConfigError(f"bucket_duration_bins are the edges, and bucket_batch_size the sizes: {error}") from None

    def _ruler(self, purpose: str = "use_multimodal_sampling") -> Ruler:
        if self.encoder is None:
            raise ConfigError(
                f"{purpose} counts tokens, so pass the model's tokenizer, as in from_nemo_config(..., tokenizer=...)"
            )
        self.are_counted = True
        whole = self._flag("measure_total_length")
        if self._chat:
            return Ruler(self._chat, whole=whole)
        if self.multimodal and "token_equivalent_duration" not in self._config:
            raise ConfigError("use_multimodal_sampling needs token_equivalent_duration, the seconds of one token")
        return Ruler(None, self._config["token_equivalent_duration"] if self.multimodal else None, whole)

    def _flag(self, key: str) -> bool:
        """One that is true by default."""
        check_flag(key, value := self._config.get(key, True))
        return bool(value)

    def _unused(self, where: str, *keys: str) -> None:
        """A list of limits is left to `_bucket_rate`."""
        given = [key for key in keys if not isinstance(self._config.get(key, []), list)]
        self._notes += [f"As in NeMo, {key} has no effect {where}." for key in given]

    def prompt_notes(self) -> list[str]:
        """What the model must do itself, and how the counts differ from NeMo's."""
        name = self._config.get("prompt_format")
        prompt = f"prompt_format {name!r}" if name not in (None, "???") else "The model's prompt_format"
        has_prompt = name is not None or MODEL_PROMPT in self._config
        if self._conversations.found and self.encoder is None:
            unapplied = f"{prompt} is not applied. " if has_prompt else ""
            return [f"{unapplied}Conversations get their tokens and labels only if you pass tokenizer=."]
        if not has_prompt:
            return []
        if self._chat:
            kind = "a chat template of that form" if self._chat.arguments else "the tokenizer's chat template"
            return [
                f"{prompt} is replaced by {kind}, so ids and counts may differ from NeMo's. "
                "A clip has one audio token for each of its frames, where NeMo's has one in all: "
                "the model must put the frames in those places, and shift the labels."
            ]
        notes = [f"{prompt} is not applied: the model must build its prompts from batch.fields and batch.texts."]
        if self.encoder:
            notes.append("The labels are the text alone, with no prompt and no end token.")
        if self.are_counted and name is not None:
            notes.append("NeMo counts those too, so a limit or a bucket here admits a text that is that much longer.")
        return notes


def _is_sentencepiece(tokenizer: Any) -> bool:
    return isinstance(tokenizer, str | os.PathLike) and os.fspath(tokenizer).endswith(".model")
