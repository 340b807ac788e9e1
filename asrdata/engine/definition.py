"""What a pipeline is, apart from any iteration over it."""

from __future__ import annotations

import dataclasses
import functools
import warnings
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from asrdata.engine.chain import Corpus, Part
from asrdata.engine.identity.fingerprint import Fingerprint, fingerprint
from asrdata.engine.options import Options, changed
from asrdata.engine.plan.lanes import choose_lanes, is_stream
from asrdata.engine.resume.position import Position
from asrdata.engine.seed import RandomSeed
from asrdata.engine.topology import Topology
from asrdata.errors import ConfigError
from asrdata.pickling import WithLambdas
from asrdata.stages.batching import BatchBySize

WINDOW_ROWS = 20_000
STREAM_WINDOW_ROWS = 2_000
"""A stream's window holds its audio, not only its metadata."""

_T = TypeVar("_T")


@dataclass(frozen=True, eq=False)
class Definition:
    parts: tuple[Part, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The options that were given."""
    endless: bool = False

    def __post_init__(self) -> None:
        self.options()

    def options(self) -> Options:
        return Options(**self.settings)

    @property
    def batched(self) -> bool:
        return self.parts[0].batched

    @property
    def corpora(self) -> list[Corpus]:
        """Each with all the stages that its samples pass."""
        return [corpus for part in self.parts for corpus in part.per_shard()]

    @property
    def revision(self) -> int:
        """The latest revision of the saved state in which a correction may have changed the plan."""
        revisions = [each.revision for corpus in self.corpora for each in corpus.components]
        return max([*revisions, *(1 for part in self.parts if part.moved_to_load)], default=0)

    def with_options(self, **changes: Any) -> Definition:
        return dataclasses.replace(self, settings=changed(self.settings, changes))

    def with_corpora(self, change: Callable[[Corpus], Corpus]) -> Definition:
        parts = (dataclasses.replace(part, corpora=tuple(map(change, part.corpora))) for part in self.parts)
        return dataclasses.replace(self, parts=tuple(parts))

    def in_batches_of(self, size: int) -> Definition:
        """Batching in the plan, unlike DataLoader's in each worker, does not depend on the number of workers."""
        return dataclasses.replace(self, parts=tuple(part.batched_with(BatchBySize(size)) for part in self.parts))

    def refuse_mix(self, purpose: str) -> None:
        if self.parts[0].mixture:
            raise ConfigError(f"a mix is endless, and has no epochs or shards of its own: {purpose} suits its members")

    @functools.cached_property
    def fingerprint(self) -> Fingerprint:
        with self.options().in_force():
            return fingerprint(self.parts, self.endless)

    def read_id_lists(self) -> None:
        """Let the stages read their files of ids before workers start, so that those and the state have the same."""
        with self.options().in_force():
            for link in (link for corpus in self.corpora for link in corpus.links):
                link.stage.sought_ids  # noqa: B018

    def start(self, epoch: int, topology: Topology, *, like: Position | None = None, warn: bool = False) -> Position:
        """The position before an epoch's first batch. What the options leave open is decided, or taken from `like`."""
        options = self.options()
        if like:
            seed, window_rows = like.seed, like.window_rows
            options = dataclasses.replace(options, lanes=like.lanes)
        else:
            seed = options.seed.value(topology.world_size) if isinstance(options.seed, RandomSeed) else options.seed
            window_rows = options.window_rows or (STREAM_WINDOW_ROWS if is_stream(self.parts, options) else WINDOW_ROWS)
        with options.in_force():
            lanes, warning = choose_lanes(self.parts, options, topology, self.needs_one_lane(topology))
        if warn and warning:
            warnings.warn(warning, stacklevel=3)
        return Position(int(seed), int(window_rows), int(lanes), epoch)

    def needs_one_lane(self, topology: Topology) -> bool:
        """Lanes end at different times, and no worker knows when those of the others do."""
        return not self.endless and self.options().even and topology.world_size > 1

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"parts": WithLambdas(self.parts)}


def once(fn: Callable[[Definition], _T]) -> Callable[[Definition], _T]:
    """Keep a function's result for as long as the definition lives."""
    known = weakref.WeakKeyDictionary[Definition, _T]()
    return lambda definition: known[definition] if definition in known else known.setdefault(definition, fn(definition))
