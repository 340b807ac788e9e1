"""The spectral core in torch, for a padded batch on any device."""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from asrdata.features.frames import masked
from asrdata.features.framing import Ends, Framing
from asrdata.features.spectrum import Doubles, Spectrum


def on_device(array: Doubles, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # it is kept, and a later call may need gradients
        return torch.tensor(array, dtype=torch.float32, device=device)


@functools.lru_cache
def _constants(spectrum: Spectrum, device: torch.device) -> tuple[Tensor, Tensor, Tensor | None]:
    cepstrum = None if spectrum.cepstrum is None else on_device(spectrum.cepstrum, device)
    return on_device(spectrum.window, device), on_device(spectrum.filters.T, device), cepstrum


def batch_spectra(spectrum: Spectrum, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """`(clips, frames, dim)`, and the frames of each clip: none for one that is too short."""
    window, filters, cepstrum = _constants(spectrum, audio.device)
    frames, counts = _frames(spectrum.framing, audio, lengths)
    if spectrum.center:
        frames = frames - frames.mean(-1, keepdim=True)
    signal = frames
    if spectrum.emphasis:
        signal = frames.sub(torch.cat([frames[..., :1], frames[..., :-1]], -1), alpha=spectrum.emphasis)
    bins = torch.fft.rfft(signal * window, spectrum.fft_size)
    powers = bins.real.square() + bins.imag.square()
    energies = ((powers + spectrum.root_offset).sqrt() if spectrum.root_offset else powers) @ filters
    if spectrum.frame_energy:
        energies = torch.cat([energies, frames.square().sum(-1, keepdim=True) * spectrum.frame_energy], -1)
    if spectrum.offset:
        energies = energies + spectrum.offset
    logs = energies.masked_fill(energies < spectrum.floor, spectrum.silence).log()
    return logs if cepstrum is None else logs @ cepstrum, counts


def _frames(framing: Framing, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    width = max(audio.shape[1], framing.shortest)
    span, sizes = (framing.count(width) - 1) * framing.step + framing.length, lengths.clamp(min=framing.pad_to)
    if framing.emphasis:
        audio = audio.sub(torch.constant_pad_nd(audio, (1, 0))[:, :-1], alpha=framing.emphasis)
    audio = masked(audio, lengths)
    if framing.ends is Ends.CONSTANT:
        audio = torch.constant_pad_nd(audio, (max(framing.lead, 0), span - framing.lead - audio.shape[1]))
        audio = audio[:, -span:]  # the first frame may start inside the clip, or beyond a short one
    else:
        repeat = int(framing.ends is Ends.SYMMETRIC)
        period = 2 * (sizes[:, None] - 1 + repeat).clamp(min=1)
        places = torch.arange(-framing.lead, span - framing.lead, device=audio.device) % period
        audio = torch.constant_pad_nd(audio, (0, max(width, framing.pad_to) - audio.shape[1]))
        audio = audio.gather(1, places.minimum(period - repeat - places))
    counts = (sizes + framing.surplus) // framing.step
    return audio.unfold(1, framing.length, framing.step), counts * (lengths >= framing.shortest)
