"""Changing the length of clips. Before `Decode` that is only planned, so batches are made of the new lengths.

`Decode` then makes the edits in the order given. It reads only the span that is kept, and changes the speed and the
rate in one resampling.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from asrdata.errors import ConfigError
from asrdata.model.component import Component, Scope, Trait
from asrdata.model.conversation import check_is_clip
from asrdata.model.sample import Sample
from asrdata.stages.augment.base import Augmentation, check_is_audio
from asrdata.stages.duration import with_duration
from asrdata.stages.edits import edited
from asrdata.stages.edits.steps import Pad, Speed
from asrdata.validation import check_number

_MOST_SECONDS = 86_400
Seconds = Annotated[float, Meta(ge=0.01, le=_MOST_SECONDS)]
_SHARE_BEFORE = {"right": 0.0, "both": 0.5, "left": 1.0}


@dataclass(frozen=True)
class _ChangesLength(Augmentation):
    traits = Trait.AUGMENTS | Trait.ONE_TO_ONE | Trait.CHANGES_LENGTH

    def check_after(self, earlier: Component) -> None:
        if Trait.BUDGETS_SECONDS in earlier.traits:
            raise ConfigError(
                f"{self.label} changes the durations that {earlier.label} has planned with: "
                f"move {self.label} before {earlier.label}"
            )


def measured(sample: Sample, label: str) -> tuple[Sample, float]:
    """A sample whose audio the stage of that label will edit, and its duration."""
    check_is_clip(sample, label)
    check_is_audio(sample, label)
    if sample.audio is not None and sample.sample_rate:
        return sample, sample.audio.shape[-1] / sample.sample_rate
    return with_duration(sample)


@dataclass(frozen=True)
class ChangesCount(_ChangesLength):
    """A stage that splits or joins samples. It must come early, since batches and saved positions count samples."""

    def check_after(self, earlier: Component) -> None:
        check_count_is_open(self.label, earlier)


def check_count_is_open(label: str, earlier: Component) -> None:
    if earlier.scope in (Scope.BATCH, Scope.LOAD):
        raise ConfigError(
            f"{label} changes the number of samples, which is settled before any is batched or loaded: "
            f"move {label} before {earlier.label}"
        )


@dataclass(frozen=True)
class SpeedPerturb(_ChangesLength, in_recipes=True):
    """Play each clip at a random speed, which changes its tempo and its pitch together.

    Put it before batching. It also works after `Decode`, but not after a stage that batches by duration or cost, or
    after features or codes are made.

    Before `Decode` it changes only `duration` and `offset`, so filters and batches see the new length, and a batch's
    budget holds. `source` stays the original audio, and `offset` counts in the recording at its new speed. A stage of
    your own that sets `offset` or `duration` between this stage and `Decode` is a `ConfigError`.

    Args:
        factors: The speeds, each as likely as any other. Above 1 is shorter and higher.
        probability: The chance that a sample is changed.

    Examples:
        ```python
        train = ad.corpus(".").then(ad.SpeedPerturb([0.9, 1.0, 1.1]), ad.BatchByDuration(20), ad.Decode())
        ```
    """

    factors: Sequence[float] = (0.9, 1.0, 1.1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.factors, Sequence) or not self.factors:
            raise ConfigError(f"factors must be a list of speeds, such as [0.9, 1.0, 1.1], not {self.factors!r}")
        for factor in self.factors:
            check_number("each of factors", factor, least=0.1, most=10)
        object.__setattr__(self, "factors", tuple(self.factors))

    def augment(self, sample: Sample, key: int) -> Sample:
        factor = self.factors[key % len(self.factors)]
        return sample if factor == 1 else edited(measured(sample, self.label)[0], Speed(factor))


@dataclass(frozen=True)
class PadAudio(_ChangesLength, in_recipes=True):
    """Add silence to short clips.

    Put it before batching. It also works after `Decode`. Its place in a chain follows the rules of `SpeedPerturb`.

    Args:
        min_seconds: The duration that shorter clips are padded to.
        side: Where the silence goes: "right", "left", or "both" for half on each side.
        probability: The chance that a sample is changed.
    """

    min_seconds: Annotated[float, Meta(ge=0, le=_MOST_SECONDS)]
    side: Literal["right", "left", "both"] = "right"

    def augment(self, sample: Sample, key: int) -> Sample:
        # Also for a clip that seems long enough, as its duration may be wrong.
        return edited(measured(sample, self.label)[0], Pad(self.min_seconds, _SHARE_BEFORE[self.side]))
