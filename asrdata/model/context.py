"""What a running stage can ask of the engine: randomness, and the accounting of what it drops.

The engine runs one stage at a time to completion, inside `with context.active()`. Outside the engine a
stage gets a default context (seed 0, epoch 0, errors raised), so it can be called on a plain list.
"""

from __future__ import annotations

import dataclasses
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from asrdata.errors import DataError, StorageError, without_queries
from asrdata.jobs.workers import Workers
from asrdata.model.report import Report
from asrdata.model.sample import Origin, Sample, Shard, place
from asrdata.randomness import keyed
from asrdata.storage.settings import StorageSettings


class RowIndex(Protocol):
    """The manifests of a corpus, as the stage that reads them knows them."""

    def count(self) -> int:
        """The number of rows. Once they are counted, each sample's `origin.row` is set."""


@dataclass(frozen=True)
class KnownRows:
    rows: int

    def count(self) -> int:
        return self.rows


@dataclass
class Survey:
    """What the stages learn about a corpus, in `Stage.prepare`, before any shard is read."""

    shards: Sequence[Shard]
    rows: RowIndex | None = None
    workers: Workers = field(default_factory=lambda: Workers(0))
    """For building an index."""


class Finding(NamedTuple):
    """A fault or an oddity, and where it is."""

    kind: str
    message: str = ""
    origin: Origin | None = None
    sample_id: str | None = None
    times: int = 1
    """How many rows or members it stands for."""
    is_fault: bool = True

    @classmethod
    def at(cls, where: object, kind: str, message: str = "", times: int = 1, is_fault: bool = True) -> Finding:
        """`where` is a sample, an origin, words that go before the message, or None."""
        if isinstance(where, Sample):
            return cls(kind, without_queries(message), where.origin, where.id, times, is_fault)
        if isinstance(where, Origin | None):
            return cls(kind, without_queries(message), where, None, times, is_fault)
        return cls.at(None, kind, f"{where}: {message}", times, is_fault)


@dataclass
class Context:
    seed: int = 0
    epoch: int = 0
    skip_errors: bool = False
    storage: StorageSettings | None = None
    plans_for_nodes: bool = False
    """Other ranks make the same plan, perhaps from other disks, so a missing file cannot be skipped."""
    pass_number: int = 0
    """In a mix, the pass over the shard being read."""
    window: object = None
    """Identifies the samples in hand, for randomness that concerns them all."""
    stage: str = ""
    """The running stage's name, unique in its chain."""
    survey: Survey | None = None
    shard: Shard | None = None
    """The tar being read, which may turn out to hold no member."""
    damage: DataError | None = None
    """Why that tar ended early. It waits here for a join that can name the rows lost."""
    seconds: Counter[str] = field(default_factory=Counter)
    """The wall time of each stage."""
    report: Report = field(default_factory=Report)
    errors: list[str] = field(default_factory=list)
    """What was skipped as an error, for the one worker that logs it."""
    warnings: list[str] = field(default_factory=list)
    """Likewise, what is worth telling and is no error."""
    failures: int = 0
    """The rows lost to errors."""
    checking: bool = False
    """Nothing is trained on, so `fail` never raises, and all that fails or is noted is kept in `findings`."""
    findings: list[Finding] = field(default_factory=list)

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            with self.storage.in_force() if self.storage else nullcontext():
                yield
        finally:
            _current.reset(token)

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start  # type: ignore[assignment]

    def uncounted(self) -> Context:
        """A copy with an account of its own."""
        return dataclasses.replace(self, report=Report(), errors=[], warnings=[], failures=0, findings=[])

    def sample_key(self, sample: Sample, *, seed: int | None = None, salt: str = "") -> int:
        """64 random bits that depend on the seed, the epoch, the stage, the sample's id and its pass in a mix."""
        pass_number = self.pass_number or (sample.origin.pass_number if sample.origin else 0)
        return keyed(self.seed if seed is None else seed, self.epoch, salt or self.stage, sample.id, pass_number)

    def window_key(self) -> int:
        """The same for all the samples in hand."""
        return keyed(self.seed, self.epoch, self.stage, self.window)

    def fail(self, error: DataError, where: object = None, *, rows: int | Sequence[Sample] = 1) -> None:
        """Raise `error`, with its place in front, or under `on_error="skip"` count the rows that it costs.

        `where` is best a sample or an `Origin`. `rows` is their number or, for several, the rows themselves.
        """
        kind = error.reason or ("read error" if isinstance(error, StorageError) else self.stage)
        count = rows if isinstance(rows, int) else len(rows)
        if not self.checking:
            self.errors.append(self._skippable(error, where))
        elif isinstance(rows, int) or not rows:
            self.findings.append(Finding.at(where, kind, str(error), count or 1))
        else:
            self.findings += [Finding.at(row, kind, str(error)) for row in rows]
        counts = self.report.skipped if count else self.report.notes
        counts[kind] += count or 1
        self.failures += count

    def note(self, kind: str, where: object = None) -> None:
        """Count an oddity that costs no row."""
        self.report.notes[kind] += 1
        if self.checking:
            self.findings.append(Finding.at(where, kind, is_fault=False))

    def _skippable(self, error: DataError, where: object) -> str:
        """The line for the log, unless the error has to be raised."""
        if isinstance(where, Sample):
            where = place(where)
        message = str(error) if where is None else f"{where}: {error}"
        if self.skip_errors and self.plans_for_nodes and error.reason == "missing file":
            raise StorageError(f"{message}. The plan needs this file, and another node may have it") from error
        if not self.skip_errors or isinstance(error, StorageError):
            error.args = (message,)
            raise error
        return without_queries(message)


_current: ContextVar[Context | None] = ContextVar("asrdata_context", default=None)


def current() -> Context:
    return _current.get() or Context()


def rng(sample: Sample) -> np.random.Generator:
    """The running stage's random generator for one sample.

    It depends on the seed, the epoch, the stage and the sample's id, so every worker draws the same
    numbers. Call it once per sample: a second call starts the same sequence again.
    """
    return np.random.default_rng(current().sample_key(sample))
