"""What a corpus holds."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from asrdata.jobs.check.clips import Examined
from asrdata.model.sample import Sample

_LONGEST_LANGUAGE = 40


@dataclass
class Figures:
    """Totals over the clips that could be read, whether good or not."""

    seconds: float = 0
    with_text: int = 0
    hundredths: Counter[int] = field(default_factory=Counter)
    """Clips by their duration, in whole hundredths of a second."""
    clips_by: Counter[tuple[str, object]] = field(default_factory=Counter)
    """Clips by a property and its value, such as `("channels", 2)`."""
    seconds_by: Counter[tuple[str, object]] = field(default_factory=Counter)

    @property
    def clips(self) -> int:
        return self.hundredths.total()

    def add(self, sample: Sample, clip: Examined) -> None:
        if (seconds := clip.seconds) is None:
            return
        self.seconds += seconds
        self.with_text += bool(sample.text or sample.turns)
        self.hundredths[round(seconds * 100)] += 1
        language = str(sample.language)[:_LONGEST_LANGUAGE] if sample.language else None
        for name, value in ("sample_rates", clip.sample_rate), ("channels", clip.channels), ("languages", language):
            if value is not None:
                self.clips_by[name, value] += 1
                self.seconds_by[name, value] += seconds  # type: ignore[assignment]

    def update(self, other: Figures) -> None:
        self.seconds += other.seconds
        self.with_text += other.with_text
        self.hundredths.update(other.hundredths)
        self.clips_by.update(other.clips_by)
        self.seconds_by.update(other.seconds_by)

    def by(self, name: str) -> list[dict[str, Any]]:
        """The values of a property with their clips and hours, the most frequent first."""
        return [
            {"value": value, "clips": clips, "hours": self.seconds_by[name, value] / 3600}
            for (each, value), clips in self.clips_by.most_common()
            if each == name
        ]

    def quantile(self, share: float) -> float:
        """The duration that this share of the clips do not exceed, or 0 without clips."""
        left = share * self.clips
        for hundredths, count in sorted(self.hundredths.items()):
            if (left := left - count) <= 0:
                return hundredths / 100
        return 0.0

    def as_dict(self) -> dict[str, Any]:
        shares = {"shortest": 0, "median": 0.5, "longest": 1}
        return {
            "clips": self.clips,
            "hours": self.seconds / 3600,
            "clips_with_text": self.with_text,
            "seconds": {name: self.quantile(share) for name, share in shares.items()} if self.clips else None,
            "sample_rates": self.by("sample_rates"),
            "channels": self.by("channels"),
            "languages": self.by("languages"),
        }
