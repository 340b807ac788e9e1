"""Which rows of a lane's open shards have been delivered, in terms that hold for another pipeline too.

A row is known by its shard's place in the order of reading and by its own place in the shard, before any filter.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Mapping

import msgspec
import numpy as np
from numpy.typing import NDArray

from asrdata.errors import ConfigError

MAX_BYTES = 256 << 20
_SMALL_NUMBER = re.compile(r"@(?:0|[1-9]\d{0,3})")


class ShardUse(msgspec.Struct, array_like=True, omit_defaults=True):
    rows: bytes = b""
    """A bit for each row, which is set if all of it is used."""
    pieces: dict[int, bytes | list[str]] = {}
    """For the rows of which only some pieces are used: their names, or a bit for each of `@0`, `@1` and so on."""

    def row_flags(self, size: int) -> NDArray[np.bool_]:
        flags = np.zeros(size, bool)
        given = _unpacked(self.rows)[:size]
        flags[: len(given)] = given
        return flags

    def piece_names(self, row: int) -> set[str]:
        names = self.pieces.get(row, [])
        return {f"@{number}" for number in np.flatnonzero(_unpacked(names))} if isinstance(names, bytes) else set(names)

    def plus(self, flags: NDArray[np.bool_], pieces: Mapping[int, Iterable[str]]) -> ShardUse:
        flags = flags | self.row_flags(len(flags))
        partial = [row for row in sorted({*self.pieces, *pieces}) if row < len(flags) and not flags[row]]
        names = {row: _packed_names(self.piece_names(row).union(pieces.get(row, ()))) for row in partial}
        return ShardUse(np.packbits(flags).tobytes().rstrip(b"\0"), names)


class Standing(msgspec.Struct, array_like=True, omit_defaults=True):
    """Where a sequence of shards stands: that of a part, or of one member of a mix."""

    start: int = 0
    """All the shards before this place are done with."""
    shards: dict[int, ShardUse] = {}


class Used(msgspec.Struct, array_like=True, omit_defaults=True):
    members: dict[str, Standing] = {}
    """By the key of each member of a mix, or for a part under ""."""
    drawn: dict[str, int] = {}
    """How many samples each mix, and each that is nested in it, has drawn."""
    is_exact: bool = True
    """False if a stage has hidden which rows or pieces some sample came from. Such a row counts as unused."""

    @classmethod
    def decode(cls, encoded: bytes) -> Used:
        try:
            return (
                msgspec.msgpack.decode(zlib.decompressobj().decompress(encoded, MAX_BYTES), type=cls)
                if encoded
                else cls()
            )
        except (zlib.error, msgspec.DecodeError) as error:
            raise ConfigError(f"the saved state is damaged, in its record of used rows: {error}") from None

    def encode(self) -> bytes:
        return zlib.compress(msgspec.msgpack.encode(self)) if self != Used() else b""

    @property
    def with_pieces(self) -> set[str]:
        """The names of the members of which some rows are partly used. "" stands for any without a name."""
        keys = (key for key, standing in self.members.items() if any(use.pieces for use in standing.shards.values()))
        return {key.rpartition("/")[0] for key in keys}

    def of_shard(self, member: str, place: int) -> ShardUse | None:
        return standing.shards.get(place) if (standing := self.members.get(member)) else None

    def at(self, starts: Mapping[str, int], drawn: Mapping[str, int]) -> Used:
        """The same, once these members have reached those places. Others keep theirs, in case they return."""
        members = dict(self.members)
        for member, start in starts.items():
            earlier = members[member].shards if member in members else {}
            members[member] = Standing(start, {place: use for place, use in earlier.items() if place >= start})
        return Used(members, {**self.drawn, **drawn})

    def beyond(self, starts: Mapping[str, int], drawn: Mapping[str, int]) -> Used:
        """What a window's cursor, which has those places and counts, does not say."""
        members = {
            name: each for name, each in self.at(starts, {}).members.items() if each.shards or name not in starts
        }
        return Used(members, {name: count for name, count in self.drawn.items() if name not in drawn})


def piece_name(sample_id: str, row_id: str) -> str:
    """What tells a piece from the others of its row: what stages have appended to the row's id, or else its own."""
    return str(sample_id).removeprefix(str(row_id))


def _packed_names(names: set[str]) -> bytes | list[str]:
    if not all(map(_SMALL_NUMBER.fullmatch, names)):
        return sorted(names)
    numbers = [int(name[1:]) for name in names]
    return np.packbits(np.bincount(numbers) > 0).tobytes()


def _unpacked(bits: bytes) -> NDArray[np.uint8]:
    return np.unpackbits(np.frombuffer(bits, np.uint8))
