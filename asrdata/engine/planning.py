"""The plan: a numbered sequence of batches that every worker works out alike, from metadata alone."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from asrdata.context import Context
from asrdata.engine.chain import Links, Part, first
from asrdata.engine.options import Options
from asrdata.engine.reading import Reader, read_window, shard_order
from asrdata.engine.running import run_links
from asrdata.errors import DataError
from asrdata.report import Report
from asrdata.stage import Scope


@dataclass
class Window:
    part: Part
    batches: list[list[Any]]
    """Without a batching stage, each sample is a batch of its own."""
    context: Context
    """As planning left it: with the epoch, and the account of what was dropped."""

    @property
    def samples(self) -> int:
        return sum(map(len, self.batches))


class Planner:
    def __init__(self, parts: Sequence[Part], options: Options) -> None:
        self._parts, self._options = parts, options
        self._readers = [[Reader(corpus, part.links) for corpus in part.corpora] for part in parts]

    def epoch(self, epoch: int) -> Iterator[Window]:
        options = self._options
        for number, (part, readers) in enumerate(zip(self._parts, self._readers, strict=True)):
            order = shard_order(readers, bool(first(part.links, Scope.SHUFFLE)), options.seed, epoch, number)
            start = 0
            while start < len(order):
                context = Context(options.seed, epoch, options.on_error == "skip", window=(number, start))
                samples, start = read_window(order, start, options.window_rows, context)
                yield Window(part, _plan(part.plan, samples, context), context)

    def endless(self, first_epoch: int) -> Iterator[Window]:
        for epoch in itertools.count(first_epoch):
            dropped, planned = Report(), False
            for window in self.epoch(epoch):
                dropped, planned = dropped + window.context.report, planned or bool(window.batches)
                yield window
            if not planned:
                raise DataError(f"there is nothing to repeat: {dropped}")


def _plan(links: Links, samples: list[Any], context: Context) -> list[list[Any]]:
    batching = first(links, Scope.BATCH)
    if batching is None:
        return [[sample] for sample in run_links(links, samples, context)]
    split = links.index(batching) + 1
    batches = run_links(links[:split], samples, context)
    for link in links[split:]:
        if link.stage.scope is Scope.SHUFFLE:
            batches = run_links([link], batches, context)
        else:
            batches = [kept for batch in batches if (kept := run_links([link], batch, context))]
    return batches
