"""Shuffling."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from asrdata.checks import check_flag
from asrdata.context import current
from asrdata.randomness import shuffled
from asrdata.stage import Scope, Stage

_T = TypeVar("_T")


@dataclass(frozen=True)
class Shuffle(Stage):
    """Read the shards in a new order each epoch, and shuffle the samples of each window.

    `samples=False` shuffles the shards alone. After a batching stage it shuffles whole batches.
    """

    samples: bool = True

    scope = Scope.SHUFFLE

    def __post_init__(self) -> None:
        check_flag("samples", self.samples)

    def __call__(self, items: Iterable[_T]) -> Iterator[_T]:
        yield from shuffled(list(items), current().window_key()) if self.samples else items
