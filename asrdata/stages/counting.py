"""The base of the stages that make ids of text, and whose numbers a plan may need."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from asrdata.errors import ConfigError, DataError
from asrdata.model.component import Scope, Trait
from asrdata.model.context import current
from asrdata.model.sample import Sample
from asrdata.model.stage import SampleStage, Stage
from asrdata.storage.counts import stored_counts

_T = TypeVar("_T")


class CountsIds(SampleStage):
    """A load stage, unless shuffling, mixing or batching follows it.

    It is then planned: it gives `PlannedIds`, from counts that are stored, and a batch's owner makes the tensors.
    """

    traits = Trait.LABELS
    _is_planned = False

    @property
    def scope(self) -> Scope:  # type: ignore[override]
        return Scope.ANY if self._is_planned else Scope.LOAD

    def in_plan(self) -> Stage:
        planned = copy.copy(self)
        object.__setattr__(planned, "_is_planned", True)
        return planned

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        return self.planned(list(items)) if self._is_planned else super().__call__(items)

    def planned(self, samples: list[Sample]) -> Iterator[Sample]:
        raise NotImplementedError

    @staticmethod
    def passing(fn: Callable[[Sample], _T], samples: list[Sample]) -> list[_T]:
        """What `fn` gives for each sample that it does not find bad."""
        results = []
        for sample in samples:
            try:
                results.append(fn(sample))
            except DataError as error:
                current().fail(error, sample)
        return results

    @staticmethod
    def counts(store: str, digests: Sequence[int], count: Callable[[int], int]) -> list[int | None]:
        """The count for each digest, or None for a bad row. `count` gets the place of one that is not yet stored."""
        places: dict[int, int] = {}

        def count_one(digest: int) -> int | None:
            if not places:
                places.update(zip(digests, range(len(digests)), strict=True))
            try:
                return count(places[digest])
            except DataError:  # it is raised again in its row's turn
                return None

        return list(map(stored_counts(store, digests, count_one).get, digests))

    def check_count(self, found: int, planned: int) -> None:
        if found != planned:
            raise ConfigError(
                f"{self.label} gives {found:,} ids for a row that it gave {planned:,} before. If the tokenizer or "
                "its template draws at random or writes the time, turn that off, and delete the stored counts"
            )
