"""Noting in each sample what the augmentations among the load stages draw for it, when a step is replayed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

from asrdata.model.component import Scope, Trait
from asrdata.model.context import current
from asrdata.model.sample import Sample
from asrdata.model.stage import SampleStage, Stage
from asrdata.stages.augment.base import Augmentation

_FIELD = "_drawn"


@dataclass(frozen=True)
class _NoteDraw(SampleStage):
    """It runs just before the augmentation and under its key, since a draw may depend on what the sample then holds."""

    augmentation: Augmentation

    scope = Scope.LOAD
    on_clips = True

    def apply(self, sample: Sample) -> Sample:
        context = current()
        with context.counting_in(context.account.fresh()).active():  # the augmentation counts a bad noise itself
            drawn = context.stage, self.augmentation.drawn(sample)
        return sample.replace(fields={**sample.fields, _FIELD: (*draws_of(sample), drawn)})


def noting_draws(stage: Stage) -> tuple[Stage, ...]:
    """The stages to run in place of one: itself, after another that notes its draws if it makes any on loading."""
    draws = stage.scope is Scope.LOAD and Trait.AUGMENTS in stage.traits
    return (_NoteDraw(cast(Augmentation, stage)), stage) if draws else (stage,)


def draws_of(sample: Sample) -> tuple[tuple[str, str], ...]:
    """The key of each augmentation that a sample has passed, and what it drew."""
    return tuple(sample.fields.get(_FIELD, ()))
