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
    """Read the shards in a new order in each epoch, and shuffle the samples of each window.

    It goes before `Decode` and the other load stages. After a batching stage it shuffles whole batches.

    If the shards are sorted by speaker or by source, a window holds few of those, and so does a step. `reach="corpus"`
    then draws every window from all the rows, through an index that is built on first use:

    - All the guarantees still hold, and resuming still plans one window.
    - Planning is slower. Reads go all over the corpus, which suits an SSD or an object store better than a spinning
      disk.
    - It acts first, wherever it stands in the chain. In `a + b` or a mix, each corpus has an index of its own.
    - The audio must have an address at which it can be found again: loose files, or uncompressed tars that are local or
      at a URL. Streams, the shard cache, feature caches, codec files and audio in memory are refused. For those, raise
      the option `window_rows`.
    - Fields that are not plain values, such as dates, are refused. So is a stage of your own that reads shards: write
      that as a `Source`.

    Args:
        samples: Whether to shuffle the samples too. False shuffles only the order of the shards.
        reach: "window" shuffles the rows within each window, and "corpus" shuffles all the rows.

    Examples:
        ```python
        train = ad.corpus(".").then(ad.Shuffle(reach="corpus"), ad.BatchByDuration(10), ad.Decode())
        print(next(iter(train)).ids)
        ```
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
