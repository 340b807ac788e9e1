"""From shards to windows: a few shards' samples, to be shuffled and batched together."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cytoolz import groupby

from asrdata.engine.chain import Corpus, Links, first
from asrdata.engine.running import run_links
from asrdata.model.component import Scope
from asrdata.model.context import Context, current
from asrdata.model.sample import Shard
from asrdata.model.source import Layout, Remark, Row, Survey, Wrapper, samples_of
from asrdata.randomness import shuffled


class Reader:
    """An opened corpus. Its own stages, and the `later` ones, have been prepared for it."""

    def __init__(self, corpus: Corpus, later: Links = (), survey: Survey | None = None) -> None:
        pin = corpus.pin
        links = tuple(link for link in corpus.links if not pin or link.key not in pin.absorbed)
        source, self.links = _absorbing(pin.source if pin else corpus.source, links)
        self.source = source if pin and source is pin.source else source.opened(survey or Survey())
        self.shards = self.source.listed
        self.numbers = [pin.number] if pin else list(range(len(self.shards)))
        self.shuffles_alone = first(corpus.links, Scope.SHUFFLE) is not None
        self._label = " + ".join(each.label for each in self.source.components) or "shards"
        for stage, key in corpus.links + later:
            if not pin or key not in pin.prepared:
                stage.prepare(Survey(count_rows=self.source.count_rows))

    def read(self, number: int, context: Context) -> list[Any]:
        """A shard's samples, after the corpus's own stages."""
        window, context.window = context.window, (number, context.pass_number)
        samples = run_links(self.links, self.rows(number, context), context)
        context.window = window
        return samples

    def rows(self, number: int, context: Context) -> list[Any]:
        """The samples that the source gives for a shard. Its faults are raised, or go to the account."""
        shard, context.stage = self.shards[number], self._label
        with context.active(), context.account.timed(self._label):
            return samples_of(self.source.read(shard), shard.path, context)


def _absorbing(source: Layout, links: Links) -> tuple[Layout, Links]:
    """The source that a chain such as `OpenTar > Filter > JoinManifest` spells out, and the stages after it."""
    waiting: Links = ()
    for link in links:
        if over := link.stage.source_over(_Staged(source, waiting) if waiting else source):
            source, waiting = over, ()
        else:
            waiting += (link,)
    return source, waiting


@dataclass(frozen=True)
class _Staged(Wrapper):
    """A source whose samples pass through stages, and whose faults go round them."""

    links: Links

    def read(self, shard: Shard) -> list[Row]:
        rows = groupby(lambda row: isinstance(row, Remark), self.inner.read(shard))
        return [*run_links(self.links, rows.get(False, []), dataclasses.replace(current())), *rows.get(True, [])]


class ShardRef(NamedTuple):
    reader: Reader
    number: int


def shard_order(readers: Sequence[Reader], shuffle: bool, *key: object) -> list[ShardRef]:
    """One pass over some corpora. A corpus with a `Shuffle` of its own is shuffled within itself."""
    order: list[ShardRef] = []
    for index, reader in enumerate(readers):
        own = [ShardRef(reader, number) for number in reader.numbers]
        order += shuffled(own, "corpus", index, *key) if reader.shuffles_alone else own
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
