"""A pipeline's stages and where each runs, as a table. Nothing of the corpus is read for it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from asrdata.engine.chain import Corpus, Links, Mixture, Part
from asrdata.engine.definition import Definition
from asrdata.errors import without_queries
from asrdata.model.component import FILES, Component
from asrdata.model.registry import name_of
from asrdata.text.pages.table import Row, Table
from asrdata.text.pages.view import never_failing, view
from asrdata.text.printable import brief

_SHARDS, _PLAN, _LOAD = "shards", "plan", "load"
_PLACES = (
    f"{_SHARDS}: on each shard as it is read. {_PLAN}: in every worker, on the metadata of all rows. "
    f"{_LOAD}: only in the worker that owns the batch."
)
_SECRET_OPTIONS = {"storage_options"}


@never_failing
def pipeline_view(definition: Definition) -> str:
    kind = "Endless pipeline" if definition.endless else "Pipeline"
    items = "batches" if definition.batched else "samples"
    return view(f"{kind} of {items}", tables=[stage_table(definition)], note=_PLACES)


def stage_table(definition: Definition) -> Table:
    rows: list[Row] = []
    for number, part in enumerate(definition.parts, 1):
        if is_one_of_several := len(definition.parts) > 1:
            rows.append(Row((f"part {number}", "", "")))
        rows += _of_part(part, depth=int(is_one_of_several))
    if settings := definition.settings:
        shown = {name: ... if name in _SECRET_OPTIONS else value for name, value in settings.items()}
        rows.append(Row(("options", "", _listed(shown))))
    return Table(("Stage", "Runs in", "Arguments"), rows)


def _of_part(part: Part, depth: int) -> Iterator[Row]:
    if part.mixture:
        yield from _of_mixture(part.mixture, part.corpora, depth)
    else:
        yield from _of_chain(part.corpora, depth)
    yield from _of_links(part.plan, _PLAN, depth)
    yield from _of_links(part.load, _LOAD, depth)


def _of_mixture(mixture: Mixture, corpora: Sequence[Corpus], depth: int) -> Iterator[Row]:
    yield Row(("mix", _PLAN, f"shares of the {'hours' if mixture.by_duration else 'examples'}"), depth)
    for number, member in enumerate(mixture.members):
        name = mixture.names[number] if mixture.names else f"member {number + 1}"
        schedule = ", ".join(f"{_percent(shares[number])} at {drawn:,} samples" for drawn, shares in mixture.schedule)
        yield Row((name, "", schedule or _percent(mixture.weights[number])), depth + 1)
        if isinstance(member, Mixture):
            yield from _of_mixture(member, corpora, depth + 2)
        else:
            yield from _of_chain(corpora[member.start : member.stop], depth + 2)


def _of_chain(corpora: Sequence[Corpus], depth: int) -> Iterator[Row]:
    for number, corpus in enumerate(corpora, 1):
        if is_one_of_several := len(corpora) > 1:
            yield Row((f"corpus {number}", "", ""), depth)
        yield from _of_corpus(corpus, depth + is_one_of_several)


def _of_corpus(corpus: Corpus, depth: int) -> Iterator[Row]:
    if files := corpus.source.shard_files:
        yield Row(("files", "", _files(files)), depth)
    for each in corpus.source.components:
        yield Row((each.label, _SHARDS, _arguments(each)), depth)
    yield from _of_links(corpus.links, _SHARDS, depth)


def _of_links(links: Links, place: str, depth: int) -> Iterator[Row]:
    return (Row((key, place, _arguments(stage)), depth) for stage, key in links)


def _arguments(component: Component) -> str:
    """Its own files, and the arguments that are not the defaults."""
    given = {}
    for field in _fields(component):
        is_argument = field.init and field.repr and field.metadata != FILES and not field.name.startswith("_")
        if is_argument and _short(value := getattr(component, field.name)) != _short(field.default):
            given[field.name] = value
    return ", ".join(filter(None, (_files(component.files), _listed(given))))


def _fields(value: object) -> tuple[dataclasses.Field[object], ...]:
    return dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()


def _listed(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={_short(value)}" for name, value in values.items())


def _short(value: object) -> str:
    if value is ...:
        return "..."
    return name_of(value) if callable(value) else without_queries(brief(value))


def _files(files: Sequence[str]) -> str:
    more = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
    return without_queries(files[0]) + more if files else ""


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
