"""The mean and variance of a pipeline's features."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asrdata.engine import Loader, Pass, Pipeline, outline
from asrdata.errors import DataError
from asrdata.features.statistics import Statistics
from asrdata.jobs.outputs import temporary_folder
from asrdata.jobs.parallel_load import parallel_load
from asrdata.jobs.workers import Workers
from asrdata.model.component import Scope
from asrdata.model.conversation import check_is_clip
from asrdata.model.report import Report
from asrdata.model.sample import Sample
from asrdata.model.stage import SampleStage
from asrdata.progress import tracked
from asrdata.stages.frames import own_frames
from asrdata.storage.atomic import TMPDIR_ADVICE, write_errors

_SAMPLES_AT_A_TIME = 16

_Clip = tuple[str, Statistics]


def measure_all(pipeline: Pipeline, workers: int) -> tuple[Statistics, int, Report]:
    """Measure every sample, and return the statistics, the number of samples and the account."""
    shards, reports = Pass.over(pipeline, "measuring without --samples").then(_Measure()).shards(), []

    def clips(folder: Path) -> Generator[_Clip, None, None]:
        loads = parallel_load(shards, _clips, _SAMPLES_AT_A_TIME, Workers(workers), folder, "measuring")
        with closing(loads):
            for batches, report in loads:
                reports.append(report)
                yield from itertools.chain.from_iterable(batches)

    with temporary_folder() as folder, write_errors(folder, TMPDIR_ADVICE), closing(clips(folder)) as measured:
        return _total(measured, lambda: sum(reports, Report()))


def measure_first(pipeline: Pipeline, workers: int, samples: int) -> tuple[Statistics, int, Report]:
    """As `measure_all`, for the first samples that the pipeline delivers, shuffled and mixed as in training."""
    pipeline = pipeline.options(rank=0, world_size=1).then(_Measure())
    batches = Loader(pipeline, workers, batch_size=None if outline(pipeline).batched else _SAMPLES_AT_A_TIME)
    rows = (row for batch in batches if not batch.is_filler for row in zip(batch.ids, batch.fields, strict=True))
    clips = ((name, fields["statistics"]) for name, fields in itertools.islice(rows, samples))
    return _total(tracked(clips, "measuring", samples), pipeline.report)


def _total(clips: Iterable[_Clip], report: Callable[[], Report]) -> tuple[Statistics, int, Report]:
    """Add the clips up one by one in the pipeline's order, so that the number of workers changes no digit."""
    total, count = None, 0
    for name, clip in clips:
        if total and len(clip.mean) != len(total.mean):
            raise DataError(f"{name!r} has {len(clip.mean)} dimensions, and the samples before it {len(total.mean)}")
        total = total + clip if total else clip
        count += 1
    if total is None:
        raise DataError(f"there is nothing to measure: {report()}")
    return total, count, report()


def _clips(samples: list[Sample]) -> list[_Clip]:
    return [(sample.id, sample.fields["statistics"]) for sample in samples]


@dataclass(frozen=True)
class _Measure(SampleStage):
    """Replaces a clip by its statistics, so that a worker has little to send."""

    scope = Scope.LOAD
    stored_name = "asrdata stats"

    def apply(self, sample: Sample) -> Sample:
        check_is_clip(sample, self.label)
        frames = own_frames(sample, self.label).double().numpy(force=True)
        if not len(frames) or not np.isfinite(frames).all():
            raise DataError("its features are empty or not finite", reason="bad features")
        fields = {"statistics": Statistics.of(frames)}
        return Sample(sample.id, fields=fields, origin=sample.origin, is_filler=sample.is_filler)
