"""Mixing corpora."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from asrdata.engine.chain import Corpus, Mixture, Part, merged, warn_of_planned_audio
from asrdata.engine.options import combined
from asrdata.engine.pipeline import Pipeline
from asrdata.engine.plan.size import estimate_size
from asrdata.errors import ConfigError, listing
from asrdata.model.registry import SOURCES
from asrdata.stages.attach import Tag
from asrdata.stages.duration import FindDuration
from asrdata.validation import check_choice, check_integer, check_number, check_text

Unit = Literal["examples", "hours"]
_UNITS = ("examples", "hours")


@SOURCES.add_built_in
def mix(
    pipelines: Iterable[Pipeline] | Mapping[str, Pipeline],
    weights: Iterable[float] | Mapping[Any, Any] | Unit | None = None,
    *,
    by: Unit = "examples",
    temperature: float | None = None,
    tags: Iterable[Mapping[str, Any] | None] | Mapping[str, Any] | None = None,
) -> Pipeline:
    """An endless pipeline that draws on several, each in passes that take every row once. Mixes nest.

    `pipelines` is a list, or a dict that names them. `weights` and `tags` then go by those names.
    `weights` are shares of the examples, or with `by="hours"` of the audio. They are equal by default.
    "examples" or "hours" in their place measures each corpus now, from up to 32 of its shards.
    A dict from counts of drawn samples to weights is a schedule, whose shares are linear between its points.
    `temperature` raises them to the power `1 / temperature`; given alone, it applies to the corpora's sizes.
    `tags` holds, for each pipeline, fields to set on its samples.
    """
    names = _names(pipelines) if isinstance(pipelines, Mapping) else ()
    if isinstance(pipelines, Pipeline) or not (members := _each("pipelines", pipelines, names)):
        raise ConfigError("mix takes a list of one or more pipelines")
    if not all(isinstance(member, Pipeline) for member in members):
        raise ConfigError(f"mix takes pipelines, not {members!r:.200}")
    check_choice("by", by, _UNITS)
    for member in members:
        merged(member._definition.parts, "mix")  # refuses those that are batched or loaded, before stages are added
    if tags is not None:
        own = _each(
            "tags", dict.fromkeys(names) | dict(tags) if isinstance(tags, Mapping) and names else tags, names, members
        )
        members = [member.then(Tag(tag)) if tag else member for member, tag in zip(members, own, strict=True)]
    if by == "hours":
        members = [member.then(FindDuration()) for member in members]
    points = _points(by if weights is None and temperature is not None else weights)
    schedule = [(drawn, _shares(members, names, each, temperature)) for drawn, each in points]
    is_kept = [bool(names) or len(schedule) > 1 or share > 0 for share in schedule[0][1]]

    corpora: tuple[Corpus, ...] = ()
    drawn: list[range | Mixture] = []
    for member, name in itertools.compress(itertools.zip_longest(members, names), is_kept):
        parts, first = member._definition.parts, len(corpora)
        corpora += tuple(_named(corpus, name) for corpus in merged(parts, "mix"))
        drawn.append(parts[0].mixture.shifted(first) if parts[0].mixture else range(first, len(corpora)))
    shares = tuple(itertools.compress(schedule[0][1], is_kept))
    mixture = Mixture(tuple(drawn), shares, by == "hours", names, tuple(schedule) if len(schedule) > 1 else ())
    settings = functools.reduce(combined, (member._definition.settings for member in members))
    parts = (Part(corpora, (), mixture),)
    warn_of_planned_audio((part for member in members for part in member._definition.parts), parts)
    mixed: Pipeline = members[0]._derive(parts=parts, settings=settings, endless=True)
    return mixed


def _names(pipelines: Mapping[Any, Any]) -> tuple[str, ...]:
    """In order, so that the order of a dict changes nothing."""
    for name in pipelines:
        check_text("the name of a member", name)
        if "/" in name or ":" in name:
            raise ConfigError(f"the name of a member cannot hold a slash or a colon, as {name!r} does")
    return tuple(sorted(pipelines))


def _named(corpus: Corpus, name: str | None) -> Corpus:
    return dataclasses.replace(corpus, name="/".join(filter(None, (name, corpus.name))) or None)


def _points(weights: Any) -> list[tuple[int, Any]]:
    """The points of a schedule, in order. Other weights are its only point."""
    if not isinstance(weights, Mapping) or all(isinstance(key, str) for key in weights):
        return [(0, weights)]
    for drawn in weights:
        check_integer("a point of a schedule, in drawn samples,", drawn, least=0)
    return sorted((int(drawn), each) for drawn, each in weights.items())


def _shares(
    members: Sequence[Pipeline], names: Sequence[str], weights: Any, temperature: float | None
) -> tuple[float, ...]:
    if isinstance(weights, str):
        check_choice("weights", weights, _UNITS)
        values = [_measure(member, weights) for member in members]
    else:
        values = [1.0] * len(members) if weights is None else _each("weights", weights, names, members)
    for value in values:
        check_number("a weight", value, least=0, most=1e100)
    if not any(values):
        raise ConfigError("the weights of a mix are all zero")
    if temperature is not None:
        check_number("temperature", temperature, least=0.1)
        values = [value and (value / max(values)) ** (1 / temperature) for value in values]
    # Rounded, so that no difference in a last bit can make two machines draw differently.
    return tuple(float(f"{value / math.fsum(values):.9g}") for value in values)


def _measure(member: Pipeline, unit: str) -> float:
    measured = member.then(FindDuration()) if unit == "hours" else member
    definition = measured._definition
    size = estimate_size(merged(definition.parts, "mix"), definition.options())
    if not size.examples:
        raise ConfigError(f"the size of {member} cannot be measured, as its shards give no sample")
    return size.hours if unit == "hours" else size.examples


def _each(what: str, values: Any, names: Sequence[str], members: Sequence[Pipeline] | None = None) -> list[Any]:
    """The values in the order of the members: from a list, or in a named mix from a dict."""
    if names:
        if not isinstance(values, Mapping):
            raise ConfigError(f"in a named mix, {what} must be a dict with the names {listing(names)}")
        for name in values:
            check_choice(f"member in {what}", name, names)
        if missing := [name for name in names if name not in values]:
            raise ConfigError(f"{what} has nothing for {listing(missing)}; give 0 for a member that is not to be drawn")
        return [values[name] for name in names]
    each = list(values) if isinstance(values, Iterable) and not isinstance(values, Mapping) else []
    if members is not None and len(each) != len(members):
        raise ConfigError(f"{what} must be a list with one entry for each of the {len(members)} pipelines")
    return each
