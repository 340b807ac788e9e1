"""Catching workers that disagree on the plan, which would otherwise repeat some samples and lose others."""

from __future__ import annotations

import functools
import json
import pickle
import random
from collections.abc import Iterator

import numpy as np
import torch

from asrdata.engine.definition import Definition
from asrdata.engine.identity.fingerprint import Fingerprint
from asrdata.engine.plan.planning import Planner, Window
from asrdata.engine.resume.position import Bookmark, Position
from asrdata.engine.sync import exchange
from asrdata.errors import ConfigError
from asrdata.randomness import keyed


def disagreement(who: str) -> ConfigError:
    return ConfigError(
        f"{who} disagree on the plan, so samples would be repeated and lost. All must have the same files, stages "
        "and seed, and a stage before Decode must not use `random`, `hash()`, the order of a set, the clock or "
        "state of its own: draw from asrdata.rng(sample), and test it with asrdata.testing.check_stage"
    )


def window_key(lane: int, bookmark: Bookmark) -> int:
    return keyed(lane, bookmark.epoch, bookmark.part, bookmark.cursor, bookmark.carried)


def repeatable(planner: Planner, windows: Iterator[Window]) -> Iterator[Window]:
    """The first window whose planning moves a global generator is planned twice. This needs no other worker."""
    while True:
        before = _global_randomness()
        if (window := next(windows, None)) is None:
            return
        if _global_randomness() != before:
            break
        yield window
        del window
    if next(planner.epoch(window.lane, window.bookmark)).bookmark != window.bookmark:
        raise disagreement("Planning is random: workers")
    yield window
    del window
    yield from windows


def check_with_ranks(
    definition: Definition, world_size: int, lanes: int, seed: int, lane: int, bookmark: Bookmark
) -> None:
    plan = f"{seed} {bookmark.digest}"

    def check(theirs: str) -> None:
        if theirs != plan:
            their_seed = int(theirs.split()[0])
            raise disagreement("Ranks" if their_seed == seed else f"Ranks with the seeds {seed} and {their_seed}")

    if world_size > 1 and exchange.is_open():
        exchange.current().compare(f"{name_among_ranks(definition)}/{lanes}/{window_key(lane, bookmark)}", plan, check)


def check_start_with_ranks(loader: object, definition: Definition, start: Position) -> None:
    """The same iteration of the same loader must be over the same pipeline, from the same place, on every rank."""
    ours = {"seed": start.seed, "lanes": start.lanes, "window_rows": start.window_rows, "epoch": start.epoch}
    ours["count of consumed batches"] = start.batches
    fingerprint, ranks = definition.fingerprint, exchange.current()
    iteration = ranks.next_name(ranks.name(loader, "start"))
    ranks.compare(iteration, json.dumps([ours, *fingerprint]), functools.partial(_check_start, ours, fingerprint))


def _check_start(ours: dict[str, int], fingerprint: Fingerprint, note: str) -> None:
    theirs, data, stages = json.loads(note)
    changes = [f"its {name} is {theirs[name]} and ours is {ours[name]}" for name in ours if theirs[name] != ours[name]]
    if changes := changes + fingerprint.changes_since(Fingerprint(data, tuple(stages))):
        raise ConfigError(
            f"Ranks disagree, so samples would be repeated and lost. Compared with another rank, {'; '.join(changes)}. "
            "Every rank must make the same loaders in the same order, load the same state and set the same epoch. "
            "A loader that only one rank uses needs the option world_size=1"
        )


def name_among_ranks(definition: Definition) -> str:
    """Pipelines that look alike, such as two splits made by lambdas, are told apart by order of first use."""
    return exchange.current().name(definition, definition.fingerprint.key)


def _global_randomness() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))
