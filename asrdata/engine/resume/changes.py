"""Going on from a state that another pipeline has saved.

Each lane's open window starts again, numbered from the lane's next batch, and carries a record of the rows that are
used. Reading leaves those out, so the new pipeline plans only what the old one had not delivered.
"""

from __future__ import annotations

import dataclasses
import logging
import warnings
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from asrdata.engine.chain import Link, Mixture
from asrdata.engine.definition import Definition
from asrdata.engine.identity.describe import describe
from asrdata.engine.identity.fingerprint import Fingerprint, short_hash
from asrdata.engine.resume.frame import frames, is_fixed, possible_splitters, splits_combined
from asrdata.engine.resume.position import Bookmark, Cursor, Position
from asrdata.engine.resume.used import Used
from asrdata.errors import ConfigError, listing

_FIXED_IN_VERSION_1 = (
    "Shuffle(",
    "CutWindows(",
    "JoinClips(",
    "Read",
    "OpenTar(",
    "Join",
    "Group",
    "the own",
    "and more",
    "repeat(",
)
"""How the first release described the stages of a frame."""


class Saved(NamedTuple):
    """What a state says of its pipeline, and of the rows that it has used."""

    position: Position
    fingerprint: Fingerprint
    frames: Mapping[str, Fingerprint] | None
    """None in version 1."""
    used: Mapping[int, bytes]
    splitters: Mapping[str, str]


def describe_changes(saved: Saved, definition: Definition) -> list[str]:
    """What differs, in the user's words."""
    changes = definition.fingerprint.changes_since(saved.fingerprint)
    if not changes or saved.frames is None:
        return changes
    now, was = frames(definition), saved.frames.keys() - saved.position.parked.keys()
    is_named_alike = ("" in now) == ("" in was)
    if is_named_alike and not any(now[name].has_other_data(saved.frames[name]) for name in now.keys() & was):
        others = tuple(f" in {name!r}" for name in now.keys() ^ was)
        changes = definition.fingerprint.only_stages(others).changes_since(saved.fingerprint.only_stages(others))
    for words, names in ("has the new", now.keys() - was), ("no longer has the", was - now.keys()):
        changes += [f"the mix {words} member(s) {listing(sorted(names - {''}))}"] if names - {""} else []
    return changes or ["the files that a stage reads have changed"]


def obstacles(saved: Saved, definition: Definition) -> list[str]:
    """Why this pipeline cannot go on from that state, even if changes are allowed."""
    position = saved.position
    found = list(_frame_changes(saved, definition) if saved.frames is not None else _changes_since_1(saved, definition))
    if not position.batches:
        return found
    if position.only_rank:
        found.append("with even=False the ranks had drifted apart, so no one state says which rows are used")
    if any(map(splits_combined, definition.corpora)):
        found.append("a stage splits clips that an earlier one has joined, so a piece belongs to no one row")
    known = position.bookmarks if saved.frames is None else saved.used
    if not position.only_rank and (lost := set(range(min(position.lanes, position.batches))) - known.keys()):
        found.append(
            f"it does not know the lane(s) {listing(sorted(lost))} of other ranks. It does if it is saved with a "
            "process group, or with allow_changes set"
        )
    if _has_other_splitters(saved, definition):
        found.append(
            "a stage has split some of its rows, and a stage that could alter the pieces has changed: a function of "
            "yours, or PackTokens on codes (a Filter may change, and so may any stage after Decode)"
        )
    return found


def _has_other_splitters(saved: Saved, definition: Definition) -> bool:
    """Whether a member that stays has partly used rows, and stages that may now cut them otherwise."""
    names = {name for each in saved.used.values() for name in Used.decode(each).with_pieces}
    kept = names.difference(saved.position.parked) & {corpus.name or "" for corpus in definition.corpora}
    now = possible_splitters(definition) if kept else {}
    return any(saved.splitters.get(name) != now.get(name) for name in kept)


def _frame_changes(saved: Saved, definition: Definition) -> Iterator[str]:
    now, was = frames(definition), saved.frames or {}
    if ("" in now) != ("" in was):
        yield "its corpora have been given names, or have lost them"
    elif "" in now and definition.parts[0].mixture and now[""].file_count != was[""].file_count:
        yield (
            "a mix that is given as a list cannot gain or lose files, and a weight of 0 removes a member. A tiny "
            "weight, such as 1e-9, keeps it"
        )
        return
    for name in sorted(now.keys() & was.keys()):
        where = f"in the member {name!r}, " if name else ""
        if changes := now[name].changes_since(was[name]):
            yield f"what makes, orders or cuts the rows must stay as it was, but {where}{' and '.join(changes)}"


def _changes_since_1(saved: Saved, definition: Definition) -> Iterator[str]:
    """Version 1 has no frame. So its stages are told by their names, and its data compared without the new stages."""
    old, now = saved.fingerprint, definition.fingerprint
    known, current = old.texts, now.texts

    def is_new(link: Link) -> bool:
        return short_hash(describe(link.stage)) not in known

    gone = [text for key, text in known.items() if key not in current and text.startswith(_FIXED_IN_VERSION_1)]
    new = [link for part in definition.parts for link in part.links if is_new(link)]
    if fixed := gone + [key for stage, key in new if is_fixed(stage)]:
        yield f"these stages have changed: {', '.join(fixed)}"
    parts = (
        dataclasses.replace(part, links=tuple(each for each in part.links if not is_new(each)))
        for part in definition.parts
    )
    earlier = dataclasses.replace(definition, parts=tuple(parts))
    if earlier.fingerprint.has_other_data(old) and now.has_other_data(old):
        yield "its files are others"
    is_mix, was_mix = bool(definition.parts[0].mixture), any(text.startswith("mix(") for text in old.stages)
    if is_mix != was_mix or any(corpus.name for corpus in definition.corpora):
        yield "its corpora are mixed in another way"


def carried_on(saved: Saved, definition: Definition, changes: list[str]) -> tuple[Position, dict[int, bytes]]:
    """The position from which this pipeline delivers what the other had not, and each lane's used rows there."""
    position, mixture, bookmarks = saved.position, definition.parts[0].mixture, {}
    for lane, old in position.bookmarks.items():
        cursor = old.cursor
        if mixture:  # the record of used rows says where each member stands
            cursor = () if saved.frames is not None else _with_no_amounts(mixture, iter(cursor))
        bookmarks[lane] = Bookmark(position.next_in(lane), old.epoch, old.part, cursor, None, saved.used.get(lane, b""))
    logger = logging.getLogger("asrdata")
    logger.warning("Going on after batch %s with a changed pipeline: %s", f"{position.batches:,}", "; ".join(changes))
    if position.batches and (
        saved.frames is None or not all(Used.decode(each).is_exact for each in saved.used.values())
    ):
        cause = "A stage of yours has renamed, joined or copied samples" if saved.frames else "The state has version 1"
        message = f"{cause}, so it is not known which rows are used. Those of its open window(s) may come twice."
        logger.warning("%s", message)
        warnings.warn(message, stacklevel=4)
    now = frames(definition)
    parked = {name: frame for name, frame in (saved.frames or {}).items() if name and name not in now and bookmarks}
    used = {lane: bookmark.carried for lane, bookmark in bookmarks.items() if lane in saved.used}
    return dataclasses.replace(position, bookmarks=bookmarks, parked=parked), used


def _with_no_amounts(mixture: Mixture, cursor: Iterator[int]) -> Cursor:
    """A cursor of version 1, with nothing to catch up with."""
    try:
        amounts = [next(cursor) for _ in mixture.members]
        own = (
            _with_no_amounts(m, cursor) if isinstance(m, Mixture) else (next(cursor), next(cursor))
            for m in mixture.members
        )
        places = [number for numbers in list(own) for number in numbers]
    except (StopIteration, RuntimeError):
        raise ConfigError("the saved state is from a mix with other members") from None
    drawn = [0 if mixture.by_duration else sum(amounts)] if mixture.counts_draws else []
    return *(0 for _ in amounts), *drawn, *places
