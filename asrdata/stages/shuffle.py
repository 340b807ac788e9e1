"""Shuffling."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeVar

from asrdata.errors import ConfigError
from asrdata.model.component import Scope, Trait
from asrdata.model.context import current
from asrdata.model.stage import Stage
from asrdata.randomness import shuffled
from asrdata.validation import Flag

_T = TypeVar("_T")


@dataclass(frozen=True)
class Shuffle(Stage, in_recipes=True):
    """Read the shards in a new order each epoch, and shuffle the samples of each window.

    `samples=False` shuffles the shards alone. After a batching stage it shuffles whole batches.
    `reach="corpus"` draws each window from all the rows, through an index that is built on first use.
    """

    samples: Flag = True
    reach: Literal["window", "corpus"] = "window"

    scope = Scope.SHUFFLE

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reach == "corpus" and not self.samples:
            raise ConfigError('reach="corpus" shuffles samples, which samples=False forbids')

    @property
    def traits(self) -> Trait:
        return Trait.SHUFFLES_CORPUS if self.reach == "corpus" else Trait.NONE

    def __call__(self, items: Iterable[_T]) -> Iterator[_T]:
        yield from shuffled(list(items), current().window_key()) if self.samples else items
