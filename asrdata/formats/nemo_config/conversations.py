"""The sources of conversations and of text in an `input_cfg`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError, DataError, listing
from asrdata.formats.conversations import conversations
from asrdata.formats.nemo_config.keys import Config
from asrdata.formats.shared.rows import as_text
from asrdata.model.compact import held_fields
from asrdata.model.component import Trait
from asrdata.model.conversation import LazyTurns, as_lazy, digest_of
from asrdata.model.sample import Sample, Turn
from asrdata.model.stage import SampleStage
from asrdata.stages.duration import with_duration
from asrdata.storage.locations import nominal_path
from asrdata.storage.patterns import expand_distinct
from asrdata.validation import check_number

FROM_CLIPS = "lhotse_as_conversation"
OWN_KEYS = {
    "multimodal_conversation": set(),
    "share_gpt": {"audio_root", "audio_placeholders"},
    "nemo_sft_jsonl": {"paths", "language"},
    "txt": {"paths", "language"},
    "txt_jsonl": {"paths", "language"},
}
"""The types whose files hold conversations, with the keys that only they take."""
_TEXT_NAME = re.compile(r"\.txt(\.(gz|bz2|xz))?$", re.I)


class Conversations:
    """Reads the sources, and remembers how they want their clips to become tokens."""

    def __init__(self) -> None:
        self.found = False
        self._needs_tag = False
        self._given: dict[str, set[Any]] = {"audio_locator_tag": set(), "token_equivalent_duration": set()}

    def read(self, entry: Config, inherited: Config, resolve: Callable[[Any], Any]) -> Pipeline:
        """For a type in `OWN_KEYS`. `resolve` finds a path."""
        kind = entry["type"]
        is_text = "paths" in OWN_KEYS[kind]
        if (key := "paths" if is_text else "manifest_filepath") not in entry:
            raise ConfigError(f"a source of type {kind} needs {key}")
        self._remember({} if is_text else inherited)
        paths = resolve(entry[key])
        if kind == "txt" and not all(_TEXT_NAME.search(nominal_path(path)) for path in expand_distinct(paths)):
            raise ConfigError(f"the files of type txt must end in .txt: rename {paths}, or link to it by such a name")
        if kind == "txt_jsonl" and (name := inherited.get("text_field", "text")) != "text":
            raise ConfigError(f"txt_jsonl reads the key 'text', not {name!r}: give that source text_field: text")
        corpus = conversations(
            paths,
            resolve(entry.get("tarred_audio_filepaths")),
            root=None if "tarred_audio_filepaths" in entry else resolve(entry.get("audio_root")),
            audio_placeholders=entry.get("audio_placeholders"),
        )
        tags = entry.get("tags") if kind == "multimodal_conversation" else None
        tags = tags if isinstance(tags, dict) else {}  # `Tag` refuses any other
        return corpus.then(JoinTurns(tags.get("context"), tags.get("system_prompt"), entry.get("language")))

    def from_clips(self, clips: Pipeline, inherited: Config) -> Pipeline:
        self._remember(inherited)
        self._needs_tag = True
        return clips.then(ClipAsConversation())

    def _remember(self, inherited: Config) -> None:
        self.found = True
        for key in self._given.keys() & inherited:
            self._given[key].add(inherited[key])

    def audio_tokens(self) -> tuple[str | None, float | None]:
        """The token that stands for audio, and for how many seconds. Both are None for text alone."""
        if not self._needs_tag and not self._given["audio_locator_tag"]:
            return None, None
        for key, values in self._given.items():
            if not values:
                raise ConfigError(f"the tokens of a clip need {key}: give it one, as with overrides={{{key!r}: ...}}")
            if len(values) > 1:
                raise ConfigError(f"all sources must have the same {key}, but they have {listing(sorted(values))}")
        (tag,), (seconds,) = self._given.values()
        check_number("token_equivalent_duration", seconds, least=0.001, most=100)
        return tag, seconds


@dataclass(frozen=True)
class ClipAsConversation(SampleStage):
    """Make a conversation in which the user gives the field `context` and the clip, and the assistant its text."""

    traits = Trait.ONE_TO_ONE

    def apply(self, sample: Sample) -> Sample:
        if sample.turns:
            return sample
        if (text := sample.text) is None:
            raise DataError("it has no text for the assistant to say", reason="no text")
        sample, seconds = with_duration(sample)
        context, system = (as_text(key, held_fields(sample).get(key)) for key in ("context", "system_prompt"))
        turns = [] if system is None else [Turn("system", (system,))]
        turns.append(Turn("user", (sample,) if context is None else (f"{context} ", sample)))
        turns.append(Turn("assistant", (text,)))
        fields, origin = sample._own_fields(), sample.origin
        return Sample(sample.id, text, sample.language, None, seconds, None, fields, origin, turns=tuple(turns))


@dataclass(frozen=True)
class JoinTurns(SampleStage):
    """Make one turn of all that a role says in a row, with a space between the parts.

    `context` goes before a clip with which the user opens. `system_prompt` is for the rows that have none.
    """

    context: str | None = None
    system_prompt: str | None = None
    language: str | None = None

    traits = Trait.ONE_TO_ONE

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, str | None):
                raise ConfigError(f"{name} must be text, not {value!r:.80}")

    def apply(self, sample: Sample) -> Sample:
        given = as_lazy(sample.turns)
        digest = digest_of(("joined", given.digest, self.context, self.system_prompt))
        turns = _JoinedTurns(digest, given.seconds, given, self.context, self.system_prompt)
        return sample.replace(turns=turns, language=self.language or sample.language)


class _JoinedTurns(LazyTurns):
    given: Sequence[Turn]
    context: str | None
    system_prompt: str | None

    def load(self) -> Iterator[Turn]:
        first = (turns := list(self.given))[0]
        if self.context is not None and first.role == "user" and first.parts and isinstance(first.parts[0], Sample):
            turns.insert(0, Turn("user", (self.context,)))
        if self.system_prompt is not None and first.role != "system":
            turns.insert(0, Turn("system", (self.system_prompt,)))
        for role, run in itertools.groupby(turns, lambda turn: turn.role):
            spaced = [each for turn in run for part in turn.parts for each in (" ", part)]
            yield Turn(role, tuple(spaced[1:]))
