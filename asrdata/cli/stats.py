"""`asrdata stats`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from asrdata.cli.arguments import Modules, Variables, prepare_recipe
from asrdata.cli.terminal import out, printable, reporting_errors
from asrdata.engine.loader import Loader
from asrdata.errors import DataError
from asrdata.features.statistics import Statistics, check_replaceable, write_statistics
from asrdata.model.batch import Batch
from asrdata.model.sample import Sample
from asrdata.model.stage import SampleStage, Scope
from asrdata.progress import tracked
from asrdata.recipe import read_recipe
from asrdata.stages.frames import own_frames

_SAMPLES_AT_A_TIME = 16


def stats(
    recipe: Annotated[Path, typer.Argument(help="A recipe in YAML.")],
    target: Annotated[Path, typer.Argument(metavar="OUT", help="The JSON file to write.")],
    variables: Variables = None,
    workers: Annotated[int, typer.Option(min=0, help="DataLoader workers.")] = 0,
    samples: Annotated[
        int | None, typer.Option(min=1, help="Use only the first so many that the recipe delivers.")
    ] = None,
    modules: Modules = None,
) -> None:
    """Compute the mean and variance of the features that reach a recipe's last normalize stage, or else its end."""
    with reporting_errors():
        check_replaceable(target)
        pipeline = read_recipe(recipe, prepare_recipe(variables, modules), before="normalize")[0]
        pipeline = (
            pipeline.options(rank=0, world_size=1) if samples else pipeline._single_pass("measuring without --samples")
        )
        pipeline = pipeline.then(_Measure())
        loader = Loader(pipeline, workers, batch_size=None if pipeline._definition.batched else _SAMPLES_AT_A_TIME)
        total, count = None, 0
        # Clips are added one by one in the pipeline's order, so the number of workers changes no digit.
        for name, clip in tracked(itertools.islice(_clips(iter(loader)), samples), "measuring", samples):
            if total and len(clip.mean) != len(total.mean):
                raise DataError(
                    f"{name!r} has {len(clip.mean)} dimensions, and the samples before it {len(total.mean)}"
                )
            total, count = total + clip if total else clip, count + 1
        if total is None:
            raise DataError(f"there is nothing to measure: {pipeline.report()}")
        write_statistics(target, total)
        out.print(printable(pipeline.report()))
        out.print(
            printable(f"wrote {target}: {len(total.mean)} dimensions, {total.frames:,} frames, {count:,} samples")
        )


@dataclass(frozen=True)
class _Measure(SampleStage):
    """Leaves a worker only a clip's statistics to send."""

    scope = Scope.LOAD

    @property
    def label(self) -> str:
        return "asrdata stats"

    def apply(self, sample: Sample) -> Sample:
        frames = own_frames(sample, self.label).double().numpy(force=True)
        if not len(frames) or not np.isfinite(frames).all():
            raise DataError("its features are empty or not finite", reason="bad features")
        fields = {"statistics": Statistics.of(frames)}
        return Sample(sample.id, fields=fields, origin=sample.origin, is_filler=sample.is_filler)


def _clips(batches: Iterator[Batch]) -> Iterator[tuple[str, Statistics]]:
    return (
        (name, fields["statistics"])
        for batch in batches
        if not batch.is_filler
        for name, fields in zip(batch.ids, batch.fields, strict=True)
    )
