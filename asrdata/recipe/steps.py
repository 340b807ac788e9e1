"""The entries of a recipe's `stages` that are no stages: each calls a function on the pipeline before it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from asrdata.engine import Pipeline
from asrdata.model.registry import STAGES
from asrdata.validation import check_choice, check_path


@STAGES.add_built_in
@dataclass(frozen=True)
class Cache:
    """A recipe's `cache` stage, which calls `cached` on the stages before it."""

    path: str
    num_workers: int | None = None

    def __post_init__(self) -> None:
        check_path("path", self.path)


class Selection:
    def of(self, pipeline: Pipeline) -> Pipeline:
        raise NotImplementedError


@STAGES.add_built_in
@dataclass(frozen=True)
class Split(Selection):
    """The part `take` of `Pipeline.split`."""

    shares: Mapping[str, float]
    take: str
    by: str = "id"
    seed: int = 0

    def of(self, pipeline: Pipeline) -> Pipeline:
        parts = pipeline.split(self.shares, by=self.by, seed=self.seed)
        check_choice("part", self.take, parts)
        return parts[self.take]


@STAGES.add_built_in
@dataclass(frozen=True)
class Subset(Selection):
    """`Pipeline.subset`."""

    hours: float
    seed: int = 0

    def of(self, pipeline: Pipeline) -> Pipeline:
        return pipeline.subset(self.hours, seed=self.seed)
