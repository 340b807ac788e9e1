"""The formats of an export. Each writes a shard's samples into a folder, and later joins the folders."""

from __future__ import annotations

import io
import json
import os
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrdata.errors import ConfigError, DataError
from asrdata.formats.nemo.pointers import VERSION
from asrdata.jobs.outputs import Piece, concatenate, link, result_folder
from asrdata.randomness import keyed

MANIFEST = "manifest.jsonl"
_OR_MANIFEST = "For rows that point at the audio, choose the format manifest"
_UINT16_VOCAB = 65_500
_MEGATRON_DTYPES = {"uint16": 8, "int32": 4}


class Record(NamedTuple):
    """A sample as it leaves a worker."""

    row: dict[str, Any]
    source: str
    codes: NDArray[Any] | None = None
    tokens: NDArray[Any] | None = None
    sequence_lengths: list[int] | None = None


class Format:
    def __init__(self, out: Path, codec: str, vocab_size: int) -> None:
        self.targets, self._codec, self._vocab_size = [out], codec, vocab_size
        self.settings = f"{type(self).__name__} {codec} {vocab_size}"

    def write(self, records: Iterable[Record], folder: Path, name: str) -> None:
        """Write one shard's records into `folder`, which will be called `name` in the result."""
        raise NotImplementedError

    def join(self, pieces: Sequence[Piece], spare: Path) -> list[Path]:
        """Return a new file or folder for each target. `spare` is an empty folder on their file system."""
        raise NotImplementedError


class Npy(Format):
    """A folder of `.npy` files with a manifest, which `codec_files` reads."""

    def write(self, records: Iterable[Record], folder: Path, name: str) -> None:
        with open(folder / MANIFEST, "w") as manifest:
            for number, record in enumerate(records):
                if (codes := record.codes) is None:
                    raise ConfigError(
                        f"there are no codes to export: add CodecEncode, or start from codec_files. {_OR_MANIFEST}"
                    )
                narrow = not codes.size or (codes.min() >= 0 and codes.max() < 2**15)
                _save(folder / f"{number:06}.npy", codes.astype(np.int16) if narrow else codes)
                row = {"codes_filepath": f"{name}/{number:06}.npy"} | record.row
                print(_json(row, row.get("id")), file=manifest)

    def join(self, pieces: Sequence[Piece], spare: Path) -> list[Path]:
        new = result_folder("export", spare)
        concatenate([piece.files / MANIFEST for piece in pieces], new / MANIFEST)
        for piece in pieces:
            (folder := new / piece.folder.name).mkdir()
            for file in piece.files.glob("*.npy"):
                link(file, folder / file.name)
        return [new]


class JsonLines(Format):
    """YuE's JSON Lines: each row has the token ids as `text`, and `src` and `codec`."""

    def write(self, records: Iterable[Record], folder: Path, name: str) -> None:
        with open(folder / "rows", "w") as file:
            for record in records:
                row = {"text": _tokens(record).tolist(), "src": record.source, "codec": self._codec}
                print(json.dumps(row), file=file)

    def join(self, pieces: Sequence[Piece], spare: Path) -> list[Path]:
        concatenate([piece.files / "rows" for piece in pieces], spare / "new")
        return [spare / "new"]


class Manifest(JsonLines):
    """NeMo's rows, as `export.manifest` has made them."""

    def __init__(self, out: Path, inputs: Sequence[str]) -> None:
        if out.suffix.lower() not in (".json", ".jsonl"):
            raise ConfigError(f"a manifest is recognised by its name, so end {out.name!r} in .jsonl or .json")
        self.targets = [out]
        # Rows hold absolute paths, so those that an earlier run wrote are of no use once the corpus has moved.
        self.settings = f"Manifest {VERSION} {keyed(os.getcwd(), *inputs)}"

    def write(self, records: Iterable[Record], folder: Path, name: str) -> None:
        with open(folder / "rows", "w") as file:
            for record in records:
                print(_json(record.row, record.source), file=file)


class Megatron(Format):
    """Megatron's `.bin` and `.idx`. Each sample is a document: one sequence, unless it has `sequence_lengths`."""

    def __init__(self, out: Path, codec: str, vocab_size: int) -> None:
        super().__init__(out, codec, vocab_size)
        self.targets = [out.with_name(f"{out.name}_text_document.{suffix}") for suffix in ("bin", "idx")]
        self._dtype = np.dtype("<u2" if vocab_size < _UINT16_VOCAB else "<i4")

    def write(self, records: Iterable[Record], folder: Path, name: str) -> None:
        documents = []
        with open(folder / "bin", "wb") as file:
            for record in records:
                stored = (tokens := _tokens(record)).astype(self._dtype)
                if (stored != tokens).any() or (tokens < 0).any():
                    raise DataError(f"{record.source} has ids that do not fit a vocabulary of {self._vocab_size:,}")
                file.write(stored.tobytes())
                own = record.sequence_lengths
                documents.append(own if own and sum(own) == len(tokens) else [len(tokens)])
        _save(folder / "lengths.npy", np.array([n for lengths in documents for n in lengths], "<i4"))
        _save(folder / "counts.npy", np.array(list(map(len, documents)), "<i8"))

    def join(self, pieces: Sequence[Piece], spare: Path) -> list[Path]:
        lengths, counts = (
            np.concatenate([np.load(p.files / f"{name}.npy") for p in pieces]) for name in ("lengths", "counts")
        )
        offsets = (np.cumsum(lengths, dtype="<i8") - lengths) * self._dtype.itemsize
        header = struct.pack(
            "<9sQBQQ", b"MMIDIDX", 1, _MEGATRON_DTYPES[self._dtype.name], len(lengths), len(counts) + 1
        )
        boundaries = np.cumsum(np.append(0, counts), dtype="<i8")
        (spare / "idx").write_bytes(b"".join([header, lengths.tobytes(), offsets.tobytes(), boundaries.tobytes()]))
        concatenate([piece.files / "bin" for piece in pieces], spare / "bin")
        return [spare / "bin", spare / "idx"]


FORMATS: dict[str, type[Format]] = {"npy": Npy, "jsonl": JsonLines, "megatron": Megatron}


def _save(path: Path, array: NDArray[Any]) -> None:
    """Write a `.npy` file. Given a path, NumPy loses the cause of a failed write, and may not notice it at all."""
    np.save(content := io.BytesIO(), array)
    path.write_bytes(content.getbuffer())


def _tokens(record: Record) -> NDArray[Any]:
    if record.tokens is None:
        raise ConfigError(f"there are no tokens to export: add CodecTokenize, YueStage1 or YueStage2. {_OR_MANIFEST}")
    return record.tokens


def _json(row: dict[str, Any], sample_id: object) -> str:
    try:
        return json.dumps(row)
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"the fields of {sample_id!r} cannot be exported, as they are not JSON: {error}. "
            "Take that field out with Map, or convert it"
        ) from None
