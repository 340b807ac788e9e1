"""Operations on padded frames, `(clips, frames, dim)` with lengths. A stage calls them on a batch of one.

No valid frame depends on what the padding holds, and the padding of a result holds anything.
"""

from __future__ import annotations

import torch
from torch import Tensor

_LEAST_VARIANCE = 1e-10


def masked(values: Tensor, lengths: Tensor, fill: float = 0.0) -> Tensor:
    """With `fill` beyond each length, along the second axis."""
    is_padding = torch.arange(values.shape[1], device=values.device) >= lengths[:, None]
    return values.masked_fill(is_padding.view(*is_padding.shape, *[1] * (values.ndim - 2)), fill)


def padded(features: Tensor, n: int) -> Tensor:
    """With `n` frames of zeros at each end. It takes a single clip too."""
    return torch.constant_pad_nd(features, (0, 0, n, n))


def neighbours(features: Tensor, size: int, stride: int = 1) -> Tensor:
    """Each run of `size` frames as one frame, in a view whose rows overlap. It takes a single clip too."""
    dim = features.shape[-1]
    return features.flatten(-2).unfold(-1, size * dim, stride * dim)


def deltas(features: Tensor, lengths: Tensor, n: int) -> Tensor:
    """The slope of a line through each frame and `n` neighbours a side."""
    frames, scale = features.shape[1], n * (n + 1) * (2 * n + 1) / 3
    wide, slopes = _extended(features, lengths, -n, frames + n), torch.zeros_like(features)
    for k in range(1, n + 1):
        slopes.add_(wide.narrow(1, n + k, frames) - wide.narrow(1, n - k, frames), alpha=k / scale)
    return slopes


def stacked(features: Tensor, lengths: Tensor, size: int, stride: int) -> Tensor:
    """`size` frames around every `stride`-th one."""
    first, last = -((size - 1) // 2), (features.shape[1] - 1) // stride * stride
    return neighbours(_extended(features, lengths, first, first + last + size), size, stride).contiguous()


def standardized(features: Tensor, lengths: Tensor, variance: bool) -> Tensor:
    """By each clip's own statistics."""
    centred, count = _centred(features, lengths), lengths.clamp(min=1)[:, None, None]
    return centred * inverse_deviation(centred.square().sum(1, keepdim=True) / count) if variance else centred


def studentized(features: Tensor, lengths: Tensor, offset: float) -> Tensor:
    """By each clip's own mean, and by `offset` more than the deviation that has one frame fewer as its divisor."""
    centred, count = _centred(features, lengths), (lengths - 1).clamp(min=1)[:, None, None]
    variance = centred.square().sum(1, keepdim=True) / count
    return centred / (variance.clamp(min=1e-30).sqrt() + offset)  # the root of zero has no gradient


def inverse_deviation(variance: Tensor) -> Tensor:
    """A dimension that does not vary is left unscaled."""
    return variance.masked_fill(variance < _LEAST_VARIANCE, 1).rsqrt()


def _centred(features: Tensor, lengths: Tensor) -> Tensor:
    shifted = masked(features - features[:, :1], lengths)  # so that a constant gives exactly zero
    return masked(shifted - shifted.sum(1, keepdim=True) / lengths.clamp(min=1)[:, None, None], lengths)


def _extended(features: Tensor, lengths: Tensor, start: int, stop: int) -> Tensor:
    """Frames `start` to `stop`, with each clip's first and last repeated beyond its ends."""
    clips, frames, dim = features.shape
    rows = torch.arange(start, stop, device=features.device).minimum(lengths[:, None] - 1).clamp(min=0)
    rows += torch.arange(clips, device=features.device)[:, None] * frames
    return features.reshape(-1, dim).index_select(0, rows.flatten()).view(clips, stop - start, dim)
