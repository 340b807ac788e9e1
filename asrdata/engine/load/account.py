"""One worker's share of the account, and the ceiling on errors."""

from __future__ import annotations

import logging
from dataclasses import dataclass

from asrdata.engine.options import Options
from asrdata.engine.plan.planning import Window
from asrdata.errors import DataError
from asrdata.model.context import Context

logger = logging.getLogger("asrdata")


@dataclass
class _Rate:
    failures: int = 0
    rows: int = 0

    def __float__(self) -> float:
        return self.failures / max(self.rows, 1)


class Account:
    """Several workers plan a window, but only one counts what planning dropped. Each counts its own loads."""

    def __init__(self, options: Options, seed: int) -> None:
        self.context = Context(seed, skip_errors=options.on_error == "skip", storage=options)
        """For the load stages. Its report is the whole of this worker's."""
        self._options = options
        self._planning, self._loading = _Rate(), _Rate()

    def planned(self, window: Window, *, ours: bool) -> None:
        context = window.context
        self.context.seconds.update(context.seconds)
        self._planning.failures += context.failures
        self._planning.rows += context.report.rows + window.samples
        if ours:
            self.context.report += context.report
            for warning in context.warnings:
                logger.warning("%s", warning)
        self._settle(context.errors, log=ours)

    def loaded(self, rows: int) -> None:
        self._loading = _Rate(self.context.failures, self._loading.rows + rows)
        self._settle(self.context.errors, log=True)

    def _settle(self, errors: list[str], *, log: bool) -> None:
        if not errors:
            return
        if log:
            for error in errors:
                logger.warning("skipped: %s", error)
        last = errors[-1]
        errors.clear()
        failures = self._planning.failures + self._loading.failures
        # A worker plans more rows than it loads, so each kind of failure is measured against its own rows.
        rate = 1 - (1 - float(self._planning)) * (1 - float(self._loading))
        if failures >= self._options.min_errors and round(rate, 9) > self._options.max_error_rate:
            raise DataError(
                f"too many errors: {failures:,}, or {rate:.0%} of the rows that this worker has seen, where "
                f"max_error_rate is {self._options.max_error_rate:g}. The last one: {last}"
            )
