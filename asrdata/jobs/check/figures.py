"""What a corpus holds."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from asrdata.jobs.check.clips import Clip
from asrdata.model.sample import Sample

_LONGEST_LANGUAGE = 40


@dataclass
class Tally:
    """Clips and their seconds, by some value."""

    clips: Counter[Any] = field(default_factory=Counter)
    seconds: Counter[Any] = field(default_factory=Counter)

    def add(self, value: object, seconds: Any) -> None:
        if value is not None:
            self.clips[value] += 1
            self.seconds[value] += seconds

    def update(self, other: Tally) -> None:
        self.clips.update(other.clips)
        self.seconds.update(other.seconds)

    def as_list(self) -> list[dict[str, Any]]:
        """The most frequent first."""
        return [{"value": v, "clips": n, "hours": self.seconds[v] / 3600} for v, n in self.clips.most_common()]


@dataclass
class Figures:
    """Over the clips that could be read, whether good or not."""

    seconds: float = 0
    with_text: int = 0
    hundredths: Counter[int] = field(default_factory=Counter)
    """Clips by their duration, in whole hundredths of a second."""
    sample_rates: Tally = field(default_factory=Tally)
    channels: Tally = field(default_factory=Tally)
    languages: Tally = field(default_factory=Tally)

    @property
    def clips(self) -> int:
        return self.hundredths.total()

    def add(self, sample: Sample, clip: Clip) -> None:
        if (seconds := clip.seconds) is None:
            return
        self.seconds += seconds
        self.with_text += bool(sample.text)
        self.hundredths[round(seconds * 100)] += 1
        self.sample_rates.add(clip.sample_rate, seconds)
        self.channels.add(clip.channels, seconds)
        self.languages.add(str(sample.language)[:_LONGEST_LANGUAGE] if sample.language else None, seconds)

    def update(self, other: Figures) -> None:
        self.seconds += other.seconds
        self.with_text += other.with_text
        self.hundredths.update(other.hundredths)
        self.sample_rates.update(other.sample_rates)
        self.channels.update(other.channels)
        self.languages.update(other.languages)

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
            "sample_rates": self.sample_rates.as_list(),
            "channels": self.channels.as_list(),
            "languages": self.languages.as_list(),
        }
