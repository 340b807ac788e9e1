"""`FieldWriter`: a folder of JSON Lines files, of which each has one writer and is only appended to.

A file is `fields-vVERSION-NUMBER-RANDOM.jsonl`. `NUMBER` is one above the highest that the folder had at the process's
first `write`. Files count in that order, and lines in theirs, so no clock is involved. A line is a JSON object in UTF-8
with the `id` and the fields; `NaN` and `Infinity` are spelt as Python does. A last line that is cut off is left out and
noted.
"""

from __future__ import annotations

import io
import json
import os
import re
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from asrdata.errors import ConfigError, DataError, listing
from asrdata.formats.shared.header import heading
from asrdata.model.batch import Batch
from asrdata.model.ids import in_corpus
from asrdata.model.sample import Origin, Sample
from asrdata.storage.atomic import write_errors
from asrdata.storage.lines import MAX_LINE_BYTES
from asrdata.storage.locations import is_local
from asrdata.validation import check_path

VERSION = 1
FILE_NAME = re.compile(r"fields-v([0-9]+)-([0-9]+)-[0-9a-f]+\.jsonl")
"""The format's version, the file's place in the order of writing, and a random part."""
_INTEGERS = range(-(1 << 63), 1 << 64)
_encode = json.JSONEncoder(ensure_ascii=False).encode


class FieldWriter:
    """Store values for each sample, such as a model's results, in a folder that `AttachFields` reads.

    Any number of ranks and processes may write to it at once. What `write` has returned from survives a kill of the
    process. To survive a crash of the machine too, call `close` before you save the loader's state. Where runs give a
    row the same field, the later run wins, and fields of different names merge. In a named mix it writes `corpus:id`.

    Args:
        path: A local or mounted folder.

    Examples:
        ```python
        with ad.FieldWriter("levels") as out:
            for batch in ad.corpus(".").then(ad.BatchBySize(8), ad.Decode()):
                out.write(batch, peak=batch.audio.abs().amax(1))
        ```
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        check_path("path", path)
        if not is_local(os.fspath(path)):
            raise ConfigError("FieldWriter appends to files, which needs a local or mounted folder: upload it later")
        self.path = os.path.abspath(os.path.expanduser(path))
        self._files: dict[int, io.FileIO] = {}
        """By process, since a forked one must not write to its parent's."""
        with write_errors(self.path):
            os.makedirs(self.path, exist_ok=True)

    def write(self, batch: Batch | Sample | Sequence[Sample], /, **fields: Any) -> None:
        """Store some fields for the samples of a batch. Fillers are ignored. If a value is refused, nothing is stored.

        Args:
            batch: A `Batch`, a list of samples, or a single `Sample`.
            **fields: For each name a list, tensor or array with one value a sample, or for a single `Sample` the value
                itself. A value is a string, a number, a bool, `None`, a tensor, or a list or dict of those. Tensors
                come back as lists, with any padding.
        """
        if not fields or "id" in map(heading, fields):
            raise ConfigError("write takes one or more fields other than id, as in write(batch, hypothesis=texts)")
        if isinstance(batch, Sample):
            batch, fields = [batch], {name: [value] for name, value in fields.items()}
        if not any(ids := _ids(batch)):
            return
        columns = {name: _column(name, values, len(ids)) for name, values in fields.items()}
        rows = ((own, {name: column[n] for name, column in columns.items()}) for n, own in enumerate(ids) if own)
        self._append(b"".join(_line(own, row) for own, row in rows))

    def close(self) -> None:
        """Wait until what this process wrote is on the disk. A later `write` begins a new file."""
        if file := self._files.pop(os.getpid(), None):
            with write_errors(file.name), file:
                os.fsync(file.fileno())

    def __enter__(self) -> FieldWriter:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return FieldWriter, (self.path,)

    def _append(self, data: bytes) -> None:
        with write_errors(self.path):
            file = self._files.get(os.getpid()) or self._begin_file()
            try:
                while data:
                    data = data[file.write(data) :]
            except BaseException:  # nothing may follow a line that is cut off
                self._files.pop(os.getpid(), None)
                file.close()
                raise

    def _begin_file(self) -> io.FileIO:
        """Its number is above all that are there, so the order of runs needs no clock."""
        taken = (int(found[2]) for found in map(FILE_NAME.fullmatch, os.listdir(self.path)) if found)
        name = f"fields-v{VERSION}-{max(taken, default=0) + 1:06}-{secrets.token_hex(8)}.jsonl"
        file = self._files[os.getpid()] = io.FileIO(os.path.join(self.path, name), "a")
        return file


def _ids(batch: Any) -> list[str | None]:
    """Each sample's id, or None for a filler."""
    if isinstance(batch, Batch):
        origins = batch.origins or [None] * len(batch)
        return [None if batch.is_filler else _full_id(*each) for each in zip(batch.ids, origins, strict=True)]
    if isinstance(batch, list | tuple) and all(isinstance(sample, Sample) for sample in batch):
        return [None if sample.is_filler else _full_id(sample.id, sample.origin) for sample in batch]
    raise ConfigError(f"write takes a Batch, a Sample or a list of Samples, not {batch!r:.80}")


def _full_id(sample_id: str, origin: Origin | None) -> str:
    return in_corpus(origin.corpus if origin else None, str(sample_id))


def _column(name: str, values: Any, samples: int) -> Sequence[Any]:
    if isinstance(values, torch.Tensor | np.ndarray):
        values = values.tolist()
    if isinstance(values, str | bytes) or not isinstance(values, Sequence):
        raise ConfigError(f"{name} needs a list or a tensor with a value for each sample, not {values!r:.80}")
    if len(values) != samples:
        raise ConfigError(f"{name} has {len(values):,} values, but the batch has {samples:,} samples")
    return values


def _line(sample_id: str, fields: dict[str, Any]) -> bytes:
    row = {"id": sample_id}
    for name, value in fields.items():
        try:
            row[name] = plain = _plain(value)
            if heading(name) in ("text", "language") and not isinstance(plain, str | None):
                raise ValueError(f"it takes the place of the sample's own, so it must be a string, not {plain!r:.80}")
            if heading(name) == "speaker" and isinstance(plain, list | dict):
                raise ValueError("that name is for who speaks. Give an embedding another one, such as xvector")
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"cannot store the {name} of {sample_id!r}: {error}") from None
    line = f"{_encode(row)}\n".encode(errors="backslashreplace")  # an id's surrogates become JSON's escapes
    if len(line) > MAX_LINE_BYTES:
        raise DataError(f"the {listing(fields)} of {sample_id!r} exceed the limit of {MAX_LINE_BYTES >> 20} MiB a row")
    return line


def _plain(value: Any) -> Any:
    """The value in JSON's types, or a `ValueError`."""
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, str):
        value.encode()  # which refuses surrogates
        return value
    if isinstance(value, float | None) or (isinstance(value, int) and int(value) in _INTEGERS):
        return value
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {_plain(key): _plain(item) for key, item in value.items()}
    raise ValueError(f"{value!r:.80} is no string, 64-bit number, bool, None, list, tensor or dict with string keys")
