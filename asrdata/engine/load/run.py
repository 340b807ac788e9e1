"""One worker's pass over a pipeline."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from asrdata.engine.chain import Part, first
from asrdata.engine.definition import Definition
from asrdata.engine.load.account import RunAccount
from asrdata.engine.load.channel_field import with_channel_field
from asrdata.engine.load.fetching import Fetcher
from asrdata.engine.load.loading import load, load_filler, load_spare
from asrdata.engine.matching import tell_of_ids
from asrdata.engine.plan.dealing import Planned, deal, plans_first
from asrdata.engine.plan.lanes import planners
from asrdata.engine.plan.planning import Peekable, Planner, Window
from asrdata.engine.plan.reading import ShardsAhead
from asrdata.engine.plan.tracing import Trace
from asrdata.engine.resume.position import Bookmark, Position
from asrdata.engine.sync.accounts import Accounts
from asrdata.engine.sync.agreement import disagreement, repeatable, window_key
from asrdata.engine.topology import Topology
from asrdata.errors import ConfigError, DataError
from asrdata.garbage import freeze_once
from asrdata.model.component import Scope, Trait
from asrdata.model.sample import Sample

_MOST_DROPPED = 10_000
"""How many samples in a row the load stages may drop before an endless pipeline gives up."""


class Delivery(NamedTuple):
    """What one step gives this rank: a batch, or samples if nothing batches, or nothing."""

    items: list[Any]
    position: Position
    traces: Sequence[tuple[int, Trace]] = ()
    """Those of its lanes' open windows that this worker has not sent before."""


def check_runnable(definition: Definition, start: Position, topology: Topology) -> None:
    options = definition.options()
    if options.even and topology.world_size > 1 and not definition.batched and options.on_error == "skip":
        raise _needs_batching('on_error="skip"')
    if start.lanes > 1 and definition.needs_one_lane(topology):
        raise ConfigError(
            f"the saved state is part-way through a finite epoch on {start.lanes} lanes, which several ranks "
            "cannot finish in step: finish it on one rank, or with even=False"
        )
    if start.only_rank not in (None, (topology.rank, topology.world_size)):
        raise ConfigError(
            f"the state was saved by (rank, world size) {start.only_rank}, and holds for that rank alone, "
            "because with even=False the ranks had drifted apart: give each rank its own state"
        )


class Run:
    def __init__(
        self,
        definition: Definition,
        start: Position,
        topology: Topology,
        accounts: Accounts,
        collate_fn: Callable[[list[Sample]], Any] | None = None,
    ) -> None:
        check_runnable(definition, start, topology)
        if get_worker_info():
            freeze_once(os.getpid())
        self._definition, self._start, self._topology, self._accounts = definition, start, topology, accounts
        self._options, self._collate_fn = definition.options(), collate_fn
        self._in_step = self._options.even and topology.world_size > 1
        self._share = RunAccount(self._options, {corpus.name for corpus in definition.corpora if corpus.name})
        stride = planners(start.lanes, topology)
        own_lanes = start.lanes * stride // topology.consumers
        self._new_fetcher = functools.partial(Fetcher, stride, self._options.buffer_bytes / own_lanes)
        self._fetchers: dict[int, Fetcher] = {}
        self._unsent: dict[int, Trace] = {}
        self._dropped = 0
        self._found_spare: Any = None
        accounts.begin((start.seed, start.window_rows, start.lanes, start.epoch))

    def deliveries(self, turn: int | None = None) -> Iterator[Delivery]:
        """`turn` is how many steps pass before this worker's first, if not as many as its number."""
        topology = self._topology if turn is None else dataclasses.replace(self._topology, worker=turn)
        try:
            with self._share.account.timed("opening"):
                planner = Planner(self._definition, self._start, topology.world_size)
                if self._topology.rank == self._topology.worker == 0:
                    tell_of_ids(self._definition, self._share.account, resumed=bool(self._start.bookmarks))
            turns = deal(lambda lane: self._windows(planner, lane), self._start, topology, self._options.even)
            for planned, position in turns:
                items = self._deliver(self._load(planned, planner), planned.window, position) if planned else []
                self._publish()
                del planned
                traces = [(lane, self._unsent.pop(lane)) for lane in position.bookmarks if lane in self._unsent]
                yield Delivery(items, position, traces)
        except Exception:
            self._publish()
            raise
        finally:
            self._fetchers.clear()  # which cancels what was being read ahead
        self._publish()

    def one_step(self, skip: int) -> tuple[list[Any], Window] | None:
        """What the step after so many gives, and its window. None if there is no such step."""
        planner = Planner(self._definition, self._start, self._topology.world_size)
        turns = deal(lambda lane: self._windows(planner, lane), self._start, self._topology, self._options.even)
        try:
            for planned, position in itertools.islice(((each, at) for each, at in turns if each), skip, None):
                return self._deliver(self._load(planned, planner), planned.window, position), planned.window
        finally:
            self._fetchers.clear()
        return None

    def _publish(self) -> None:
        self._accounts.publish(self._share.report, self._share.account.seconds)

    def _windows(self, planner: Planner, lane: int) -> Iterator[Window]:
        begin, consumed = self._start.bookmarks.get(lane), self._start.next_in(lane)
        windows = planner.lane(lane, begin, ahead := ShardsAhead())
        saved = begin if begin and begin.digest is not None else None  # after a change, there is none to compare with
        if self._topology.consumers > 1:
            windows = repeatable(planner, windows)
        if not any(corpus.pin for corpus in self._definition.corpora):
            windows = with_channel_field(windows, is_whole_epoch=self._start.lanes == 1 and not begin)
        windows = Peekable(windows, ahead)
        self._fetchers[lane] = self._new_fetcher(windows.peek)
        for window in windows:
            if saved and window.bookmark != saved:
                break
            if not self._accounts.agrees(window_key(lane, window.bookmark), window.bookmark.digest):
                raise disagreement("Workers")
            saved, is_new = None, window.bookmark.first >= consumed
            self._share.planned(window, ours=is_new and plans_first(self._start.lanes, self._topology))
            if window.batches:
                self._unsent[lane] = window.trace()
            window.shards = []
            yield window
            del window
        if saved:
            raise ConfigError(
                "the batches at the saved position are not those that were saved: the data has changed, "
                "or what a stage's function does. To go on with another function, set .options(allow_changes=True). "
                "If that is set, also give the function another name"
            )

    def _load(self, planned: Planned, planner: Planner) -> list[Any]:
        account, window, samples = self._share.account, planned.window, list[Any]()
        with self._options.in_force():
            if not planned.is_filler:
                with account.timed("fetching"):
                    samples, replies = self._fetchers[window.lane].fetch(planned)
                with replies.in_force():
                    samples = load(samples, window, account, collated=window.part.batched and not self._collate_fn)
                self._share.loaded(planned, samples)
            if self._in_step and not self._definition.batched and len(samples) > 1:
                raise _needs_batching("a load stage that makes several samples of one")
            if not samples and self._fills(window.part):
                others = planner.epoch(window.lane, Bookmark(0, window.bookmark.epoch, 0))
                samples = [load_filler(planned, others, lambda: self._spare(planner))]
                account.report.fillers += 1
        self._dropped = 0 if samples else self._dropped + len(planned.samples)
        if self._definition.endless and self._dropped >= _MOST_DROPPED:
            if self._options.on_error != "skip" or self._spare(planner) is None:
                raise DataError(f"the last {self._dropped:,} samples were all dropped: {self._share.report}")
            self._dropped = 0
        return samples

    def _spare(self, planner: Planner) -> Any:
        """A loaded sample from anywhere in the data, which shows that not all of it is ruined, or None."""
        if self._found_spare is None:
            with self._options.in_force():
                self._found_spare = load_spare(planner.probes())
        return self._found_spare

    def _fills(self, part: Part) -> bool:
        """Whether an empty batch becomes a filler. One that a `Filter` has emptied is left out where no rank waits."""
        filters = any(Trait.ONE_TO_ONE not in link.stage.traits for link in part.moved_to_load)
        return self._in_step or (self._options.even and part.batched and not filters)

    def _deliver(self, samples: list[Any], window: Window, position: Position) -> list[Any]:
        if not samples or not (batching := first(window.part.links, Scope.BATCH)):
            return samples
        if self._collate_fn:
            return [self._collate_fn(samples)]
        with self._share.account.timed("collating"):
            batch = batching.stage.collate(samples, self._options.pad_values)
            for link in window.part.links:
                link.stage.check_batch(batch, samples)
        batch.position = position
        return [batch]


def _needs_batching(cause: str) -> ConfigError:
    return ConfigError(
        f"without a batching stage, {cause} could put the ranks out of step: "
        "add BatchBySize before the load stages, or set even=False"
    )
