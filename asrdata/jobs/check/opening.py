"""Surveying a pipeline's corpora as training does, but past the files that are missing."""

from __future__ import annotations

import dataclasses
import os
from dataclasses import dataclass
from typing import NamedTuple

from asrdata.engine.chain import Corpus, Link, Links
from asrdata.engine.pipeline import Pipeline
from asrdata.engine.plan.reading import Reader
from asrdata.errors import DataError, StorageError
from asrdata.formats.nemo.join import JoinManifest
from asrdata.formats.nemo.metadata import missing_shards
from asrdata.formats.nemo.pairing import UnpairedError
from asrdata.formats.shared.tars import OpenTar
from asrdata.jobs.workers import Workers
from asrdata.model.context import Context, Survey
from asrdata.model.sample import Origin, RowBlock, Shard
from asrdata.model.stage import Scope, Stage
from asrdata.stages.augment.base import Augmentation
from asrdata.stages.codec.encode import CodecEncode
from asrdata.stages.duration import Truncate
from asrdata.storage.locations import is_local


@dataclass(frozen=True)
class Opened:
    """A surveyed corpus, with all its stages."""

    survey: Survey
    links: Links

    def split(self) -> tuple[Links, Links]:
        """The stages before the first that batches, loads, cuts or augments, whose samples are examined; and the rest.

        A codec's model would cost the time that a check is there to save, so the chain ends before it.
        """
        links = [link for link in self.links if link.stage.scope is not Scope.SHUFFLE]
        links = links[: next((n for n, link in enumerate(links) if isinstance(link.stage, CodecEncode)), None)]
        late = (n for n, link in enumerate(links) if _is_late(link.stage))
        return tuple(links[: (end := next(late, len(links)))]), tuple(links[end:])


class Job(NamedTuple):
    corpus: Opened
    number: int

    @property
    def shard(self) -> Shard:
        return self.corpus.survey.shards[self.number]


def open_shards(pipeline: Pipeline, context: Context, workers: Workers) -> list[Job]:
    """Every shard once, also of a mix. What cannot be opened is failed in the context."""
    jobs: list[Job] = []
    with context.active():
        for corpus in (each for part in pipeline._definition.parts for each in part.per_shard()):
            try:
                opened = _open(corpus, context, workers)
            except DataError as error:
                context.fail(DataError(str(error), reason="unreadable corpus"), rows=0)
            else:
                numbers = [corpus.pin.number] if corpus.pin else range(len(opened.survey.shards))
                jobs += [Job(opened, number) for number in numbers]
    return jobs


def place_of(shard: Shard) -> Origin:
    return Origin(manifest=shard.path) if isinstance(shard, RowBlock) else Origin(shard.path)


def _open(corpus: Corpus, context: Context, workers: Workers) -> Opened:
    if corpus.pin:
        return Opened(Reader(corpus, ()).survey, corpus.links)
    survey, links = Survey(corpus.list_shards(), workers=workers), []
    for stage, key in corpus.links:
        if isinstance(stage, JoinManifest):
            stage = _paired(stage, survey, context)
            context.findings += missing_shards(shard.path for shard in survey.shards)
        elif not isinstance(stage, OpenTar):  # a missing tar is found by reading it, so that its rows are named
            _prepare(stage, survey, context)
        links.append(Link(stage, key))
    return Opened(survey, tuple(links))


def _prepare(stage: Stage, survey: Survey, context: Context) -> None:
    try:
        stage.prepare(survey)
    except StorageError:
        absent = {shard.path for shard in survey.shards if not isinstance(shard, RowBlock) and _is_absent(shard.path)}
        if len(absent) in (0, len(survey.shards)):
            raise
        for path in sorted(absent):
            context.fail(DataError("there is no such file", reason="missing file"), Origin(path), rows=0)
        survey.shards = [shard for shard in survey.shards if shard.path not in absent]
        stage.prepare(survey)


def _paired(join: JoinManifest, survey: Survey, context: Context) -> JoinManifest:
    """The shards gain the tars that only rows know of, and lose those that have no manifest."""
    if present := [path for path in join.files if not _is_absent(path)]:
        for path in filter(_is_absent, join.files):
            context.fail(DataError("there is no such file", reason="missing file"), Origin(manifest=path), rows=0)
        join = dataclasses.replace(join, manifest=present) if len(present) < len(join.files) else join
    settled: set[str] = set()
    while True:
        try:
            join.prepare(survey)
            return join
        except UnpairedError as error:
            spare = set(error.spare)
            kept = [shard for shard in survey.shards if shard.path not in spare]
            if not kept or not all(map(_is_absent, error.absent)) or settled & {*spare, *error.absent}:
                raise  # the files are there, and the pipeline names the wrong ones
            for tar in error.spare:
                context.fail(DataError("no row belongs to it", reason="tar without rows"), Origin(tar), rows=0)
            survey.shards = [*kept, *map(Shard, error.absent)]
            settled |= {*spare, *error.absent}


def _is_absent(location: str) -> bool:
    return is_local(location) and not os.path.exists(location)


def _is_late(stage: Stage) -> bool:
    return stage.scope in (Scope.BATCH, Scope.LOAD) or isinstance(stage, Truncate | Augmentation)
