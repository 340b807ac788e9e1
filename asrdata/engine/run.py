"""One worker's pass over a pipeline."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from asrdata.batch import collate
from asrdata.engine.account import Account
from asrdata.engine.chain import Part
from asrdata.engine.dealing import Planned, deal
from asrdata.engine.loading import load, load_filler
from asrdata.engine.options import Options
from asrdata.engine.planning import Planner, Window
from asrdata.engine.topology import Topology
from asrdata.errors import ConfigError
from asrdata.report import Report


class Run:
    def __init__(
        self,
        parts: Sequence[Part],
        options: Options,
        topology: Topology,
        epoch: int,
        endless: bool,
        publish: Callable[[Report], None],
    ) -> None:
        self._parts, self._options, self._topology = parts, options, topology
        self._epoch, self._endless, self._publish = epoch, endless, publish
        self._batched = parts[0].batched
        self._in_step = options.even and topology.world_size > 1
        self._account = Account(options)
        if self._in_step and not self._batched and options.on_error == "skip":
            raise _needs_batching('on_error="skip"')
        publish(self._account.context.report)

    def __iter__(self) -> Iterator[Any]:
        try:
            planner = Planner(self._parts, self._options)
            windows = planner.endless(self._epoch) if self._endless else planner.epoch(self._epoch)
            for planned, done in deal(map(self._counted, windows), self._topology, self._options.even):
                samples = self._load(planned, planner)
                self._publish(self._account.context.report)
                if not self._batched:
                    yield from samples
                elif samples:
                    batch = collate(samples, self._options.pad_values)
                    batch.position = self._epoch, done
                    yield batch
        except Exception:
            self._publish(self._account.context.report)
            raise
        self._publish(self._account.context.report)

    def _counted(self, window: Window) -> Window:
        self._account.planned(window, ours=self._topology.rank == self._topology.worker == 0)
        return window

    def _load(self, planned: Planned, planner: Planner) -> list[Any]:
        account, samples = self._account, []
        if not planned.is_filler:
            samples = load(planned.samples, planned.window, account.context)
            account.loaded(len(planned.samples))
            account.context.report.delivered += len(samples)
        if self._in_step and not self._batched and len(samples) > 1:
            raise _needs_batching("a load stage that makes several samples of one")
        if not samples and self._options.even and (self._batched or self._in_step):
            samples = [load_filler(planned, planner.epoch(planned.window.context.epoch))]
            account.context.report.fillers += 1
        return samples


def _needs_batching(cause: str) -> ConfigError:
    return ConfigError(
        f"without a batching stage, {cause} could put the ranks out of step: "
        "add BatchBySize before the load stages, or set even=False"
    )
