"""Giving each sample another clip of its speaker, as a prompt."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from cytoolz import groupby, keyfilter

from asrdata.errors import ConfigError, DataError, listing
from asrdata.model.compact import held_fields
from asrdata.model.component import Component, Trait
from asrdata.model.context import current
from asrdata.model.conversation import check_is_clip
from asrdata.model.sample import Edits, Origin, Sample, attached
from asrdata.model.stage import Groups, Stage
from asrdata.model.tensors import ExtraAudio
from asrdata.randomness import keyed
from asrdata.stages.decode import OWN_CHANNEL
from asrdata.stages.edits import clips_of
from asrdata.stages.edits.steps import Pad, Speed
from asrdata.stages.inputs import check_not_decoded
from asrdata.validation import Text

_DRAWS = 1000


@dataclass(frozen=True)
class AttachReference(Stage, in_recipes=True):
    """Let `Decode` load another clip of the same speaker into `extras[name]`, as a prompt.

    The clip is drawn anew in each epoch. `fields["<name>_id"]` and `fields["<name>_text"]` tell which clip it is. A
    sample whose speaker has no other clip is filtered. A sample with no speaker, or whose drawn clip is damaged, is a
    bad row.

    The stage draws among the clips that reach it, so put filters, `SplitSegments` and `JoinClips` before it, and
    `Decode` after it. The drawn clip is not augmented, except on a stream, by the stages that come before its last cut
    or join.

    It draws from the whole corpus, through an index that is built on first use. A stream cannot seek, so there it draws
    from the window, or in a member of a mix from the shard. With `Shuffle(reach="corpus")`, remote tars can seek. Each
    corpus of a chain or a mix draws only from itself, because two corpora may use one name for different speakers.

    Args:
        name: The key in `extras`.
        same: The field in which the two clips have the same value, or `"language"`.

    Examples:
        ```python
        sample = next(iter(ad.corpus(".").then(ad.AttachReference("prompt", same="language"), ad.Decode())))
        assert sample.extras["prompt"].ndim == 1
        assert sample.fields["prompt_id"] != sample.id
        ```
    """

    name: Text
    same: Text = "speaker"

    traits = Trait.GROUPS

    def check_after(self, earlier: Component) -> None:
        check_not_decoded(self.label, earlier)

    def grouped(self, sample: Sample) -> tuple[str, Sample] | None:
        return None if (name := self._group(sample)) is None else (name, _plain_clip(sample))

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        context, samples = current(), list(items)
        for sample, others in zip(samples, self._others(samples, context.stage), strict=True):
            check_is_clip(sample, self.label)
            own = {sample.id, *(clip.id for clip in clips_of(sample))}
            if sample.audio is not None and sample.source is None:
                raise ConfigError(f"{self.label} draws clips for Decode to load, but {sample.id!r} has no source")
            if self._group(sample) is None:
                fields = listing(held_fields(sample)) or "none"
                message = f"{self.label} needs its {self.same!r}, which it lacks; its fields are {fields}"
                context.fail(DataError(message, reason=f"no {self.same}"), sample)
            elif len(others) > len(own) or (len(others) > 1 and any(clip.id not in own for clip in others)):
                key = context.sample_key(sample, salt=f"reference {self.name}")
                draw = functools.partial(_draw, others, own, key)
                yield attached(sample, ExtraAudio(self.name, draw() if isinstance(others, list) else draw))
            else:
                context.report.filtered[context.stage] += 1

    def _others(self, samples: list[Sample], key: str) -> list[Sequence[Sample]]:
        """For each sample, all the clips of its group."""

        def corpus_of(sample: Sample) -> Groups | None:
            return sample._corpus.get(key) if sample._corpus else None

        found: dict[int, Sequence[Sample]] = {}
        for own in groupby(lambda sample: id(sample._corpus), samples).values():
            names = list(dict.fromkeys(filter(None, map(self._group, own))))
            groups = dict(zip(names, (corpus_of(own[0]) or self._in_window(own))(names), strict=True))
            found |= {id(sample): groups.get(self._group(sample) or "", ()) for sample in own}
        return [found[id(sample)] for sample in samples]

    def _in_window(self, samples: list[Sample]) -> Groups:
        groups = groupby(0, filter(None, map(self.grouped, samples)))
        return lambda names: [[clip for _, clip in groups[name]] for name in names]

    def _group(self, sample: Sample) -> str | None:
        value = sample.language if self.same == "language" else held_fields(sample).get(self.same)
        return None if value is None or value == "" else str(value)


def _draw(clips: Sequence[Sample], own: set[str], key: int) -> Sample:
    for attempt in range(_DRAWS):
        if (clip := clips[keyed(key, attempt) % len(clips)]).id not in own:
            return clip
    raise DataError("every other clip of its group has the same id", reason="duplicate name")


def _plain_clip(sample: Sample) -> Sample:
    """What is needed to decode a sample, with its cuts but without any change after the last of them."""
    fields = keyfilter(OWN_CHANNEL.__eq__, held_fields(sample))
    clip = Sample(sample.id, sample.text, None, sample.offset, sample.duration, sample.sample_rate, fields)
    clip.origin, clip.source = sample.origin or Origin(), sample.source
    if (edits := sample._edits) and edits.result == (sample.offset, sample.duration):
        kept = itertools.dropwhile(lambda step: isinstance(step, Speed | Pad), reversed(edits.steps))
        clip._edits = Edits(edits.whole, tuple(kept)[::-1], edits.result)
    elif edits:
        clip._edits = edits
    return clip
