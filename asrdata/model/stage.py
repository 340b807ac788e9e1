"""The stage protocol.

A stage is a callable from an iterable to an iterator. It keeps nothing between calls, takes its
randomness from `asrdata.rng`, and raises `DataError` for a bad sample.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from asrdata.codec.layout import CodecLayout
from asrdata.errors import ConfigError, DataError, add_note
from asrdata.model.batch import Batch, collate
from asrdata.model.component import Component, Scope, Trait
from asrdata.model.context import current
from asrdata.model.conversation import on_each_clip
from asrdata.model.registry import STAGES, name_of, unwrapped
from asrdata.model.sample import Sample, place
from asrdata.model.source import Layout, Survey
from asrdata.storage.ids import Ids
from asrdata.storage.ranges import Range, Read

StageLike = Callable[[Iterable[Any]], Iterable[Any]]
Groups = Callable[[Sequence[str]], list[Sequence[Sample]]]
"""From the names of some groups of a corpus, such as speakers, to the clips of each."""
_T = TypeVar("_T")


class Decoding(NamedTuple):
    sample_rate: int | None
    channel: int | str
    field: str | None = None
    """The field that holds each row's channel, if `channel` names one."""


class Tokens(NamedTuple):
    """The tokens that a stage makes of codes."""

    layout: CodecLayout
    around: int | None = None
    """How many it adds to `layout.count` for each frame. None if their number cannot be planned."""


class Stage(Component):
    """The base of the built-in stages, which are frozen dataclasses. `in_recipes=True` registers a subclass."""

    def __init_subclass__(cls, in_recipes: bool = False, **options: Any) -> None:
        super().__init_subclass__(**options)
        if in_recipes:
            STAGES.add_built_in(cls)

    on_clips = False
    """Whether it works on audio, and so on each clip of a conversation."""

    @property
    def decoding(self) -> Decoding | None:
        """How it decodes audio, if it does."""
        return None

    @property
    def context_frames(self) -> int | None:
        """How many frames of context it gives the features on each side, if that is its job."""
        return None

    @property
    def makes_tokens(self) -> Tokens | None:
        return None

    @property
    def attaches(self) -> str | None:
        """The field that names a file which it reads. A source may put a member or a cell of that name there."""
        return None

    @property
    def seconds_a_sample(self) -> float | None:
        """About how much of a long row goes into each sample, if it cuts rows up. Windows then hold fewer rows."""
        return None

    @property
    def sought_ids(self) -> Ids | None:
        """The ids among which it looks samples up, if it does. The engine tells of those that match no sample."""
        return None

    def grouped(self, sample: Sample) -> tuple[str, Sample] | None:
        """With the trait `GROUPS`: the name of a sample's group, and the clip to keep in it."""
        return None

    def files_of(self, sample: Sample) -> tuple[str, ...]:
        """The files that it reads for a sample, besides its source."""
        return ()

    def remote_reads(self, sample: Sample) -> Iterable[Range | Read]:
        """For a load stage: what it will read from a server for this planned sample. A wrong guess costs only time."""
        return ()

    def check_after(self, earlier: Component) -> None:
        """Raise a `ConfigError` that says what to move, if it cannot come anywhere after that stage or source."""

    def prepare(self, survey: Survey) -> None:
        """Called before a corpus is read, in order to fail early."""

    def fused(self, earlier: Stage) -> None:
        """Nothing calls it. It stays because it is a released method of the public stages."""

    def source_over(self, source: Layout) -> Layout | None:
        """For a stage that spells out a layout, such as `OpenTar`: the source that does its work on `source`."""
        return None

    def on_shards(self) -> Stage:
        """Itself, or a copy that is fit to receive shards."""
        return self

    def keeping_audio(self) -> Stage:
        """Itself, or a copy that does not drop the audio."""
        return self

    def followed_by(self, later: Stage) -> Stage:
        """Itself, or a copy that plans for what a later stage will do."""
        return self

    def names_of(self, corpus: str | None) -> list[str]:
        """The names by which its `sought_ids` may call that member of a mix."""
        return [corpus] if corpus else []

    def placed(self, cuts: int, members: frozenset[str]) -> Stage:
        """Itself, or a copy that knows how many earlier stages split rows, and the names in the mix that it follows."""
        return self

    def in_plan(self) -> Stage:
        """Itself, or for a load stage that can also be planned, a copy that is."""
        return self

    def before_collate(self) -> Stage:
        """Itself, or a copy that may leave work to `collate`, since nothing else will see its samples."""
        return self

    def collate(self, samples: list[Sample], pad_values: Mapping[str, float]) -> Batch:
        """For a batching stage: its batch, once the samples are loaded."""
        return collate(samples, pad_values)

    def check_batch(self, batch: Batch, samples: list[Sample]) -> None:
        """Raise a `ConfigError` if later stages or the padding have spoilt what it made."""

    def extent(self, batch: list[Sample]) -> tuple[float, float] | None:
        """For a batching stage that does not pad to the longest sample: what a batch holds, and has room for."""
        return None

    def __call__(self, items: Iterable[Any]) -> Iterator[Any]:
        raise NotImplementedError


class SampleStage(Stage):
    """A stage that treats each sample on its own, so that one bad sample costs no other."""

    def apply(self, sample: Sample) -> Sample | None:
        """The sample to pass on, or None to filter it out."""
        raise NotImplementedError

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        context = current()
        apply = functools.partial(context.user_code_runner(), self.apply) if any(self.callables) else self.apply
        on_clips = self.on_clips
        for sample in items:
            try:
                result = on_each_clip(apply, sample) if on_clips and sample.turns else apply(sample)
            except DataError as error:
                context.fail(error, sample)
                continue
            except Exception as error:
                if isinstance(sample, Sample):
                    add_note(error, f"in {self.label}, on {place(sample)}")
                raise
            if result is not None:
                yield result
            elif isinstance(sample, Sample):
                context.report.filtered[context.stage] += 1
            else:
                context.report.notes[f"shard left out by {context.stage}"] += 1


@dataclass(frozen=True)
class UserStage(Stage):
    """A user's callable in a chain."""

    fn: StageLike
    scope: Scope = Scope.ANY

    traits = Trait.UNCOUNTED | Trait.MAY_USE_AUDIO

    @property
    def label(self) -> str:
        return name_of(self.fn)

    @property
    def described_as(self) -> object:
        return self.fn

    def on_shards(self) -> Stage:
        return replace(self, scope=Scope.READ)

    def __call__(self, items: Iterable[Any]) -> Iterator[Any]:
        result = self.fn(items)
        if not isinstance(result, Iterable):
            raise ConfigError(
                f"the stage {self.label} returned {type(result).__name__}, not samples. A stage is a generator "
                "over samples; for a function of one sample, use Map or Filter"
            )
        return iter(result)


def needs_audio(stage: _T) -> _T:
    """Declare that your stage, or the function of a `Map` or `Filter`, is a load stage.

    Use it as a decorator on code that reads or makes audio or features. A load stage runs only in the worker that owns
    the batch. So does any stage after `Decode`.

    `steps_per_epoch` and `num_samples` do not see what a load stage leaves out. Put such a `Map` or `Filter` after
    mixing, shuffling, batching and other filters. Before those it stays in the plan, with a warning, and every worker
    runs it on every row.

    Args:
        stage: A generator function over samples, another callable that is a stage, or a function of one sample.

    Returns:
        The same object, with the attribute `needs_audio` set.

    Examples:
        ```python
        @ad.needs_audio
        def is_audible(sample):
            return sample.audio.abs().max() > 0.01

        batch = next(iter(ad.corpus(".").then(ad.BatchBySize(4), ad.Decode(), ad.Filter(is_audible))))
        ```
    """
    stage.needs_audio = True  # type: ignore[attr-defined]
    return stage


def as_stage(stage: StageLike) -> Stage:
    if isinstance(stage, Stage):
        return stage
    if isinstance(stage, type):
        raise ConfigError(f"{stage.__name__} is a class; pass an instance: {stage.__name__}(...)")
    if not callable(stage):
        raise ConfigError(f"a stage is a callable from an iterable to an iterator, not {stage!r}")
    return UserStage(stage, Scope.LOAD if has_needs_audio(stage) else Scope.ANY)


def has_needs_audio(fn: Callable[..., Any]) -> bool:
    return any(getattr(each, "needs_audio", False) for each in (fn, unwrapped(fn)))
