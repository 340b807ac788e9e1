"""A DataLoader that knows where it stands."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from asrdata.adapters.callers import refuse_accelerate, refuse_lightning
from asrdata.engine.chain import warn_of_planned_audio
from asrdata.engine.definition import Definition
from asrdata.engine.load.run import Delivery, Run, check_runnable
from asrdata.engine.pipeline import Pipeline
from asrdata.engine.resume.position import Position
from asrdata.engine.resume.progress import Progress
from asrdata.engine.resume.state import from_state, to_state
from asrdata.engine.resume.usage import Usage
from asrdata.engine.sync import exchange
from asrdata.engine.sync.accounts import Accounts
from asrdata.engine.sync.agreement import check_start_with_ranks
from asrdata.engine.sync.shared_value import SharedValue
from asrdata.engine.sync.workers import Workers
from asrdata.engine.topology import Topology
from asrdata.errors import ConfigError
from asrdata.model.batch import Batch
from asrdata.model.report import Report
from asrdata.validation import check_integer

_REFUSED = {
    "shuffle": "add a Shuffle stage",
    "sampler": "the pipeline deals to the ranks itself",
    "batch_sampler": "add a batching stage",
    "drop_last": "every sample is delivered",
}


class Loader:
    """A DataLoader for a pipeline, which can save its position and resume from it.

    Each `for` is one epoch, and the next `for` is the next epoch. After a `break` or an error, the next `for` continues
    where that one stopped, on new workers if persistent ones failed or were killed.

    Args:
        pipeline: What to load.
        num_workers: How many worker processes load batches. With 0, this process does.
        batch_size: Batches a pipeline that has no batching stage.
        collate_fn: Runs in the worker. With `batch_size` it gets a list of samples, otherwise each `Batch` or `Sample`.
        **options: Those of DataLoader, such as `pin_memory`. It refuses those that would change what is delivered:
            `shuffle`, samplers, `drop_last` and `in_order=False`.

    Examples:
        ```python
        loader = ad.Loader(ad.corpus(".").then(ad.BatchByDuration(10), ad.Decode()), num_workers=1)
        for batch in loader:
            state = loader.state_dict()
        ```
    """

    def __init__(
        self,
        pipeline: Pipeline,
        num_workers: int = 0,
        *,
        batch_size: int | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(pipeline, Pipeline):
            raise ConfigError(f"Loader takes a Pipeline, not {type(pipeline).__name__}")
        check_integer("num_workers", num_workers, least=0)
        for name, instead in _REFUSED.items():
            if options.get(name):
                raise ConfigError(f"Loader does not take {name}: {instead}")
        if not options.get("in_order", True):
            raise ConfigError("Loader does not take in_order=False: its position counts batches in order")
        self.pipeline, self.num_workers = pipeline, num_workers
        self._definition = pipeline._definition if batch_size is None else _batched(pipeline._definition, batch_size)
        self._feed = _Feed(self._definition, pipeline._accounts, collate_fn, collates=batch_size is not None)
        self._loader = DataLoader(self._feed, None, num_workers=num_workers, collate_fn=_as_it_is, **options)
        self._workers = Workers(self._loader)
        self._epoch, self._epoch_changes = pipeline._epoch.value, pipeline._epoch.changes
        self._origin: Position | None = None
        """Where the iteration in progress began, or where the next one begins."""
        self._progress: Progress | None = None
        self._usage = Usage(self._definition)

    @property
    def epoch(self) -> int:
        """The epoch in progress, or the next one."""
        self._follow_pipeline()
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Start an epoch from its beginning, unless a state that was just loaded is in it.

        `set_epoch` on the loader's pipeline does the same.

        Args:
            epoch: Its number, from 0.
        """
        check_integer("epoch", epoch, least=0)
        refuse_accelerate(self._definition.options().world_size)
        self._epoch_changes = self.pipeline._epoch.changes
        if self._origin and (self._origin.epoch != epoch or self._has_advanced()):
            self._origin, self._usage = self._start(epoch), Usage(self._definition)
        self._epoch, self._progress = int(epoch), None

    def report(self) -> Report:
        """Return the pipeline's `Report`. After a resume, it covers the rest of the epoch."""
        return self.pipeline.report()

    def state_dict(self, after: Batch | None = None) -> dict[str, Any]:
        """Return the position after the last batch that was handed out. Prefetched batches do not count.

        Save it on rank 0, and load it on every rank. It never waits for another rank, and counts this step as done on
        all of them. So if no gradients keep the ranks in step, as in inference, let them meet at a barrier first.

        It is plain JSON, of about 600 bytes. Each lane adds up to a bit for each row of its open window, which is
        3.5 kB at 20,000 rows and 0.4 kB at a stream's 2,000. Each corpus of a mix adds 20 to 30 bytes a lane, and a
        named one about 170 bytes once.

        Args:
            after: For a trainer that reads ahead of its step: the batch after which to resume.
        """
        self._follow_pipeline()
        position = self._position() if after is None else getattr(after, "position", after)
        if not isinstance(position, Position):
            raise ConfigError("after= takes a Batch from this loader, or its position")
        return self._state_at(position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `for` continue from a saved position, on any number of ranks and workers.

        That plans one window again and decodes nothing twice, so it costs the same anywhere in an epoch. After a save
        at an epoch's last batch, the next `for` is empty. Without a batching stage, a load stage that splits samples
        may repeat the first pieces of one.

        A state from another pipeline is a `ConfigError` that says what changed: the seed, `window_rows`, a stage or the
        data. The option `allow_changes` accepts many such changes. Other options, such as `on_error`, may always
        change. Files are known by their sizes and their names below a shared folder, so a corpus may move, also
        between kinds of storage. Of remote files only the first and last are asked their size, and a command has none.
        A function is known by its name. A change that escapes all this is still caught if it alters the open window.

        States of earlier releases load. If a correction has since changed the open window, that starts again with a
        warning, and some samples may come twice. A `StatefulDataLoader` with several workers refuses such a state.

        Args:
            state: What `state_dict` gave.
        """
        self._origin, used = from_state(state, self._definition)
        self._progress, self._usage = None, Usage(self._definition, self._origin, used)
        self._epoch, self._epoch_changes = self._origin.epoch, self.pipeline._epoch.changes

    def __iter__(self) -> Iterator[Any]:
        refuse_lightning("a Loader")
        return self._rest_of_epoch()

    def _position(self) -> Position:
        return self._progress.position if self._progress else self._origin or self._start(self._epoch)

    def _state_at(self, position: Position) -> dict[str, Any]:
        if progress := self._progress:
            position = progress.gathered(position)
        ask = progress.posted_trace if progress else lambda lane, bookmark: None
        bookmarks, used = self._usage.at(position, self._topology().world_size, ask)
        return to_state(dataclasses.replace(position, bookmarks=bookmarks), self._definition, used)

    def _rest_or_next_epoch(self) -> Iterator[Any]:
        """For a trainer that would take an epoch of which nothing is left for the end of the data."""
        is_spent = self._position().batches > 0
        for item in self._rest_of_epoch():
            is_spent = False
            yield item
        if is_spent:
            yield from self._rest_of_epoch()

    def _rest_of_epoch(self) -> Iterator[Any]:
        self._follow_pipeline()
        start, topology = self._next_start(), self._topology()
        check_runnable(self._definition, start, topology)
        self._definition.read_id_lists()
        self._feed.next_start.set((start, topology))
        self._progress = progress = Progress(self._definition, start, topology)
        self._epoch, self._origin = start.epoch, start
        return self._iterate(self._workers.start(), progress)

    def _iterate(self, deliveries: Iterator[Delivery], progress: Progress) -> Iterator[Any]:
        for items, position, traces in self._while_current(deliveries, progress):
            progress.share(self._usage.add(traces))
            if items and not self._has_advanced():
                self._compare_with_ranks(progress.start)
            for number, item in enumerate(items, 1):
                if number == len(items):
                    progress.advance(position)
                if isinstance(item, Batch):
                    item.position = progress.position
                yield item
        self._epoch, self._progress = self._epoch + 1, None
        self._origin = self._start(self._epoch)

    def _while_current(self, deliveries: Iterator[Delivery], progress: Progress) -> Iterator[Delivery]:
        while self._progress is progress:
            if (delivery := next(deliveries, None)) is None:
                return
            yield delivery
        raise ConfigError("this iterator is out of date: its loader has since been iterated, loaded or given an epoch")

    def _next_start(self) -> Position:
        """After a `break` or an error it is where that left off, as it would be for a state saved then."""
        if self._progress and self._has_advanced():
            return self._progress.gathered(self._progress.position)
        return self._origin if self._origin and self._origin.batches else self._start(self._epoch)

    def _compare_with_ranks(self, start: Position) -> None:
        """Ranks that were given their numbers may have other stages on purpose, and uneven ones other positions."""
        options = self._definition.options()
        if exchange.is_open() and options.world_size is None and options.even:
            check_start_with_ranks(self, self._definition, start)

    def _has_advanced(self) -> bool:
        return self._progress is not None and self._progress.position is not self._progress.start

    def _start(self, epoch: int) -> Position:
        """What a loaded state decided stays decided, so that later epochs are those of the run that saved it."""
        topology = self._topology()
        return self._definition.start(epoch, topology, like=self._origin, warn=topology.rank == 0)

    def _topology(self) -> Topology:
        topology = Topology.here(self._definition.options())
        return dataclasses.replace(topology, worker=0, workers=max(self.num_workers, 1))

    def _follow_pipeline(self) -> None:
        if self._epoch_changes != self.pipeline._epoch.changes:
            self._restart()

    def _restart(self) -> None:
        """Go to the start of the pipeline's own epoch."""
        self.set_epoch(self.pipeline._epoch.value)


class _Feed(IterableDataset[Delivery]):
    """The workers' side. It sends the steps that have no batch too, so that the others stay in order."""

    def __init__(
        self, definition: Definition, accounts: Accounts, collate_fn: Callable[[Any], Any] | None, collates: bool
    ) -> None:
        self.next_start: SharedValue[tuple[Position, Topology] | None] = SharedValue(None)
        self._definition, self._accounts = definition, accounts
        self._collate_fn = collate_fn if collates else None
        self._convert = None if collates else collate_fn

    def __iter__(self) -> Iterator[Delivery]:
        ordered = self.next_start.take()
        assert ordered is not None
        start, topology = ordered
        run = Run(self._definition, start, topology.in_this_worker(), self._accounts, self._collate_fn)
        return map(self._converted, run.deliveries())

    def _converted(self, delivery: Delivery) -> Delivery:
        return delivery._replace(items=list(map(self._convert, delivery.items))) if self._convert else delivery


def _batched(definition: Definition, batch_size: int) -> Definition:
    if definition.batched:
        raise ConfigError("the pipeline has a batching stage, so Loader takes no batch_size")
    batched = definition.in_batches_of(batch_size)
    warn_of_planned_audio(definition.parts, batched.parts)
    return batched


def _as_it_is(delivery: Any) -> Any:
    return delivery
