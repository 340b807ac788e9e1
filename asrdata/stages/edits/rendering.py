"""Reading a recording with as many of its edits as one seek and one resampling can do."""

from __future__ import annotations

import torch

from asrdata.audio.decode import Frames, read_frames, read_resampled, select_channel
from asrdata.audio.recording import Recording
from asrdata.stages.edits.steps import Cut, Edit, Speed, resampled


def take_leading(edits: list[Edit], frames: Frames, rate: int) -> tuple[Frames, float]:
    """Remove the leading cuts and changes of speed from `edits`. Return the frames that they keep, and their speed."""
    speed = 1.0
    while edits and isinstance(edit := edits[0], Cut | Speed):
        if isinstance(edit, Cut):
            frames = edit.kept(frames, rate, speed)
        else:
            speed *= edit.factor
        del edits[0]
    return frames, speed


def read_audio(recording: Recording, frames: Frames, channel: int | str, rate: int, speed: float) -> torch.Tensor:
    """`channel` is an index, "all", or any other word for the mean."""
    if channel == "all":
        return resampled(read_frames(recording, frames), recording.sample_rate, rate, speed)
    index = channel if isinstance(channel, int) else None
    if speed == 1 and (samples := read_resampled(recording, frames, index, rate)) is not None:
        return torch.from_numpy(samples)
    return resampled(select_channel(read_frames(recording, frames), index), recording.sample_rate, rate, speed)
