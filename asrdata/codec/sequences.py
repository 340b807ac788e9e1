"""The sequences that YuE's two stages are trained on."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from asrdata.codec.layout import CodecLayout, Integers
from asrdata.codec.yue import SPECIAL_TOKENS
from asrdata.errors import DataError

FRAME_RATE = 50
STAGE_2_FRAMES = 300
STAGE_2_LEAST_DISTINCT = 25
_STEM_SLACK_FRAMES = 10

FIRST_CODEBOOK, EIGHT_CODEBOOKS = CodecLayout.yue("xcodec", count=1), CodecLayout.yue("xcodec", count=8)
_EOD, _SOA, _EOA, _STAGE_1, _STAGE_2 = (
    SPECIAL_TOKENS[f"<{name}>"] for name in ("EOD", "SOA", "EOA", "stage_1", "stage_2")
)


def side_by_side(ids: list[Integers]) -> Integers:
    """`(frames, tracks)`, from the ids of a mix, or of vocal and instrumental stems."""
    lengths = list(map(len, ids))
    if max(lengths) - min(lengths) > _STEM_SLACK_FRAMES:
        raise DataError(f"its stems have {lengths} frames, more than {_STEM_SLACK_FRAMES} apart", reason="uneven stems")
    return np.stack([each[: min(lengths)] for each in ids], axis=1)


def audio_span(frames: Integers) -> Integers:
    return _joined([_SOA, *FIRST_CODEBOOK.separator], frames.ravel(), [_EOA])


def stage_1(
    header: str,
    sections: Iterable[tuple[str, Integers]],
    reference: Integers | None,
    encode: Callable[[str], list[int]],
) -> list[Integers]:
    """A song's sequences: its header, then each section. Markers are plain text, tokenised on their own."""
    opening = [encode(header)]
    if reference is not None:
        opening += [encode("[start_of_reference]"), audio_span(reference).tolist(), encode("[end_of_reference]")]
    start, end = encode("[start_of_segment]"), encode("[end_of_segment]")
    sequences = [_joined(*opening), *(_joined(start, encode(lyrics), audio_span(ids), end) for lyrics, ids in sections)]
    return [*sequences[:-1], _joined(sequences[-1], [_EOD])]


def stage_2(ids: Integers, teacher_forcing: bool) -> Integers:
    """From the `(8, frames)` ids of one chunk."""
    return _joined([_SOA, _STAGE_1], ids[0], [_STAGE_2], (ids if teacher_forcing else ids[1:]).T.ravel(), [_EOA])


def _joined(*parts: Any) -> Integers:
    return np.concatenate([np.asarray(part, np.int64) for part in parts])
