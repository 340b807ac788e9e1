"""What a planned sample holds in place of values that are large, or slow to work out."""

from __future__ import annotations

import functools
import operator
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import msgspec
import torch

_T = TypeVar("_T")


class Deferred(msgspec.Struct, Generic[_T], eq=False, gc=False):
    """A `functools.partial` that the garbage collector passes over, since a plan makes several for each row."""

    call: Callable[..., _T]
    args: tuple[Any, ...]

    def __call__(self, *more: Any) -> _T:
        return self.call(*self.args, *more)


class LazySequence(Sequence[_T]):
    """Items that are made whenever they are read."""

    __slots__ = ()

    @abstractmethod
    def load(self) -> Iterable[_T]:
        """Make the items."""

    def __iter__(self) -> Iterator[_T]:
        return iter(_loaded(self.load))

    def __len__(self) -> int:
        return len(_loaded(self.load))

    def __getitem__(self, index: Any) -> Any:
        return _loaded(self.load)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __repr__(self) -> str:
        return repr(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


@functools.lru_cache(maxsize=4)
def _loaded(load: Callable[[], Iterable[Any]]) -> tuple[Any, ...]:
    """The last few are kept, so that a loop over indexes loads them once."""
    return tuple(load())


class PlannedIds(msgspec.Struct, eq=False, gc=False):
    """Stands for tokens or labels whose number is known. Any use but `len` and `shape` works out the tensor.

    `_load` gives the tensors of one sample, and this is the one at `_place`. Loading puts it in the sample.
    """

    _length: int
    _load: Callable[[], list[torch.Tensor]]
    _place: int = 0

    def __len__(self) -> int:
        return self._length

    @property
    def shape(self) -> torch.Size:
        return torch.Size([self._length])

    def tensor(self) -> torch.Tensor:
        tensor: torch.Tensor = _loaded(self._load)[self._place]
        return tensor

    def __getattr__(self, name: str) -> Any:
        return getattr(self.tensor(), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return torch.as_tensor, (self.tensor(),)

    @classmethod
    def __torch_function__(cls, fn: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        return fn(*(each.tensor() if isinstance(each, cls) else each for each in arguments), **(keywords or {}))


def _on_tensor(fn: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: fn(self.tensor(), *others)


for _name in "getitem", "contains", "eq", "ne", "lt", "le", "gt", "ge", "add", "sub":  # Python seeks these on the class
    setattr(PlannedIds, f"__{_name}__", _on_tensor(getattr(operator, _name)))
