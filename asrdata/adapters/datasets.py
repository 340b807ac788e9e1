"""A pipeline as a `datasets.IterableDataset`.

Code written against `load_dataset` splits a dataset among ranks and workers itself, by shard. So each shard runs
alone here, with all its stages, as if its process were the whole job.

A sample without audio, features or codes gets a `Decode()`. The column `fields` is a dict of the row's other keys as
JSON has them, with bytes in base64. This module relies on private classes of `datasets`, and is tested with 5.2.
"""

from __future__ import annotations

import copy
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import datasets
import msgspec
import numpy as np
import soundfile
from datasets.iterable_dataset import ExamplesIterable

from asrdata.errors import ConfigError, DataError
from asrdata.model.component import Scope
from asrdata.model.sample import Sample, place
from asrdata.model.stage import SampleStage, Stage
from asrdata.model.tensors import TENSORS
from asrdata.model.timed import fields_to_store
from asrdata.randomness import keyed, shuffled
from asrdata.stages.decode import Decode
from asrdata.stages.edits import has_source


class LoneShard(Protocol):
    """One shard of a pipeline, with all its stages."""

    @property
    def stages(self) -> list[Stage]: ...

    def samples(self, epoch: int) -> Iterator[Sample]: ...


def to_dataset(shards: Sequence[LoneShard], seed: int, epoch: int) -> Any:
    sample = next(_samples(shards, epoch), Sample(""))
    tensors = {name: value for name in TENSORS if (value := getattr(sample, name)) is not None}
    if any(stage.scope is Scope.SHUFFLE for shard in shards for stage in shard.stages):
        shards = shuffled(shards, seed, epoch)

    text = datasets.Value("string")
    columns = {"id": text, "text": text, "language": text, "duration": datasets.Value("float64")}
    for name, tensor in tensors.items():
        columns[name] = _Audio(_common_rate(shards)) if name == "audio" else _nested_list(np.asarray(tensor))
    if sample.extras:
        columns["extras"] = {name: _nested_list(np.asarray(tensor)) for name, tensor in sample.extras.items()}
    info = datasets.DatasetInfo(features=datasets.Features(columns | {"fields": _Fields()}))
    return datasets.IterableDataset(_Rows(_rows, {"shards": shards, "epoch": epoch}), info)


@dataclass(frozen=True)
class DecodeUnloaded(SampleStage):
    """`Decode`, for a sample that has nothing yet in place of its audio."""

    scope = Scope.LOAD
    stored_name = "Decode"

    def apply(self, sample: Sample) -> Sample:
        if sample.turns:
            raise ConfigError(f"to_huggingface cannot hold conversations, such as {place(sample)}: use a Loader")
        is_loaded = any(TENSORS[name].is_timed for name in sample._tensors())
        return Decode().apply(sample) if has_source(sample) and not is_loaded else sample


class _Rows(ExamplesIterable):  # type: ignore[misc]
    """The dataset's source. `set_epoch` and `shuffle` give it only a generator, so the epoch is drawn from that."""

    def shuffle_data_sources(self, generator: np.random.Generator) -> _Rows:
        epoch = keyed(self.kwargs["epoch"], int(copy.deepcopy(generator).integers(2**31))) % 2**31
        return _Rows(_rows, super().shuffle_data_sources(generator).kwargs | {"epoch": epoch})

    def shard_data_sources(self, *args: Any, **options: Any) -> _Rows:
        return _Rows(_rows, super().shard_data_sources(*args, **options).kwargs)

    def reshard_data_sources(self) -> _Rows:
        return self


class _Audio(datasets.Audio):  # type: ignore[misc]
    """The same column in Arrow, but it needs no torchcodec and rounds nothing to 16 bits."""

    def encode_example(self, value: dict[str, Any]) -> dict[str, Any]:
        if "array" not in value:
            return value
        wav = io.BytesIO()
        soundfile.write(wav, np.asarray(value["array"]).T, value["sampling_rate"], "FLOAT", format="WAV")
        return {"bytes": wav.getvalue(), "path": value.get("path")}

    def decode_example(self, value: dict[str, Any], token_per_repo_id: object = None) -> dict[str, Any]:
        array, rate = soundfile.read(io.BytesIO(value["bytes"]), dtype="float32")
        return {"path": value["path"], "array": array.T, "sampling_rate": rate}


class _Fields(datasets.Json):  # type: ignore[misc]
    """A JSON column. The encoder of `datasets` rounds numbers to ten digits, and fails on bytes and tensors."""

    def encode_example(self, value: object) -> str:
        return value if isinstance(value, str) else msgspec.json.encode(value, enc_hook=_plain).decode()

    def decode_example(self, value: str, token_per_repo_id: object = None) -> Any:
        return msgspec.json.decode(value)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _samples(shards: Sequence[LoneShard], epoch: int) -> Iterator[Sample]:
    return (sample for shard in shards for sample in shard.samples(epoch))


def _rows(shards: Sequence[LoneShard], epoch: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """The rows, already encoded, since the way to Arrow does not call the features' encoders."""
    for sample in _samples(shards, epoch):
        row = {name: getattr(sample, name) for name in ("id", "text", "language", "duration")}
        row["fields"] = _Fields().encode_example(fields_to_store(sample))
        row |= {name: np.asarray(value) for name in TENSORS if (value := getattr(sample, name)) is not None}
        if sample.extras:
            row["extras"] = {name: np.asarray(tensor) for name, tensor in sample.extras.items()}
        if "audio" in row:
            if sample.sample_rate is None:
                raise DataError(f"{place(sample)}: it has audio, but no sample_rate")
            path = sample.origin.member if sample.origin else None
            audio = {"path": path, "array": row["audio"], "sampling_rate": sample.sample_rate}
            row["audio"] = _Audio().encode_example(audio)
        yield sample.id, row


def _common_rate(shards: Sequence[LoneShard]) -> int | None:
    """The rate that every shard is decoded to, if there is one."""
    decoders = ([stage.decoding for stage in shard.stages if stage.decoding] for shard in shards)
    rates = {own[-1].sample_rate if own else None for own in decoders}
    return rates.pop() if len(rates) == 1 else None


def _nested_list(array: np.ndarray[Any, Any]) -> Any:
    feature = datasets.Value(str(array.dtype))
    for _ in array.shape:
        feature = datasets.List(feature)
    return feature
