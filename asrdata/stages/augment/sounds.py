"""A second corpus, of noises or impulse responses, from which a stage draws at random."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from asrdata.errors import ConfigError, DataError, StorageError
from asrdata.model.context import current
from asrdata.model.sample import Sample, place
from asrdata.model.stage import Stage
from asrdata.randomness import keyed
from asrdata.stages.augment.base import random_fraction, random_integer
from asrdata.stages.decode import BYTES_A_SECOND, Decode
from asrdata.stages.duration import with_duration
from asrdata.stages.edits import edited
from asrdata.stages.edits.steps import Cut, resampled
from asrdata.stages.inputs import audio_of
from asrdata.storage.ranges import Read
from asrdata.storage.settings import settings

_TRIES = 10
_SPARE_SECONDS = 0.01
"""Read in addition, so that rounding never leaves a long clip too short."""


class Sound(NamedTuple):
    """What a draw gives."""

    clip: Sample
    """Its offset is where `audio` starts in the recording."""
    audio: torch.Tensor


@functools.singledispatch
def plan_of(corpus: object, name: str) -> tuple[Iterable[Sample], list[Stage]]:
    """The samples that a pipeline plans, and its load stages. The engine, which lies above, registers `Pipeline`."""
    raise ConfigError(f"{name} must be a Pipeline, such as nemo(manifest), not {corpus!r:.80}")


class Sounds:
    """The clips of a pipeline. Each process lists them all once, and decodes a clip only when it is drawn."""

    def __init__(self, name: str, corpus: Any, channel: int | str) -> None:
        self._name = name
        clips, load_stages = plan_of(corpus, name)
        if others := [stage.label for stage in load_stages if not stage.decoding]:
            raise ConfigError(
                f"the pipeline for {name} is decoded only where it is drawn from, so it can have no stage but Decode "
                f"after its plan: take {others[0]} out, or move it before Decode"
            )
        channels = {stage.decoding.channel for stage in load_stages if stage.decoding} or {channel}
        if len(channels) > 1 or "all" in channels:
            raise ConfigError(f"the pipeline for {name} must decode one channel, the same in all its corpora")
        self._planned, self._channel = clips, channels.pop()

    @functools.cached_property
    def clips(self) -> list[Sample]:
        """All the clips, sorted so that a draw does not depend on the order in which they were read."""
        self._listed_under = settings()
        clips = sorted(self._planned, key=lambda clip: (clip.id, clip.offset or 0))
        if not clips:
            raise DataError(f"the pipeline for {self._name} has no sample")
        return clips

    @functools.cached_property
    def identity(self) -> str:
        rows = [(clip.id, clip.offset, clip.duration) for clip in self.clips]
        return f"{self._name} #{keyed(self._channel, *rows):016x}"

    def draw(self, key: int, rate: int, length: int, *, anywhere: bool) -> Sound:
        """Read up to `length` mono samples of a random clip, from its start or `anywhere`. Silence is drawn again."""
        try:
            return self._draw(key, rate, length, anywhere)
        except StorageError:
            if self._listed_under is settings():
                raise
        del self.clips  # they were listed in an earlier epoch, and a file may have changed since
        return self._draw(key, rate, length, anywhere)

    def _draw(self, key: int, rate: int, length: int, anywhere: bool) -> Sound:
        seconds = length / rate + _SPARE_SECONDS
        for attempt in range(_TRIES):
            clip, cut = self._drawn(key, attempt, seconds, anywhere)
            try:
                part = edited(with_duration(clip)[0], cut)
                audio = self._read(part, rate)[:length]
            except DataError as error:
                current().fail(error, f"{self._name} from {place(clip)}", rows=0)
                continue
            if 0 < float(torch.linalg.vector_norm(audio)) < torch.inf:
                return Sound(part, audio)
        raise DataError(
            f"{_TRIES} draws in a row from {self._name} were silent or bad, the last from {place(clip)}",
            reason=f"no usable {self._name}",
        )

    @functools.cached_property
    def is_remote(self) -> bool:
        return any(clip.source and clip.source.is_remote for clip in self.clips)

    def remote_read(self, key: int, seconds: float, *, anywhere: bool) -> Read:
        """The first attempt of `draw`, a little wider, since the exact length is not known before decoding."""
        clip, cut = self._drawn(key, 0, seconds + 5 * _SPARE_SECONDS, anywhere)
        size = round(BYTES_A_SECOND * min(seconds, clip.duration or seconds))
        return Read(lambda: Decode(channel=self._channel).apply(edited(with_duration(clip)[0], cut)), size)

    def _drawn(self, key: int, attempt: int, seconds: float, anywhere: bool) -> tuple[Sample, Cut]:
        clip = self.clips[random_integer(len(self.clips) - 1, key, attempt, "clip")]
        return clip, Cut(seconds, random_fraction(key, attempt, "part") if anywhere else 0.0)

    def _read(self, clip: Sample, rate: int) -> torch.Tensor:
        if clip.audio is None:
            clip = Decode(rate, self._channel).apply(clip)
        audio, own_rate = audio_of(clip, self._name)
        if audio.ndim > 1:
            audio = audio[self._channel] if isinstance(self._channel, int) else audio.mean(0)
        return resampled(audio.float().numpy(force=True), own_rate, rate)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("clips", "_listed_under")}

    def __repr__(self) -> str:
        return f"<{self._name}>"
