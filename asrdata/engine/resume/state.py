"""A position as JSON. Later releases keep reading it.

| Key | Content |
|---|---|
| `version` | 2. Version 1 has none of the last four rows |
| `revision` | 1, or absent for 0: see `REVISION` |
| `epoch`, `batches` | The epoch, or an endless run's first, and the batches that all ranks have consumed since |
| `seed`, `window_rows`, `lanes` | As they were decided |
| `windows` | For each known lane: see `write_bookmark` |
| `only_rank` | `null`, or the rank and world size that alone may load it |
| `data`, `stages` | Short descriptions with hashes; `?` stands for sizes that are not known |
| `used` | For each lane, the delivered rows of its open shards: a `Used`, in base 64 |
| `frames` | `data` and `stages` again for each named member, with only what must not change |
| `parked` | The same for members that have been removed |
| `splitters`, `code` | Hashes of a user's planned stages, and of their functions |
"""

from __future__ import annotations

import base64
import dataclasses
import warnings
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from asrdata.engine.definition import Definition, once
from asrdata.engine.identity.code_hash import code_hash, collections_of
from asrdata.engine.identity.fingerprint import Fingerprint, short_hash
from asrdata.engine.options import MAX_LANES
from asrdata.engine.plan.planning import Planner
from asrdata.engine.resume.changes import Saved, carried_on, describe_changes, obstacles
from asrdata.engine.resume.frame import frames, possible_splitters
from asrdata.engine.resume.position import Bookmark, Position
from asrdata.engine.seed import RandomSeed
from asrdata.errors import ConfigError

VERSION = 2
REVISION = 1
"""It rises when a correction changes the plan of some pipelines. Each component knows the last that concerned it."""
MAX_BATCHES = 10**12
"""An endless pipeline would plan for ever to reach a damaged count."""

_Count = Annotated[int, msgspec.Meta(ge=0)]
_BASE_64 = r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{2}==)?"
_Numbers = Annotated[
    str, msgspec.Meta(pattern=rf"^[0-9]{{1,30}}( [0-9]{{1,30}}){{3}}( -?[0-9]{{1,30}})+(\|{_BASE_64})?$")
]
_Lane = Annotated[str, msgspec.Meta(pattern="^[0-9]{1,9}$")]
_Frames = dict[str, tuple[str, list[str]]]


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
    used: dict[_Lane, bytes] = {}
    frames: _Frames = {}
    parked: _Frames = {}
    splitters: dict[str, str] = {}
    code: str = ""


def to_state(position: Position, definition: Definition, used: Mapping[int, bytes]) -> dict[str, Any]:
    data, stages = definition.fingerprint
    state = _State(
        *(VERSION, position.epoch, position.batches, position.seed, position.window_rows, position.lanes),
        windows=[write_bookmark(lane, bookmark) for lane, bookmark in sorted(position.bookmarks.items())],
        only_rank=position.only_rank,
        data=data,
        stages=list(stages),
        revision=REVISION,
        used={str(lane): encoded for lane, encoded in sorted(used.items())},
        frames={name: (frame.data, list(frame.stages)) for name, frame in frames(definition).items()},
        parked={name: (frame.data, list(frame.stages)) for name, frame in position.parked.items()},
        splitters=possible_splitters(definition),
        code=_code(definition) if position.lanes > 1 else "",
    )
    return dict(msgspec.json.decode(msgspec.json.encode(state)))


def from_state(saved: object, definition: Definition, *, may_restart: bool = True) -> tuple[Position, dict[int, bytes]]:
    """The position, and each lane's used rows there.

    `may_restart=False` is for a position that other workers do not share, so that none can renumber it alone.
    """
    state, options = _parse(saved), definition.options()
    found = _saved(state)
    position, compared = found.position, _as_saved(state, definition)
    fixed = _changed_options(state, definition)
    changes = fixed + describe_changes(found, compared)
    if not changes and options.allow_changes and _has_other_code(state, position, definition):
        changes = ["a stage's function gives other results"]
    if changes:
        fixed += obstacles(found, compared)
        fixed += [] if may_restart else ["several workers cannot follow a change each alone, as those of a Loader can"]
        if fixed or not options.allow_changes:
            raise _refusal(changes, fixed, state.epoch)
        position, used = carried_on(found, definition, changes)
        _check_fit(position, definition)
        return position, used
    _check_fit(position, definition)
    if state.revision < definition.revision:
        position = _after_correction(position, definition, may_restart)
    return position, dict(found.used)


def _saved(state: _State) -> Saved:
    bookmarks = dict(map(read_bookmark, state.windows))
    frames, parked = (
        {name: Fingerprint(data, tuple(stages)) for name, (data, stages) in each.items()}
        for each in (state.frames, state.parked)
    )
    position = Position(
        state.seed, state.window_rows, state.lanes, state.epoch, state.batches, bookmarks, state.only_rank, parked
    )
    used = {int(lane): encoded for lane, encoded in state.used.items()}
    known = None if state.version == 1 else parked | frames
    return Saved(position, Fingerprint(state.data, tuple(state.stages)), known, used, state.splitters)


def _check_fit(position: Position, definition: Definition) -> None:
    for lane, bookmark in position.bookmarks.items():
        is_outside = lane >= position.lanes or bookmark.part >= len(definition.parts)
        if is_outside or not 0 <= bookmark.first <= position.next_in(lane):
            raise ConfigError(f"the saved state is damaged: its window for lane {lane} does not fit its position")


def _refusal(changes: list[str], obstacles: list[str], epoch: int) -> ConfigError:
    way_on = "To go on from it with these changes, set .options(allow_changes=True)"
    if obstacles:
        causes = [each for each in obstacles if each not in changes]
        way_on = (
            f"No option can follow that part-way through{', since ' if causes else ''}{'; '.join(causes)}. "
            f"Undo it, or load no state and start afresh with set_epoch({epoch + 1})"
        )
    return ConfigError(f"the saved state is from another pipeline: {'; '.join(changes)}. {way_on}")


def _has_other_code(state: _State, position: Position, definition: Definition) -> bool:
    """Whether a function has changed the open windows under its old name. Lanes are planned only on suspicion."""
    if state.revision < definition.revision or (position.lanes > 1 and state.code == _code(definition)):
        return False
    planner, planned = (
        Planner(definition, position),
        (each for each in position.bookmarks.items() if each[1].digest is not None),
    )
    windows = ((next(planner.epoch(lane, saved), None), saved) for lane, saved in planned)
    return any(window is None or window.bookmark != saved for window, saved in windows)


@once
def _code(definition: Definition) -> str:
    """A hash of the functions that planning calls."""
    chains = (links for part in definition.parts for links in (part.plan, *(corpus.links for corpus in part.corpora)))
    functions = [fn for links in chains for link in links for fn in link.stage.callables if fn]
    return short_hash([(list(code_hash(fn)), collections_of(fn)) for fn in functions]) if functions else ""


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
    """The lane, its window's first batch, epoch, part and digest, and then a shard's place or a mix's counters.

    After a change of the pipeline, a bar follows, and the rows that were used before it.
    """
    digest = -1 if bookmark.digest is None else bookmark.digest
    text = " ".join(map(str, (lane, bookmark.first, bookmark.epoch, bookmark.part, digest, *bookmark.cursor)))
    return f"{text}|{base64.b64encode(bookmark.carried).decode()}" if bookmark.carried else text


def read_bookmark(text: str) -> tuple[int, Bookmark]:
    numbers, _, carried = text.partition("|")
    lane, first, epoch, part, digest, *cursor = map(int, numbers.split())
    return lane, Bookmark(first, epoch, part, tuple(cursor), None if digest < 0 else digest, base64.b64decode(carried))


def _parse(saved: object) -> _State:
    if not isinstance(saved, Mapping) or "version" not in saved:
        raise ConfigError(f"this is not a state that asrdata saved: {saved!r:.100}")
    if saved["version"] not in range(1, VERSION + 1):
        raise ConfigError(
            f"the saved state has version {saved['version']!r}, and this release reads up to {VERSION}: upgrade"
        )
    try:
        return msgspec.convert(dict(saved), _State)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ConfigError(f"the saved state is damaged: {error}") from None


def _changed_options(state: _State, definition: Definition) -> list[str]:
    options, changes = definition.options(), []
    if not isinstance(options.seed, RandomSeed) and options.seed != state.seed:
        changes.append(f"the seed was {state.seed} and is {options.seed}")
    if options.window_rows not in (None, state.window_rows):
        changes.append(f"window_rows was {state.window_rows} and is {options.window_rows}")
    return changes


def _as_saved(state: _State, definition: Definition) -> Definition:
    """To compare with the state: for one of the first release, with only the files that this found."""
    if state.revision == 0 < definition.revision:
        return definition.with_corpora(lambda c: dataclasses.replace(c, source=c.source.as_first_released()))
    return definition
