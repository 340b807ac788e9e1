"""Where a codec's codes lie in a language model's vocabulary."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from asrdata.codec import yue
from asrdata.errors import ConfigError, DataError
from asrdata.validation import check_choice, check_integer, check_number

Integers = NDArray[np.int64]
_MAX_ID = 2**31 - 1
_UNSIGNED = {size: (np.dtype(f"u{size}"), 1 << 8 * size - 1) for size in (1, 2, 4, 8)}


@dataclass(frozen=True)
class CodecLayout:
    """Say where a codec's codes lie in the vocabulary of a language model.

    *Codes* are what a codec gives: integers of shape `(codebooks, frames)`. *Ids*, or tokens, are those codes placed in
    the vocabulary. An id is `first_id`, plus the sizes of all earlier codebooks, plus the code.

    The methods take arrays, tensors or lists. They check every value, and a wrong one is a `DataError` that gives its
    position. Each argument is also an attribute.

    In a recipe, a layout is the name of a YuE codec such as `xcodec`, a mapping such as `{yue: xcodec, count: 1}`, or a
    mapping of the arguments below.

    Args:
        codebook_sizes: The number of codes in each codebook of the codec.
        first_id: The id of code 0 of codebook 0.
        special_tokens: The ids of other tokens, by name. They must lie outside the ids of the codes.
        separator: The tokens that announce this codec, as ids or as names in `special_tokens`.
        frame_rate: The number of frames in a second, if it is known.
        begin: The first codebook to use. Codebooks keep their ids whichever of them are used.
        count: How many consecutive codebooks to use. Without it, all from `begin` on are used.
        name: What the codec is called in messages and in exported files.
        vocab_size: The size of the whole vocabulary. Without it, one more than the highest id.

    Examples:
        ```python
        mimi = ad.CodecLayout([2048] * 8, first_id=32_002, special_tokens={"<SOA>": 32_000, "<EOA>": 32_001})
        assert mimi.vocab_size == 48_386

        xcodec = ad.CodecLayout.yue("xcodec", begin=0, count=2)
        ids = xcodec.to_ids([[1, 2, 3], [4, 5, 6]])
        assert ids.tolist() == [45335, 46362, 45336, 46363, 45337, 46364]
        assert xcodec.to_codes(ids).tolist() == [[1, 2, 3], [4, 5, 6]]
        ```
    """

    codebook_sizes: Sequence[int]
    first_id: int = 0
    special_tokens: Mapping[str, int] = field(default_factory=dict, hash=False, repr=False)
    separator: Sequence[Any] = ()
    frame_rate: float | None = None
    begin: int = 0
    count: int = None  # type: ignore[assignment]
    name: str = "custom"
    vocab_size: int = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if (
            isinstance(self.codebook_sizes, str)
            or not isinstance(self.codebook_sizes, Sequence)
            or not self.codebook_sizes
        ):
            raise ConfigError(f"codebook_sizes must be a list such as [2048, 2048], not {self.codebook_sizes!r}")
        if not isinstance(self.special_tokens, Mapping) or not isinstance(self.separator, list | tuple):
            raise ConfigError("special_tokens maps names to ids, and separator is a list")
        for size in self.codebook_sizes:
            check_integer("a codebook's size", size, least=1)
        end = sum(self.codebook_sizes)
        check_integer("first_id", self.first_id, least=0, most=_MAX_ID - end)
        check_integer("begin", self.begin, least=0, most=len(self.codebook_sizes) - 1)
        left = len(self.codebook_sizes) - self.begin
        check_integer("count", count := left if self.count is None else self.count, least=1, most=left)
        if self.frame_rate is not None:
            check_number("frame_rate", self.frame_rate, above=0)
        specials = [self.special_id(token) for token in (*self.special_tokens.values(), *self.separator)]
        least_size = max([self.first_id + end - 1, *specials]) + 1
        check_integer("vocab_size", size := self.vocab_size or least_size, least=least_size)
        settled = {"codebook_sizes": tuple(self.codebook_sizes), "special_tokens": dict(self.special_tokens)}
        separator = tuple(map(self.special_id, self.separator))
        vars(self).update(settled, count=count, vocab_size=size, separator=separator)

    @classmethod
    def yue(cls, name: str, begin: int = 0, count: int | None = None) -> CodecLayout:
        """Return the layout of one of the codecs in YuE's vocabulary.

        It has YuE's special tokens and separator, and a `frame_rate` where YuE states one.

        Args:
            name: `dac16k`, `dac44k`, `xcodec`, `mert`, `hubert`, `semantic/s`, `semantic/a` or `semanticodec`.
            begin: The first codebook to use.
            count: How many consecutive codebooks to use. Without it, all from `begin` on are used.
        """
        check_choice("YuE codec", name, yue.CODECS)
        sizes, first_id, separator, rate = yue.CODECS[name]
        chosen: dict[str, Any] = {"begin": begin, "count": count}
        return cls(sizes, first_id, yue.SPECIAL_TOKENS, separator, rate, **chosen, name=name, vocab_size=yue.VOCAB_SIZE)

    @classmethod
    def yue_candidates(cls, ids: Any) -> list[str]:
        """Return the names of the YuE codecs whose range of ids holds all of `ids`.

        The ranges overlap, so there may be two.

        Args:
            ids: Ids of codes, without special tokens, in any shape.
        """
        values = _integers("ids", ids)
        ends = {name: (c.first_id, c.first_id + sum(c.codebook_sizes)) for name, c in yue.CODECS.items()}
        return [name for name, (low, high) in ends.items() if ((low <= values) & (values < high)).all()]

    def special_id(self, token: str | int) -> int:
        """Return the id of a special token.

        Args:
            token: A name in `special_tokens`, or an id, which must lie outside the ids of the codes.
        """
        if isinstance(token, str):
            check_choice("special token", token, self.special_tokens)
            return self.special_tokens[token]
        check_integer("a special token's id", token, least=0, most=_MAX_ID)
        if 0 <= token - self.first_id < sum(self.codebook_sizes):
            raise ConfigError(f"the special token {token} lies among the ids of the codes")
        return int(token)

    def to_ids(self, codes: Any, flatten: bool = True) -> Integers:
        """Turn codes into ids.

        Args:
            codes: Integers of shape `(codebooks, frames)`. Exactly `count` rows are the codebooks in use. More rows
                are the codec's codebooks from the first on.
            flatten: Whether to give one sequence, frame by frame. Otherwise the shape is `(count, frames)`.

        Returns:
            The ids, as an int64 array.
        """
        rows = self._as_rows("codes", _integers("codes", codes))
        first = self.begin if len(rows) == self.count else 0
        if not first + len(rows) >= self.begin + self.count or len(rows) > len(self.codebook_sizes):
            raise self._wrong_shape("codes", rows)
        if at := _outside(rows, self.codebook_sizes[first : first + len(rows)]):
            last = self.codebook_sizes[first + at[0]] - 1
            raise DataError(
                f"code {rows[at]} at codebook {first + at[0]}, frame {at[1]} is outside 0 to {last}", reason="bad code"
            )
        ids: Integers = rows[self.begin - first : self.begin - first + self.count].astype(np.int64)
        ids += self._offsets
        return ids.T.ravel() if flatten else ids

    def to_codes(self, ids: Any) -> Integers:
        """Turn ids back into codes.

        Args:
            ids: Either form that `to_ids` gives: one sequence, or the shape `(count, frames)`.

        Returns:
            An int64 array of shape `(count, frames)`.
        """
        values = _integers("ids", ids)
        if (flat := values.ndim < 2) and values.size % self.count:
            raise DataError(f"{values.size} ids are not whole frames of {self.count} codebooks", reason="bad ids")
        rows = values.reshape(-1, self.count).T if flat else self._as_rows("ids", values)
        if len(rows) != self.count:
            raise self._wrong_shape("ids", rows)
        codes: Integers = np.subtract(rows, self._offsets, dtype=np.int64, casting="unsafe", order="C")
        if at := _outside(codes, self.codebook_sizes[self.begin : self.begin + self.count]):
            low, book = self._offsets[at[0], 0], self.begin + at[0]
            raise DataError(
                f"id {rows[at]} at position {at[1] * self.count + at[0] if flat else at} is not in codebook {book} of "
                f"{self.name}, which is {low} to {low + self.codebook_sizes[book] - 1}",
                reason="bad ids",
            )
        return codes

    @functools.cached_property
    def _offsets(self) -> Integers:
        return np.cumsum([self.first_id, *self.codebook_sizes])[self.begin : self.begin + self.count, None]

    def _as_rows(self, what: str, values: NDArray[Any]) -> NDArray[Any]:
        if values.ndim == 2:
            return values
        if values.ndim == 1 and (self.count == 1 or not values.size):
            return values.reshape(self.count, values.size)
        if values.ndim > 2 and set(values.shape[:-2]) == {1}:  # an encoder's batch of one
            return values.reshape(values.shape[-2:])
        raise self._wrong_shape(what, values)

    def _wrong_shape(self, what: str, values: NDArray[Any]) -> DataError:
        hint = ""
        if values.ndim == 2 and self.count <= values.shape[1] <= len(self.codebook_sizes) and len(values) > self.count:
            hint = ". They look transposed: pass their .T"
        elif values.ndim == 2 and values.shape[1] == self.count:
            hint = ". They may be transposed"
        elif values.ndim == 2 and 0 < len(values) < self.count:
            hint = f". For these, give the layout count={len(values)}"
        return DataError(
            f"{what} of shape {values.shape} are not (codebooks, frames) for codebooks {self.begin} to "
            f"{self.begin + self.count - 1} of the {len(self.codebook_sizes)} of {self.name}{hint}",
            reason="bad shape",
        )


def as_layout(value: object) -> CodecLayout:
    """From a recipe: a YuE codec's name, `{yue: name, begin: ..., count: ...}`, or the arguments of a custom one."""
    if isinstance(value, CodecLayout):
        return value
    if isinstance(value, str):
        return CodecLayout.yue(value)
    if not isinstance(value, Mapping) or not {"yue", "codebook_sizes"} & set(value):
        raise ConfigError(f"a layout is a CodecLayout, a YuE codec's name, or has yue or codebook_sizes; got {value!r}")
    known = ["yue", "begin", "count"] if "yue" in value else [each.name for each in dataclasses.fields(CodecLayout)]
    for key in value:
        check_choice("argument of the layout", key, known)
    if "yue" in value:
        return CodecLayout.yue(value["yue"], value.get("begin", 0), value.get("count"))
    return CodecLayout(**value)


def _integers(what: str, values: Any) -> NDArray[Any]:
    if type(values) is np.ndarray and values.dtype.kind == "i" and values.dtype.isnative:
        return values
    try:
        array = values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)
    except (ValueError, TypeError) as error:
        raise DataError(f"{what} are not a rectangular array of integers: {error}", reason="bad shape") from None
    if array.dtype.kind in "iu":
        return array if array.dtype.isnative else array.astype(np.int64)
    if not array.size:
        return array.astype(np.int64)
    index = int((array != np.floor(array)).argmax()) if array.dtype.kind == "f" else 0  # a fraction, if there is one
    at = tuple(map(int, np.unravel_index(index, array.shape)))
    raise DataError(
        f"{what} must be integers, not {array.dtype}: at {at} is {array.item(index)!r:.80}", reason="bad type"
    )


def _outside(rows: NDArray[Any], sizes: Sequence[int]) -> tuple[int, int] | None:
    """The row and frame of the earliest value that is not below its row's size, or is negative."""
    # Read as unsigned, a negative value is a large one, so that one pass settles the usual case.
    unsigned, half = _UNSIGNED[rows.itemsize]
    if not rows.size or (highest := int(np.maximum.reduce(rows.view(unsigned), None))) < min(*sizes, half):
        return None
    if highest < half and (rows.max(axis=1) < sizes).all():
        return None
    found = np.argwhere(((rows < 0) | (rows >= np.array(sizes)[:, None])).T).tolist()
    return (found[0][1], found[0][0]) if found else None
