"""Counting an epoch. It takes a pass over the metadata, so the first process to ask stores the answer."""

from __future__ import annotations

import itertools
from contextlib import suppress
from typing import Any, NamedTuple

from asrdata.engine.definition import Definition
from asrdata.engine.identity.slots import corpus_slot
from asrdata.engine.plan.planning import Planner, Window
from asrdata.engine.resume.position import Position
from asrdata.storage.index import CannotStore


class Counts(NamedTuple):
    batches: list[int]
    """In each lane."""
    samples: int


def count_epoch(definition: Definition, start: Position, world_size: int) -> Counts:
    planner = Planner(definition, start, world_size)
    lanes = [map(_sizes, planner.whole_epoch(lane)) for lane in range(start.lanes)]
    opening = list(itertools.islice(lanes[0], 2))
    lanes[0] = itertools.chain(opening, lanes[0])  # type: ignore[call-overload]

    def count(*_: object) -> dict[str, Any]:
        if not counted:
            sizes = list(map(list, lanes))
            counted.update(
                batches=[sum(batches for batches, _, _ in lane) for lane in sizes],
                samples=sum(samples for lane in sizes for _, samples, _ in lane),
            )
        return counted

    counted: dict[str, Any] = {}
    if len(opening) > 1 or start.lanes > 1:
        with definition.options().in_force(), suppress(CannotStore):
            settings = "counts", definition.fingerprint.stages, definition.options().on_error, start
            versions = [reader.source.versions() for readers in planner.readers for reader in readers]
            if slot := corpus_slot(definition.corpora, settings, (opening, versions)):
                return Counts(**slot.open(count).summary)
    return Counts(**count())


def _sizes(window: Window) -> tuple[int, int, int | None]:
    return len(window.batches), window.samples, window.bookmark.digest
