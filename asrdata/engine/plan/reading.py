"""From shards to windows: a few shards' samples, to be shuffled and batched together."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from asrdata.engine.chain import Corpus, Link, Links, first
from asrdata.engine.running import run_links
from asrdata.formats.shared.tars import OpenTar
from asrdata.jobs.workers import Workers
from asrdata.model.context import Context, Survey
from asrdata.model.stage import Scope
from asrdata.randomness import shuffled


class Reader:
    """A corpus that its stages, and the `later` ones, have surveyed."""

    def __init__(self, corpus: Corpus, later: Links, workers: Workers | None = None) -> None:
        self.links = corpus.links
        if corpus.pin:
            self.survey, self.numbers = dataclasses.replace(corpus.pin.survey), [corpus.pin.number]
        else:
            self.survey = Survey(corpus.list_shards(), workers=workers or Workers(0))
            self.numbers = list(range(len(self.survey.shards)))
        for stage, key in corpus.links + later:
            if not corpus.pin or key not in corpus.pin.prepared:
                stage.prepare(self.survey)

    @property
    def reads_tars(self) -> bool:
        return any(isinstance(link.stage, OpenTar) for link in self.links)

    def versions(self) -> list[object]:
        return list(dict.fromkeys(shard._version() for shard in self.survey.shards))

    def read(self, number: int, context: Context) -> list[Any]:
        return self._read_shard(self.links, number, context)

    def _read_shard(self, links: Links, number: int, context: Context) -> list[Any]:
        with self._on_shard(number, context):
            samples = run_links(_fused(links), [self.survey.shards[number]], context)
        if (damage := context.damage) is not None:
            context.damage = None
            context.fail(damage, rows=0)
        return samples

    @contextmanager
    def _on_shard(self, number: int, context: Context) -> Iterator[None]:
        window = context.window
        context.survey, context.shard, context.window = self.survey, None, (number, context.pass_number)
        yield
        context.window = window


def _fused(links: Links) -> list[Link]:
    result: list[Link] = []
    for link in links:
        both = link.stage.fused(result[-1].stage) if result else None
        result.append(Link(both, f"{result.pop().key} + {link.key}") if both else link)
    return result


class ShardRef(NamedTuple):
    reader: Reader
    number: int


def shard_order(readers: Sequence[Reader], shuffle: bool, *key: object) -> list[ShardRef]:
    """One pass over some corpora. A corpus with a `Shuffle` of its own is shuffled within itself."""
    order: list[ShardRef] = []
    for index, reader in enumerate(readers):
        own = [ShardRef(reader, number) for number in reader.numbers]
        order += shuffled(own, "corpus", index, *key) if first(reader.links, Scope.SHUFFLE) else own
    return shuffled(order, "shards", *key) if shuffle else order


def read_window(order: Sequence[ShardRef], start: int, rows: int, context: Context) -> tuple[list[Any], int]:
    """Whole shards from `start` on until there are `rows` samples, and where the next window starts.

    A few shards left over at the end are taken along, since they would batch badly on their own.
    """
    samples: list[Any] = []
    end = start
    while end < len(order) and (len(samples) < rows or len(order) - end < (end - start) / 2):
        reader, number = order[end]
        samples += reader.read(number, context)
        end += 1
    return samples, end
