"""From audio to codes."""

from __future__ import annotations

import dataclasses
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from msgspec import Meta
from torch.nn.utils.rnn import pad_sequence

from asrdata.audio.decode import resample
from asrdata.audio.recording import damaged
from asrdata.codec.encoders import Encoder, load_encoder
from asrdata.codec.layout import CodecLayout
from asrdata.errors import ConfigError
from asrdata.model.batch import Batch
from asrdata.model.component import Scope, Trait
from asrdata.model.sample import Sample
from asrdata.model.stage import SampleStage
from asrdata.stages.inputs import audio_of, check_mono
from asrdata.validation import check_integer

_MAX_CODEBOOKS = 64
"""More rows than this are frames, in a transposed array."""


@dataclass(frozen=True)
class CodecEncode(SampleStage, in_recipes=True):
    """Fill `codes` from decoded mono audio, with a neural codec.

    Codes are integers of shape `(codebooks, frames)`. It is a load stage, and resamples the audio to the model's rate.
    Each clip is encoded alone, because padding would change its codes. The model is loaded once, when the stage is
    made, and forked workers inherit it.

    These `transformers` models work. They need `pip install "asrdata[transformers]"`.

    | Model | Tested with |
    |---|---|
    | Mimi | The published `kyutai/mimi`: equal to a direct call, and a round trip of real speech |
    | DAC, EnCodec (mono), X-Codec | Small randomly initialised models only: equal to a direct call |

    X-Codec in `transformers` is not known to give the codes of YuE's own checkpoint.

    To encode on a GPU, end the pipeline with `Decode`, make the stage with `device="cuda"`, and call `encode_batch` in
    the main process. Or keep the stage in the pipeline, and use no workers. Both ways have been run on the CPU only.

    Args:
        model: A name on the Hugging Face Hub, a folder or a `transformers` model. Or your own function from `(T,)`
            audio to `(codebooks, frames)` codes, such as HuBERT with k-means. A recipe names a function that you have
            registered.
        codebooks: How many codebooks to keep, from the first. Without it, all are kept.
        sample_rate: The rate of audio that your own function needs. A `transformers` model has its own.
        device: Where the model runs.
        chunk_seconds: A longer recording is encoded in chunks of this length, each with 10 s of context before it and
            2 s after it. That bounds the memory, but the codes can differ a little from those of one call. Your own
            function always gets the whole clip.
        keep_audio: Keep `audio` beside the codes. Otherwise it is dropped.

    Examples:
        ```py
        codes = ad.corpus(".").then(ad.Decode(), ad.CodecEncode("kyutai/mimi", codebooks=8))
        ```
    """

    model: Any
    codebooks: int | None = None
    sample_rate: Annotated[int, Meta(ge=1000)] | None = field(default=None, kw_only=True)
    device: str = field(default="cpu", kw_only=True, compare=False)
    chunk_seconds: Annotated[float, Meta(gt=0, le=1e6)] = field(default=40, kw_only=True)
    keep_audio: bool = field(default=False, kw_only=True)

    scope = Scope.LOAD
    on_clips = True
    traits = Trait.RUNS_MODEL

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.model, os.PathLike):
            object.__setattr__(self, "model", os.fspath(self.model))
        try:
            torch.empty(0, device=self.device)
        except (RuntimeError, AssertionError, TypeError) as error:
            raise ConfigError(f"the device {self.device!r} cannot be used: {error}") from None
        if isinstance(self.model, torch.nn.Module) and str(self.device) != "cpu":
            self.model.to(self.device)
        if encoder := self._encoder():
            if self.sample_rate not in (None, encoder.sample_rate):
                raise ConfigError(f"the model's rate is {encoder.sample_rate} Hz; sample_rate is for a function")
            object.__setattr__(self, "sample_rate", encoder.sample_rate)
        elif not callable(self.model):
            raise ConfigError(f"model is a name, a folder, a transformers model or a function, not {self.model!r:.80}")
        if self.codebooks is not None:
            check_integer("codebooks", self.codebooks, least=1, most=encoder.codebooks if encoder else _MAX_CODEBOOKS)

    @property
    def files(self) -> tuple[str, ...]:
        folder = Path(self.model).expanduser() if isinstance(self.model, str) else None
        return tuple(sorted(map(str, filter(Path.is_file, folder.glob("*"))))) if folder else ()

    @property
    def callables(self) -> tuple[object, ...]:
        return (self.model,)

    def keeping_audio(self) -> CodecEncode:
        return replace(self, keep_audio=True)

    def apply(self, sample: Sample) -> Sample:
        codes = self.encode(*audio_of(sample, self.label)).cpu()
        return sample.replace(codes=codes, audio=sample.audio if self.keep_audio else None)

    def encode(self, audio: torch.Tensor, sample_rate: int) -> torch.Tensor:
        """Encode one clip.

        Args:
            audio: Mono audio of shape `(T,)`.
            sample_rate: The rate of `audio`, which is resampled if the model needs another.

        Returns:
            Codes of shape `(codebooks, frames)`, on the model's device.
        """
        if not (audio := torch.as_tensor(audio)).isfinite().all():
            raise damaged("the audio holds NaN or infinite samples")
        check_mono(audio, self.label)
        audio = audio.reshape(-1)
        if self.sample_rate not in (None, sample_rate):
            audio = torch.from_numpy(resample(audio.float().numpy(force=True), sample_rate, self.sample_rate or 0))
        if encoder := self._encoder():
            return encoder.encode(audio, self.codebooks or encoder.codebooks, self.chunk_seconds)
        with torch.no_grad():
            codes: torch.Tensor = torch.atleast_2d(torch.as_tensor(self.model(audio.to(self.device))))
        if codes.ndim != 2 or codes.is_floating_point() or not (self.codebooks or 0) <= len(codes) <= _MAX_CODEBOOKS:
            raise ConfigError(
                f"the model gave {codes.dtype} {tuple(codes.shape)}, not ({self.codebooks or 'K'}, T) integers"
            )
        return codes[: self.codebooks].long()

    def encode_batch(self, batch: Batch) -> Batch:
        """Encode each clip of a batch, to the same codes as the stage gives in a pipeline.

        Call it in the main process to encode on a GPU while workers decode the audio.

        Args:
            batch: A batch of mono audio, from a pipeline that ends with `Decode`.

        Returns:
            A copy of the batch, with `codes` and `code_lengths` on the model's device.
        """
        if batch.audio is None or batch.audio_lengths is None or not batch.sample_rate:
            raise ConfigError("encode_batch needs a batch of audio: end the pipeline with Decode")
        clips = zip(batch.audio, batch.audio_lengths.tolist(), strict=True)
        codes = [self.encode(audio[..., :length], batch.sample_rate).T for audio, length in clips]
        lengths = torch.tensor(list(map(len, codes)), device=codes[0].device)
        padded = pad_sequence(codes, batch_first=True).transpose(1, 2)
        return dataclasses.replace(batch, codes=padded, code_lengths=lengths)

    def decode(self, codes: Any) -> torch.Tensor:
        """Turn codes back into audio, for listening.

        It needs a `transformers` model, not your own function.

        Args:
            codes: Integers of shape `(codebooks, frames)`.

        Returns:
            Audio of shape `(T,)`, at the stage's `sample_rate`.
        """
        if (encoder := self._encoder()) is None:
            raise ConfigError("only a transformers model can decode, not a function")
        codes = codes if isinstance(codes, torch.Tensor) else np.asarray(codes)
        given = min(codes.shape[-2], self.codebooks or encoder.codebooks) if codes.ndim > 1 else 1
        sizes = [encoder.model.config.codebook_size] * (self.codebooks or encoder.codebooks)
        layout = CodecLayout(sizes, count=given or 1)
        return encoder.decode(torch.from_numpy(layout.to_codes(layout.to_ids(codes))))

    def _encoder(self) -> Encoder | None:
        if isinstance(self.model, str):
            return load_encoder(os.path.expanduser(self.model), str(self.device))
        return Encoder(self.model) if hasattr(self.model, "config") and hasattr(self.model, "encode") else None
