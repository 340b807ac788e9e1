"""The source protocol: a source turns shards into samples and faults.

`Source` is the contract, of two methods. `Layout` adds what the engine asks of every source besides. The built-in
layouts answer for themselves, and `engine.sources` answers for a user's source.
"""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrdata.errors import DataError
from asrdata.model.account import Finding
from asrdata.model.component import Component, Scope, Trait
from asrdata.model.context import Context
from asrdata.model.sample import Origin, RowBlock, Sample, Shard
from asrdata.progress import tracked
from asrdata.storage.files import is_absent, require_files
from asrdata.storage.index import Index

NO_TEXT = "row without text"


class Source:
    """The base class for a corpus in a layout of your own.

    Subclass it as a frozen dataclass, write `shards` and `read`, and give an instance to `Pipeline`. It then works as a
    built-in layout does: on any number of ranks, with resuming and the report, and with `Shuffle(reach="corpus")`,
    `mix`, `AttachLines`, `check`, `pack` and `cached`. `asrdata.testing.check_source` tests it.

    **What is stored.**

    - A saved state depends on the class's name, and on the shards' relative names and sizes. It does not depend on the
      arguments, so the corpus may move. To rename the class, give it the old name as its attribute `stored_name`.
    - Durations that were read from headers are stored, and depend on the audio files.
    - Under `Shuffle(reach="corpus")` the rows are stored too. That index is built again after a change to the shards'
      files, the arguments or the code of `read`. Another file that `read` opens is not watched: make its folder the
      shard, or delete the index after an edit.

    Without that shuffle, `read` runs in every pass, so an edit shows in the next one.
    """

    def shards(self) -> Iterable[str | os.PathLike[str] | Shard]:
        """List the corpus's shards, in a fixed order.

        `Pipeline` calls it once, so make a new pipeline after adding files. A shard is read whole, so keep it to about
        20,000 rows.

        Returns:
            Files, folders, URLs, or any other names that `read` understands. To pass more to `read`, such as a range
            of lines, list instances of a frozen dataclass that subclasses `Shard`.
        """
        raise NotImplementedError(f"{type(self).__name__} needs the method shards(self)")

    def read(self, shard: Any) -> Iterable[Any]:
        """Yield one `Sample` or `DataError` for each row of a shard, the same on every call.

        Give each sample its own id, and leave the audio to `Decode`: set `source` to a path or a URL. A missing
        `duration` is read from the audio's header. `source` may be bytes too. A worker then holds a whole window's
        audio, so lower the option `window_rows`. `Shuffle(reach="corpus")` refuses such samples.

        **Yield** `DataError(message, line=..., reason=...)` for a bad row. The pipeline raises it with the shard and
        the line in front. Under `on_error="skip"` it counts one row under `reason`, and goes on.

        An error that you **raise** ends the shard. Under `on_error="skip"` the rows before it are delivered. The others
        cannot be counted, so the report notes that the rest of the shard is lost. It is one error for `max_error_rate`.

        Args:
            shard: A `Shard` whose `path` is what `shards` listed, or your own `Shard` if you listed one.
        """
        raise NotImplementedError(f"{type(self).__name__} needs the method read(self, shard)")

    @classmethod
    def recognise(cls, path: Path) -> Source | None:
        """Return a source for the corpus at a path, or None if the path has another layout.

        It is optional. `corpus`, and the commands that take a path, call it on each class that was given to
        `register_source`. It is asked after the built-in layouts, in the order that `corpus` describes.

        Args:
            path: A local file or folder.
        """
        return None


class Remark:
    """What a built-in layout yields for the account, where a plain `DataError` does not say enough."""

    def enter(self, context: Context) -> None:
        raise NotImplementedError


@dataclass
class Fault(Remark):
    """An error with its place, and the rows that it costs."""

    error: DataError
    where: object = None
    rows: int | Sequence[Sample] = 1

    def enter(self, context: Context) -> None:
        context.fail(self.error, self.where, rows=self.rows)


class EarlyFault(Fault):
    """A bad row of another shard. It is raised now, not hours into the epoch; under skip that shard counts it."""

    def enter(self, context: Context) -> None:
        if not context.account.skips_errors:
            super().enter(context)


@dataclass
class Note(Remark):
    """An oddity that costs no row."""

    kind: str
    where: object = None

    def enter(self, context: Context) -> None:
        context.account.note(self.kind, self.where)


@dataclass
class Counted(Remark):
    """Oddities, or rows left out without an error, of which an index knows only the number."""

    kind: str
    times: int
    warning: str | None = None
    are_rows: bool = False

    def enter(self, context: Context) -> None:
        counts = context.report.skipped if self.are_rows else context.report.notes
        counts[self.kind] += self.times
        if self.warning:
            context.account.warnings.append(self.warning)


Row = Sample | DataError | Remark


def samples_of(rows: Iterable[Row | Shard], path: str, context: Context) -> list[Any]:
    """The samples among the rows of the shard at `path`. The other rows are raised, or entered in the account."""
    samples: list[Any] = []
    with closing(rows) if isinstance(rows, Generator) else nullcontext():  # an error must not leave a command running
        for row in rows:
            if isinstance(row, Sample):
                samples.append(row)
            elif isinstance(row, Remark):
                row.enter(context)
            elif isinstance(row, DataError):
                context.fail(row, Origin(manifest=path, line=row.line))
            else:
                samples.append(row)
    return samples


def _map_in_process(fn: Callable[[Any], Any], jobs: Sequence[Any], description: str) -> Iterator[Any]:
    return tracked(map(fn, jobs), description, len(jobs))


def _no_rows() -> None:
    return None


@dataclass(frozen=True)
class Survey:
    """What a source, and then its stages, may use to look over a corpus before any shard is read."""

    map: Callable[[Callable[[Any], Any], Sequence[Any], str], Iterator[Any]] = _map_in_process
    """Runs the jobs that build an index, perhaps on several processes."""
    findings: list[Finding] | None = None
    """In a check, the list of what is wrong. The source then goes on past files that are missing."""
    count_rows: Callable[[], int | None] = _no_rows
    """For the stages: that method of the opened source."""
    attached: frozenset[str] = frozenset()
    """The fields whose files some stage will load. A source that holds such a file puts it there, unread."""

    @property
    def checking(self) -> bool:
        return self.findings is not None

    def found(self, kind: str, message: str, origin: Origin | None, times: int = 1) -> None:
        assert self.findings is not None
        self.findings.append(Finding.at(origin, kind, message, times))

    def existing(self, kind: str, locations: Sequence[str]) -> list[str]:
        """The locations whose files are there. A missing one is an error, or in a check a finding."""
        present = [each for each in locations if not (self.checking and is_absent(each))] or list(locations)
        require_files(kind, present)
        for path in sorted(set(locations) - set(present)):
            self.found(
                "missing file", "there is no such file", Origin(path) if kind == "tar" else Origin(manifest=path)
            )
        return present


@dataclass(frozen=True)
class Layout(Source, Component):
    """A source that also tells the engine about its files and indexes. Its `read` may yield a `Remark` too."""

    survey: Survey = field(default=Survey(), kw_only=True, repr=False, compare=False)

    scope = Scope.READ
    traits = Trait.GIVES_ROWS | Trait.WITHOUT_TARS

    def shards(self) -> Sequence[Shard]:
        raise NotImplementedError

    def opened(self, survey: Survey) -> Layout:
        """A copy for one pass over the corpus. It keeps what it learns, so every pass sees the files afresh."""
        return dataclasses.replace(self, survey=survey)

    @functools.cached_property
    def listed(self) -> Sequence[Shard]:
        """The shards of an opened source."""
        return self.shards()

    if TYPE_CHECKING:  # every layout has it, as a field or as a property

        @property
        def shard_files(self) -> tuple[str, ...]:
            """The files that its shards are, or are parts of."""

    @property
    def shard_names(self) -> list[str]:
        """What a saved state knows its shards by, where `shard_files` do not tell."""
        return []

    @property
    def components(self) -> tuple[Component, ...]:
        """What a saved state lists for it. A layout of tars lists the stages that would spell it out."""
        return (self,)

    @property
    def is_stream(self) -> bool:
        """Whether its shards must be read from start to end, unless they are cached."""
        return False

    @property
    def is_thread_safe(self) -> bool:
        """Whether other threads may read its shards ahead, which they never do to a user's code."""
        return True

    @property
    def reads_tars(self) -> bool:
        return False

    @property
    def indexes_shards(self) -> bool:
        """Whether it stores what it learns from a shard on first reading it, which `asrdata index` does ahead."""
        return False

    def as_first_released(self) -> Layout:
        """The source with only those files that the first release found, to compare with a state saved then."""
        return self

    @property
    def no_text_note(self) -> str | None:
        """The name under which the engine notes its rows that have no text. None if they need none."""
        return NO_TEXT

    counts_by_reading = False
    """Whether `count_rows` takes as long as reading all the rows, so that it is not done just in case."""

    def count_rows(self) -> int | None:
        """The number of rows, or None if they have no numbers. From then on each sample has an `origin.row`."""
        return sum(len(shard.rows) for shard in self.listed if isinstance(shard, RowBlock))

    def versions(self) -> list[object]:
        """What its samples depend on besides its files. An index of them is stale when that changes."""
        return [None]

    @property
    def index_name(self) -> tuple[object, ...]:
        """What tells its indexes from those of a source that a saved state would take for the same."""
        return ()

    def row_indexes(self) -> list[Index]:
        """Its indexes whose summaries count `rows`, `samples`, `seconds` and `losses`."""
        return []

    def rows_outside_shards(self) -> Iterator[Finding]:
        """For a check: the bad rows that belong to no shard."""
        return iter(())


@dataclass(frozen=True)
class Wrapper(Layout):
    """A source that works on the rows of another, whose shards it shares."""

    inner: Layout

    def shards(self) -> Sequence[Shard]:
        return self.inner.shards()

    @functools.cached_property
    def listed(self) -> Sequence[Shard]:
        return self.inner.listed

    def opened(self, survey: Survey) -> Layout:
        return dataclasses.replace(self, survey=survey, inner=self.inner.opened(survey))

    shard_files = property(lambda self: self.inner.shard_files)
    components = property(lambda self: self.inner.components)
    is_stream = property(lambda self: self.inner.is_stream)
    is_thread_safe = property(lambda self: self.inner.is_thread_safe)
    reads_tars = property(lambda self: self.inner.reads_tars)
    no_text_note = property(lambda self: self.inner.no_text_note)
    count_rows = property(lambda self: self.inner.count_rows)
    index_name = property(lambda self: self.inner.index_name)

    def versions(self) -> list[object]:
        return self.inner.versions()
