"""Keeping the account while a pipeline runs: what is counted, what is raised, and what a check lists."""

from __future__ import annotations

import dataclasses
import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from asrdata.errors import DataError, StorageError, without_queries
from asrdata.model.report import Report
from asrdata.model.sample import Origin, Sample, place

logger = logging.getLogger("asrdata")


class Finding(NamedTuple):
    """A fault or an oddity that a check has found, and where it is."""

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
class Account:
    skips_errors: bool = False
    plans_for_nodes: bool = False
    """Other ranks make the same plan, perhaps from other disks, so a missing file cannot be skipped."""
    in_user_code: bool = False
    """A user's function has called the stage, perhaps on a clip that is no row. Its errors go back to that function."""
    findings: list[Finding] | None = None
    """In a check, all that failed or was noted. No error is raised then."""
    report: Report = field(default_factory=Report)
    errors: list[str] = field(default_factory=list)
    """The messages of skipped errors, until they are logged."""
    warnings: list[str] = field(default_factory=list)
    seconds: Counter[str] = field(default_factory=Counter)
    """The wall time of each stage."""

    def fail(self, error: DataError, where: object, rows: int | Sequence[Sample] = 1, stage: str = "") -> None:
        """Raise `error` with its place in front, or under `on_error="skip"` count the rows that it costs.

        `where` is best a sample or an `Origin`. `rows` is their number, or the rows themselves.
        An error that has no `reason` is counted under `stage`.
        """
        kind = error.reason or ("read error" if isinstance(error, StorageError) else stage)
        count = rows if isinstance(rows, int) else len(rows)
        prefix = "" if where is None else without_queries(f"{place(where) if isinstance(where, Sample) else where}: ")
        message = str(error).removeprefix(prefix)  # an error that comes back from a user's function has its place
        if self.findings is None or (self.in_user_code and count):
            error.args = (prefix + message,)
            self._skip_or_raise(error, count)
        elif isinstance(rows, int) or not rows:
            self.findings.append(Finding.at(where, kind, message, count or 1))
        else:
            self.findings += [Finding.at(row, kind, message) for row in rows]
        counts = self.report.skipped if count else self.report.notes
        counts[kind] += count or 1
        self.report._failures += count

    def note(self, kind: str, where: object = None) -> None:
        """Count an oddity that costs no row."""
        self.report.notes[kind] += 1
        if self.findings is not None:
            self.findings.append(Finding.at(where, kind, is_fault=False))

    def fresh(self) -> Account:
        """An empty account with the same rules."""
        findings: list[Finding] | None = None if self.findings is None else []
        return dataclasses.replace(self, report=Report(), errors=[], warnings=[], findings=findings)

    def add(self, other: Account) -> None:
        self.report += other.report
        self.errors += other.errors
        self.warnings += other.warnings
        if self.findings is not None:
            self.findings += other.findings or []

    def log(self) -> None:
        """Log the warnings and skipped errors, and forget them."""
        for message in *self.warnings, *(f"skipped: {error}" for error in self.errors):
            logger.warning("%s", message)
        self.warnings, self.errors = [], []

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start  # type: ignore[assignment]

    def _skip_or_raise(self, error: DataError, rows: int) -> None:
        if not self.skips_errors or isinstance(error, StorageError) or (self.in_user_code and rows):
            raise error
        if self.plans_for_nodes and error.reason == "missing file":
            raise StorageError(f"{error}. The plan needs this file, and another node may have it") from error
        self.errors.append(str(error))
