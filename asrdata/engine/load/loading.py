"""Running the load stages on a planned batch, and finding a filler when nothing of it is left."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from asrdata.engine.chain import Link
from asrdata.engine.plan.dealing import Planned
from asrdata.engine.plan.planning import Window
from asrdata.engine.running import run_links
from asrdata.errors import DataError
from asrdata.model.account import Account
from asrdata.model.context import Context
from asrdata.model.conversation import on_each_clip
from asrdata.model.lazy import PlannedIds
from asrdata.model.sample import LazySample, Sample, detached
from asrdata.model.stage import SampleStage
from asrdata.randomness import keyed, shuffled
from asrdata.stages.decode import Decode

_TRIES_IN_A_WINDOW = 1000
_TRIES = 5000
_TRIES_IN_A_PROBE = 100

# glibc would return the memory of each batch to the system, and faulting it in again takes as long as decoding WAV.
# But it keeps up to twice the largest block under 32 MiB that it has seen freed. This one is never touched.
np.empty(31 << 20, np.uint8)


class LoadStored(SampleStage):
    """Puts in a sample the tensors that are stored, or were only counted."""

    def apply(self, sample: Sample) -> Sample:
        if isinstance(sample, LazySample):
            sample = Decode().with_extras(sample.loaded()) if sample._attached else sample.loaded()
        for name in "tokens", "labels":
            if isinstance(ids := getattr(sample, name), PlannedIds):
                setattr(sample, name, ids.tensor())
        return (on_each_clip(self.apply, sample) or sample) if sample.turns else sample


def _needs_loading(samples: list[Sample]) -> bool:
    if LazySample in map(type, samples):
        return True
    return any(sample.turns or isinstance(sample.labels, PlannedIds) for sample in samples)


def load(samples: list[Any], window: Window, account: Account, *, collated: bool = False) -> list[Any]:
    """Run the load stages on copies of the samples. The plan stays as it was, since a filler may be taken from it."""
    copies = [detached(sample) if isinstance(sample, Sample) else sample for sample in samples]
    are_samples = bool(copies) and isinstance(copies[0], Sample)  # or else they are shards
    stored = (Link(LoadStored(), "loading"),) if are_samples and _needs_loading(copies) else ()
    links = [*stored, *window.part.load]
    if collated and links:
        links[-1] = Link(links[-1].stage.before_collate(), links[-1].key)
    return run_links(links, copies, Context(account, window.context.seed, window.context.epoch))


def load_filler(planned: Planned, other_windows: Iterable[Window], spare: Callable[[], Any]) -> Any:
    """One sample that loads, as a filler. Its own batch accounts for it, so nothing is counted here.

    `spare` gives one from other shards, or None, and is asked only when the lane has none.
    """
    account = Account(skips_errors=True)
    key = keyed(planned.window.context.seed, getattr(planned.samples[0], "id", None))
    candidates = itertools.chain(
        [(planned.samples[0], planned.window)] if planned.is_filler else [],
        _candidates(itertools.chain([planned.window], other_windows), key),
    )
    for sample, window in itertools.islice(candidates, _TRIES):
        if loaded := load([sample], window, account):
            return dataclasses.replace(loaded[0], is_filler=True)
    if (sample := spare()) is not None:
        return dataclasses.replace(detached(sample), is_filler=True)
    report = account.report
    cause = account.errors[0] if account.errors else f"{next(iter(report.filtered or report.skipped))} drops all"
    raise DataError(f"no sample could be loaded to fill an empty batch, which keeps the ranks in step: {cause}")


def load_spare(probes: Iterable[Window]) -> Any:
    """The first sample of these windows that loads, or None."""
    for window in probes:
        for sample, _ in itertools.islice(_candidates([window], 0), _TRIES_IN_A_PROBE):
            if loaded := load([sample], window, Account(skips_errors=True)):
                return loaded[0]
    return None


def _candidates(windows: Iterable[Window], key: int) -> Iterator[tuple[Any, Window]]:
    """In random order, because bad samples lie together."""
    for window in windows:
        samples = list(itertools.chain.from_iterable(window.batches))
        for sample in shuffled(samples, key)[:_TRIES_IN_A_WINDOW]:
            yield sample, window
