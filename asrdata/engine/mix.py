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
    """Return an endless pipeline that draws on several, in given shares.

    Members may filter, map, attach and shuffle. Batch and decode after the mix. A member may be a mix or a chain:
    weights then multiply down the tree.

    Each draw goes to the member that is furthest behind its share, so every 200 samples have the shares to within one.
    They count what is left after the members' own filters. Each corpus is read in passes that plan every row once.
    `origin.pass_number` counts them, and randomness differs by pass. A small corpus with a high weight repeats within a
    window, and the batching stages keep the copies apart where there are enough batches.

    A named mix sets `origin.corpus`, which in nested mixes is a path such as `en/books`, and fills `Report.by_corpus`.
    Its members can change during a run, and one of weight 0 keeps its place. A member's order and draws follow from its
    name, so they depend neither on the others nor on the order of the dict.

    Args:
        pipelines: A list, or a dict that names them. `weights` and `tags` then go by those names, which hold no slash
            or colon.
        weights: The members' shares, which are equal by default. "examples" or "hours" makes them proportional to each
            corpus's size. That is measured now, from up to 32 shards and with the member's own options, so for a large
            or remote corpus give the hours that you know. A dict from counts of samples, as drawn over all ranks and
            lanes, to weights is a schedule. Its shares are linear between the points and constant outside them, and a
            lane looks them up after every 20 samples.
        by: Whether the shares are of the "examples" or of the "hours".
        temperature: Raises the weights to the power `1 / temperature`. Given alone, it applies to the corpora's sizes.
        tags: For each member, fields to set on its samples. An outer tag overrides an inner one, or a row's field.

    Examples:
        ```python
        commands = ad.nemo_tarred("sharded_manifests/manifest_{0..2}.json", "audio_{0..2}.tar")
        talks = ad.nemo_tarred("sharded_manifests/manifest_3.json", "audio_3.tar")
        fixed = ad.mix([commands, talks], [0.8, 0.2], tags=[{"style": "command"}, {"style": "talk"}])
        schedule = {0: {"commands": 1, "talks": 0}, 5_000_000: {"commands": 1, "talks": 1}}
        gradual = ad.mix({"commands": commands, "talks": talks}, schedule)
        ```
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
    if unit == "hours" and not size.hours:
        raise ConfigError(f'{member} has no audio, so it would never be drawn by hours: give weights by "examples"')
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
