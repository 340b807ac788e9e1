"""Neural codecs from `transformers`, behind one interface."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from asrdata.dependencies import require
from asrdata.errors import ConfigError, DataError

_KINDS = ("mimi", "dac", "encodec", "xcodec")
_CONTEXT_SECONDS = 10, 2
"""What a chunk of a long recording is given to hear before and after it."""


class Encoder:
    def __init__(self, model: Any) -> None:
        self.model, config = model.eval(), model.config
        self._kind = config.model_type
        if self._kind not in _KINDS:
            raise ConfigError(f"a {self._kind} model is not one of {', '.join(_KINDS)}; pass a function that runs it")
        if (
            getattr(config, "audio_channels", 1) != 1
            or getattr(config, "chunk_length_s", None)
            or getattr(config, "normalize", False)
        ):
            raise ConfigError("only mono codecs that neither chunk nor normalise their input are supported")
        self.sample_rate = config.sample_rate if self._kind == "xcodec" else config.sampling_rate
        if self._kind == "mimi":
            self.hop = round(self.sample_rate / config.frame_rate)
        else:
            self.hop = math.prod(config.downsampling_ratios) if self._kind == "dac" else config.hop_length
        self.codebooks = config.n_codebooks if self._kind == "dac" else config.num_quantizers

    @torch.no_grad()
    def encode(self, audio: torch.Tensor, codebooks: int, chunk_seconds: float) -> torch.Tensor:
        """`(T,)` at the model's rate to `(codebooks, frames)`. One clip at a time, as padding changes codes."""
        if len(audio) < (least := 1 if self._kind in ("mimi", "encodec") else 2 * self.hop):
            raise DataError(f"{len(audio)} samples are too few for the codec, which needs {least}", reason="too short")
        size, before, after = (math.ceil(s * self.sample_rate / self.hop) for s in (chunk_seconds, *_CONTEXT_SECONDS))
        chunks = []
        for frame in range(0, math.ceil(len(audio) / self.hop), size):
            lead = min(frame, before)
            heard = audio[(frame - lead) * self.hop : (frame + size + after) * self.hop]
            codes = self._codes(heard[None, None].to(self.model.device, self.model.dtype), codebooks)
            chunks.append(codes[:, lead : lead + size])
        return torch.cat(chunks, dim=1)

    @torch.no_grad()
    def decode(self, codes: torch.Tensor) -> torch.Tensor:
        codes = codes[None].to(self.model.device, torch.int64)
        if self._kind == "encodec":
            output = self.model.decode(codes[None], [None])
        else:
            output = self.model.decode(audio_codes=codes)
        audio: torch.Tensor = output.audio_values.flatten().float().cpu()
        return audio

    def _codes(self, audio: torch.Tensor, codebooks: int) -> torch.Tensor:
        if self._kind == "mimi":
            options = {"num_quantizers": codebooks}
        elif self._kind == "dac":
            options = {"n_quantizers": codebooks}
        else:  # the codes of a lower bandwidth are the first codebooks of the highest
            options = {"bandwidth": max(self.model.config.target_bandwidths)}
        codes: torch.Tensor = self.model.encode(audio, **options).audio_codes
        return codes.reshape(codes.shape[-2:])[:codebooks]


@functools.cache
def load_encoder(name: str, device: str) -> Encoder:
    """Once in each process. A forked worker inherits what its parent has loaded."""
    load: Callable[..., Any] = require("transformers", "transformers", "CodecEncode").AutoModel.from_pretrained
    try:
        model = load(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot load the codec {name!r}: {error}") from error
    return Encoder(model.to(device))
