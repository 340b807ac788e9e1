"""Counting an epoch. It takes a pass over the metadata, so the first process to ask stores the answer."""

from __future__ import annotations

import hashlib
import io
import itertools
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle

from asrdata.engine.definition import Definition
from asrdata.engine.identity.code_hash import code_hash
from asrdata.engine.identity.fingerprint import describe
from asrdata.engine.plan.planning import Planner, Window
from asrdata.engine.resume.position import Bookmark, Position
from asrdata.storage.index import CannotStore, Slot, cheap_versions
from asrdata.storage.locations import is_pipe


class Counts(NamedTuple):
    batches: list[int]
    """In each lane."""
    samples: int


def count_epoch(definition: Definition, start: Position, world_size: int) -> Counts:
    planner = Planner(definition, start, world_size)
    lanes = [map(_sizes, planner.epoch(lane, Bookmark(0, start.epoch, 0))) for lane in range(start.lanes)]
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
            if slot := _slot(
                definition, start, (opening, [each.versions() for part in planner.readers for each in part])
            ):
                return Counts(**slot.open(count).summary)
    return Counts(**count())


def _sizes(window: Window) -> tuple[int, int, int | None]:
    return len(window.batches), window.samples, window.bookmark.digest


def _slot(definition: Definition, start: Position, seen: object) -> Slot | None:
    """A stored count holds while the files, the user's functions and their data, and the first windows are the same."""
    corpora = [corpus for part in definition.parts for corpus in part.per_shard()]
    stages = [link.stage for corpus in corpora for link in corpus.links]
    groups = [corpus.files for corpus in corpora] + [stage.files for stage in stages]
    files = [file for group in groups for file in group]
    if not all(corpus.files for corpus in corpora) or any(map(is_pipe, files)):
        return None
    functions = [each for stage in stages for each in stage.callables if each]
    try:
        code = [list(code_hash(each)) for each in functions], _digest(functions)
    except Exception:  # whatever keeps a function from being pickled
        return None
    key = "counts", definition.fingerprint.stages, definition.options().on_error, start
    return Slot(key, files, lambda: (list(map(cheap_versions, groups)), code, seen))


class _OrderlyPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def persistent_id(self, value: object) -> str | None:
        """The order of a set differs between processes, if it holds strings."""
        is_texts = isinstance(value, set | frozenset) and all(isinstance(each, str) for each in value)
        return describe(value) if is_texts else None


def _digest(value: object) -> bytes:
    _OrderlyPickler(file := io.BytesIO()).dump(value)
    return hashlib.blake2b(file.getbuffer()).digest()
