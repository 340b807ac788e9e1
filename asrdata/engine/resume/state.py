"""A position as JSON. `docs/distributed.md` describes the format."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from asrdata.engine.definition import Definition
from asrdata.engine.identity.fingerprint import Fingerprint
from asrdata.engine.options import MAX_LANES
from asrdata.engine.plan.planning import Planner
from asrdata.engine.resume.position import Bookmark, Position
from asrdata.engine.seed import RandomSeed
from asrdata.errors import ConfigError

VERSION = 1
REVISION = 1
"""It rises when a correction changes the plan of some pipelines. Each component knows the last that concerned it."""
MAX_BATCHES = 10**12
"""An endless pipeline would plan for ever to reach a damaged count."""

_Count = Annotated[int, msgspec.Meta(ge=0)]
_Numbers = Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,30}( [0-9]{1,30}){4,}$")]


class _State(msgspec.Struct):
    version: int
    epoch: _Count
    batches: Annotated[int, msgspec.Meta(ge=0, le=MAX_BATCHES)]
    seed: int
    window_rows: Annotated[int, msgspec.Meta(ge=1)]
    lanes: Annotated[int, msgspec.Meta(ge=1, le=MAX_LANES)]
    windows: list[_Numbers]
    only_rank: tuple[_Count, _Count] | None
    data: str
    stages: list[str]
    revision: _Count = 0


def to_state(position: Position, definition: Definition) -> dict[str, Any]:
    data, stages = definition.fingerprint
    state = _State(
        *(VERSION, position.epoch, position.batches, position.seed, position.window_rows, position.lanes),
        windows=[write_bookmark(lane, bookmark) for lane, bookmark in sorted(position.bookmarks.items())],
        only_rank=position.only_rank,
        data=data,
        stages=list(stages),
        revision=REVISION,
    )
    return dict(msgspec.json.decode(msgspec.json.encode(state)))


def from_state(saved: object, definition: Definition, *, may_restart: bool = True) -> Position:
    """`may_restart=False` is for a position that other workers do not share, so that none can renumber it alone."""
    state = _parse(saved)
    if changes := _changes(state, definition):
        raise ConfigError(f"the saved state is from another pipeline: {'; '.join(changes)}")
    bookmarks = dict(map(read_bookmark, state.windows))
    position = Position(
        state.seed, state.window_rows, state.lanes, state.epoch, state.batches, bookmarks, state.only_rank
    )
    for lane, bookmark in bookmarks.items():
        if lane >= position.lanes or bookmark.part >= len(definition.parts) or bookmark.first > position.next_in(lane):
            raise ConfigError(f"the saved state is damaged: its window for lane {lane} does not fit its position")
    return _after_correction(position, definition, may_restart) if state.revision < definition.revision else position


def _after_correction(position: Position, definition: Definition, may_restart: bool) -> Position:
    """The position, with each open window that a correction has changed set back to its start."""
    planner, bookmarks = Planner(definition, position), dict(position.bookmarks)
    for lane, saved in position.bookmarks.items():
        if (window := next(planner.epoch(lane, saved), None)) and window.bookmark != saved:
            bookmarks[lane] = window.bookmark._replace(first=position.next_in(lane))
    if bookmarks != position.bookmarks:
        cause = "The state was saved by an earlier release, and a correction has since changed this pipeline's batches."
        if not may_restart:
            raise ConfigError(f"{cause} Several workers cannot follow that each alone: go on with set_epoch instead")
        warnings.warn(f"{cause} Its open window starts again, so some samples may come twice.", stacklevel=4)
    return dataclasses.replace(position, bookmarks=bookmarks)


def write_bookmark(lane: int, bookmark: Bookmark) -> str:
    return " ".join(map(str, (lane, bookmark.first, bookmark.epoch, bookmark.part, bookmark.digest, *bookmark.cursor)))


def read_bookmark(text: str) -> tuple[int, Bookmark]:
    lane, first, epoch, part, digest, *cursor = map(int, text.split())
    return lane, Bookmark(first, epoch, part, tuple(cursor), digest)


def _parse(saved: object) -> _State:
    if not isinstance(saved, Mapping) or "version" not in saved:
        raise ConfigError(f"this is not a state that asrdata saved: {saved!r:.100}")
    if saved["version"] != VERSION:
        raise ConfigError(
            f"the saved state has version {saved['version']!r}, and this release reads {VERSION}: upgrade"
        )
    try:
        return msgspec.convert(dict(saved), _State)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ConfigError(f"the saved state is damaged: {error}") from None


def _changes(state: _State, definition: Definition) -> list[str]:
    options, changes = definition.options(), []
    if not isinstance(options.seed, RandomSeed) and options.seed != state.seed:
        changes.append(f"the seed was {state.seed} and is {options.seed}")
    if options.window_rows not in (None, state.window_rows):
        changes.append(f"window_rows was {state.window_rows} and is {options.window_rows}")
    if state.revision == 0 < definition.revision:
        definition = definition.with_corpora(lambda c: dataclasses.replace(c, source=c.source.as_first_released()))
    return changes + definition.fingerprint.changes_since(Fingerprint(state.data, tuple(state.stages)))
