"""The stage protocol.

A stage is a callable from an iterable to an iterator. It keeps nothing between calls, takes its
randomness from `asrdata.rng`, and raises `DataError` for a bad sample.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from asrdata.errors import ConfigError, DataError
from asrdata.model.batch import Batch, collate
from asrdata.model.context import KnownRows, Survey, current
from asrdata.model.sample import RowBlock, Sample, place

StageLike = Callable[[Iterable[Any]], Iterable[Any]]
_T = TypeVar("_T")

FILES = {"files": True}
"""The metadata of a field that a fingerprint knows by `Stage.files` or `Stage.identity`, not by its value."""


class Scope(enum.Enum):
    """Where in a chain a stage can stand."""

    READ = "turns one shard into samples"
    SHUFFLE = "reorders a window"
    BATCH = "groups a window into batches"
    LOAD = "needs the audio, so it and all that follows run on one worker's own batches"
    ANY = "runs wherever it is put"


class Stage:
    """The base of the built-in stages, which are frozen dataclasses."""

    scope = Scope.ANY
    indexes_shards = False
    """It stores what it learns from a shard on first reading it, which `asrdata index` does ahead of time."""

    @property
    def label(self) -> str:
        """The label in reports and messages, and part of the key of the stage's randomness."""
        return type(self).__name__

    @property
    def files(self) -> tuple[str, ...]:
        """The files that it reads. A saved state knows them by name and size, so that they may move."""
        return ()

    @property
    def identity(self) -> str:
        """What sets it apart besides its arguments and `files`, such as a hash of a vocabulary."""
        return ""

    @property
    def callables(self) -> tuple[object, ...]:
        """The user's code that it runs. A stored result is stale when that changes."""
        return (getattr(self, "fn", None),)

    @property
    def draws_from(self) -> Sequence[Sample]:
        """The samples of another corpus that it reads. A stored result is stale when they change."""
        return ()

    def files_of(self, sample: Sample) -> tuple[str, ...]:
        """The files that it reads for a sample, besides its source."""
        return ()

    def check_after(self, earlier: Stage) -> None:
        """Raise a `ConfigError` that says what to move, if it cannot come anywhere after that stage."""

    def fused(self, earlier: Stage) -> Stage | None:
        """One stage that does the work of the one just before it and its own, faster, if there is such."""
        return None

    def followed_by(self, later: Stage) -> Stage:
        """Itself, or a copy that plans for what a later stage will do."""
        return self

    def before_collate(self) -> Stage:
        """Itself, or a copy that may leave work to `collate`, since nothing else will see its samples."""
        return self

    def collate(self, samples: list[Sample], pad_values: Mapping[str, float]) -> Batch:
        """For a batching stage: its batch, once the samples are loaded."""
        return collate(samples, pad_values)

    def prepare(self, survey: Survey) -> None:
        """Look at a corpus before it is read, in order to fail early or to index it."""

    def __call__(self, items: Iterable[Any]) -> Iterator[Any]:
        raise NotImplementedError


class BlockReader(Stage):
    """A stage that turns `RowBlock`s into samples."""

    scope = Scope.READ

    def prepare(self, survey: Survey) -> None:
        survey.rows = KnownRows(sum(len(shard.rows) for shard in survey.shards if isinstance(shard, RowBlock)))


class SampleStage(Stage):
    """A stage that treats each sample on its own, so that one bad sample costs no other."""

    def apply(self, sample: Sample) -> Sample | None:
        """The sample to pass on, or None to filter it out."""
        raise NotImplementedError

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        context = current()
        for sample in items:
            try:
                result = self.apply(sample)
            except DataError as error:
                context.fail(error, sample)
                continue
            except Exception as error:
                if isinstance(sample, Sample):  # shown under the traceback from Python 3.11 on
                    error.__dict__.setdefault("__notes__", []).append(f"in {self.label}, on {place(sample)}")
                raise
            if result is not None:
                yield result
            elif isinstance(sample, Sample):
                context.report.filtered[context.stage] += 1
            else:
                context.report.notes[f"shard left out by {context.stage}"] += 1


@dataclass(frozen=True)
class UserStage(Stage):
    """A user's callable in a chain. It does no accounting of its own: the engine compares input and output."""

    fn: StageLike
    scope: Scope = Scope.ANY

    @property
    def label(self) -> str:
        return name_of(self.fn)

    def __call__(self, items: Iterable[Any]) -> Iterator[Any]:
        result = self.fn(items)
        if not isinstance(result, Iterable):
            raise ConfigError(
                f"the stage {self.label} returned {type(result).__name__}, not samples. A stage is a generator "
                "over samples; for a function of one sample, use Map or Filter"
            )
        return iter(result)


def needs_audio(stage: _T) -> _T:
    """Mark a generator function or class as a load stage, which runs only on the worker that owns a batch."""
    stage.needs_audio = True  # type: ignore[attr-defined]
    return stage


def as_stage(stage: StageLike) -> Stage:
    if isinstance(stage, Stage):
        return stage
    if isinstance(stage, type):
        raise ConfigError(f"{stage.__name__} is a class; pass an instance: {stage.__name__}(...)")
    if not callable(stage):
        raise ConfigError(f"a stage is a callable from an iterable to an iterator, not {stage!r}")
    marked = any(getattr(fn, "needs_audio", False) for fn in (stage, _unwrapped(stage)))
    return UserStage(stage, Scope.LOAD if marked else Scope.ANY)


def name_of(fn: Callable[..., Any]) -> str:
    fn = _unwrapped(fn)
    return getattr(fn, "__name__", type(fn).__name__)


def _unwrapped(fn: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return fn
