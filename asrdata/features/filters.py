"""Mel filters that are triangles in hertz, as those of librosa and torchaudio are."""

from __future__ import annotations

from typing import Literal

import numpy as np

from asrdata.features.spectrum import Doubles, triangles

MelScale = Literal["htk", "slaney"]


def mel_filters(count: int, band: Doubles, frequencies: Doubles, scale: MelScale, unit_area: bool) -> Doubles:
    """`(count, frequencies)`, evenly spaced in mels between the two ends of `band`. Each has an area or a peak of 1."""
    edges = _slaney_edges(band, count + 2) if scale == "slaney" else _htk_edges(band, count + 2)
    filters, areas = triangles(edges, frequencies), (edges[2:] - edges[:-2])[:, None] / 2
    return filters / areas if unit_area else filters


def _slaney_edges(band: Doubles, count: int) -> Doubles:
    """Slaney's scale is linear up to 1 kHz, which is 15 mels, and then grows by 6.4 times in 27 mels."""
    low, high = (hz * 15 / 1000 if hz < 1000 else 15 + 27 * np.log(hz / 1000) / np.log(6.4) for hz in band)
    mels = np.linspace(low, high, count)
    edges: Doubles = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    return edges


def _htk_edges(band: Doubles, count: int) -> Doubles:
    low, high = band
    edges: Doubles = np.geomspace(700 + low, 700 + high, count) - 700
    return edges
