"""A hash of all that a pipeline would deliver, as far as that can be known without loading it.

A fingerprint must not read the corpus, and lets it move. This makes a pass over the metadata instead, and
errs the other way: a stored result that matches it can be trusted.
"""

from __future__ import annotations

import functools
import hashlib
import types
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress

from asrdata.engine.definition import Definition
from asrdata.engine.fingerprint import describe
from asrdata.engine.planning import Planner
from asrdata.engine.position import Mark
from asrdata.engine.topology import Topology
from asrdata.errors import DataError
from asrdata.storage.blob import Blob, FileBlob, Slice
from asrdata.storage.files import version_of
from asrdata.storage.sources import RemoteFile


def contents_hash(definition: Definition, epoch: int) -> tuple[str, int]:
    """The hash, and the number of samples planned."""
    digest, count, options = hashlib.blake2b(digest_size=16), 0, definition.options()
    start, version = definition.start(epoch, Topology()), functools.lru_cache(1024)(_version)
    stages = [link.stage for part in definition.parts for corpus in part.per_shard() for link in corpus.links]
    with options.in_force():
        later = [version(file) for part in definition.parts for link in part.load for file in link.stage.files]
        code = [list(_behaviour(getattr(stage, "fn", None))) for stage in stages]
        digest.update(ascii((start.seed, epoch, options.on_error, list(map(describe, stages)), code, later)).encode())
        for window in Planner(definition, start).epoch(0, Mark(0, epoch, 0)):
            for s in (sample for batch in window.batches for sample in batch):
                known = s.id, s.text, s.language, s.offset, s.duration, describe(s.fields)
                tensors = [zlib.crc32(t.numpy(force=True).tobytes()) for t in s._tensors().values()]
                digest.update(ascii((known, tensors, _source(s.source, version))).encode())
                count += 1
    return digest.hexdigest(), count


def _source(blob: Blob | None, version: Callable[[str], object]) -> object:
    if isinstance(blob, FileBlob):
        return version(blob.path) or (blob.fallback and version(blob.fallback))
    if isinstance(blob, Slice) and isinstance(blob.whole, FileBlob):
        return version(blob.whole.path), blob.start, blob.length
    if isinstance(blob, RemoteFile):
        return blob.location
    return blob and zlib.crc32(blob.read())


def _version(location: str) -> object:
    try:
        return version_of(location)
    except DataError:
        return None


def _behaviour(fn: object, depth: int = 0) -> Iterator[object]:
    """A user's function: its code and constants, and the values that it closes over or takes from its module."""
    fn = getattr(fn, "func", fn)
    if not isinstance(fn, types.FunctionType):
        fn = getattr(type(fn), "__call__", None)  # noqa: B004
    if not isinstance(fn, types.FunctionType) or depth > 3:
        return
    codes, values = [fn.__code__], [*(fn.__defaults__ or ())]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
        values += [fn.__globals__[name] for name in code.co_names if name in fn.__globals__]
        yield code.co_code, code.co_names, describe(code.co_consts)
    for cell in fn.__closure__ or ():
        with suppress(ValueError):
            values.append(cell.cell_contents)
    for value in values:
        if isinstance(value, types.FunctionType) and value.__module__ == fn.__module__:
            yield from _behaviour(value, depth + 1)
        elif isinstance(value, str | int | float | tuple | frozenset):  # what may change as it runs does not count
            yield describe(value)
