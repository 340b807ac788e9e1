"""How a clip is cut into frames."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from asrdata.errors import DataError


class Ends(enum.IntEnum):
    """What lies beyond the ends of a clip, in `numpy.pad`'s words."""

    CONSTANT = 0
    REFLECT = 1
    SYMMETRIC = 2


@dataclass(frozen=True)
class Framing:
    length: int
    step: int
    surplus: int
    """A clip of `n` samples has `(n + surplus) // step` frames."""
    lead: int = 0
    """The first frame starts this far before the clip."""
    ends: Ends = Ends.CONSTANT
    pad_to: int = 0
    """A shorter clip is first filled up with zeros."""
    emphasis: float = 0.0
    """Pre-emphasis over the whole clip, before any padding."""
    shortest: int = 1
    longest: int | None = None

    def count(self, samples: int) -> int:
        """The frames of a clip, which must be neither too short nor too long."""
        if samples < self.shortest:
            raise DataError(f"{samples} samples are too few for one frame of {self.shortest}", reason="too short")
        if self.longest is not None and samples > self.longest:
            raise DataError(
                f"{samples:,} samples do not fit in {self.longest:,}: filter or truncate long clips, "
                "after any stage that joins them or slows them down",
                reason="too long",
            )
        return (max(samples, self.pad_to) + self.surplus) // self.step
