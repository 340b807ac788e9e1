"""Mixing corpora."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from asrdata.engine.chain import Corpus, Mixture, Part, merged, warn_of_planned_audio
from asrdata.engine.options import combined
from asrdata.engine.pipeline import Pipeline
from asrdata.engine.plan.size import estimate_size
from asrdata.errors import ConfigError
from asrdata.model.registry import SOURCES
from asrdata.stages.attach import Tag
from asrdata.stages.duration import FindDuration
from asrdata.validation import check_choice, check_number

Unit = Literal["examples", "hours"]
_UNITS = ("examples", "hours")


@SOURCES.add_built_in
def mix(
    pipelines: Iterable[Pipeline],
    weights: Iterable[float] | Unit | None = None,
    *,
    by: Unit = "examples",
    temperature: float | None = None,
    tags: Iterable[Mapping[str, Any] | None] | None = None,
) -> Pipeline:
    """An endless pipeline that draws on several, each in passes that take every row once. Mixes nest.

    `weights` are shares of the examples, or with `by="hours"` of the audio. They are equal by default.
    "examples" or "hours" in their place measures each corpus now, from up to 32 of its shards.
    `temperature` raises them to the power `1 / temperature`; given alone, it applies to the corpora's sizes.
    `tags` holds, for each pipeline, fields to set on its samples.
    """
    if isinstance(pipelines, Pipeline) or not (members := list(pipelines)):
        raise ConfigError("mix takes a list of one or more pipelines")
    if not all(isinstance(member, Pipeline) for member in members):
        raise ConfigError(f"mix takes pipelines, not {members!r:.200}")
    check_choice("by", by, _UNITS)
    for member in members:
        merged(member._definition.parts, "mix")  # refuses those that are batched or loaded, before stages are added
    if tags is not None:
        members = [m.then(Tag(t)) if t else m for m, t in zip(members, _one_each("tags", tags, members), strict=True)]
    if by == "hours":
        members = [member.then(FindDuration()) for member in members]
    shares = _shares(members, by if weights is None and temperature is not None else weights, temperature)

    corpora: tuple[Corpus, ...] = ()
    drawn: list[range | Mixture] = []
    for member in (member for member, share in zip(members, shares, strict=True) if share):
        parts, first = member._definition.parts, len(corpora)
        corpora += merged(parts, "mix")
        drawn.append(parts[0].mixture.shifted(first) if parts[0].mixture else range(first, len(corpora)))
    mixture = Mixture(tuple(drawn), tuple(filter(None, shares)), by_duration=by == "hours")
    settings = functools.reduce(combined, (member._definition.settings for member in members))
    parts = (Part(corpora, (), mixture),)
    warn_of_planned_audio((part for member in members for part in member._definition.parts), parts)
    return members[0]._derive(parts=parts, settings=settings, endless=True)


def _shares(
    members: Sequence[Pipeline], weights: Iterable[float] | Unit | None, temperature: float | None
) -> list[float]:
    if isinstance(weights, str):
        check_choice("weights", weights, _UNITS)
        values = [_measure(member, weights) for member in members]
    else:
        values = [1.0] * len(members) if weights is None else _one_each("weights", weights, members)
    for value in values:
        check_number("a weight", value, least=0, most=1e100)
    if not any(values):
        raise ConfigError("the weights of a mix are all zero")
    if temperature is not None:
        check_number("temperature", temperature, least=0.1)
        values = [value and (value / max(values)) ** (1 / temperature) for value in values]
    # Rounded, so that no difference in a last bit can make two machines draw differently.
    return [float(f"{value / math.fsum(values):.9g}") for value in values]


def _measure(member: Pipeline, unit: str) -> float:
    measured = member.then(FindDuration()) if unit == "hours" else member
    definition = measured._definition
    size = estimate_size(merged(definition.parts, "mix"), definition.options())
    if not size.examples:
        raise ConfigError(f"the size of {member} cannot be measured, as its shards give no sample")
    return size.hours if unit == "hours" else size.examples


def _one_each(name: str, values: Iterable[Any], members: Sequence[Pipeline]) -> list[Any]:
    if isinstance(values, Mapping) or not isinstance(values, Iterable) or len(each := list(values)) != len(members):
        raise ConfigError(f"{name} must be a list with one entry for each of the {len(members)} pipelines")
    return each
