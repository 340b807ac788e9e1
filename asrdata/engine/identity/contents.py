"""A hash of all that a pipeline would deliver, as far as that can be known without loading it."""

from __future__ import annotations

import functools
import hashlib
import zlib
from collections.abc import Callable, Iterator

from asrdata.engine.definition import Definition
from asrdata.engine.identity.code_hash import checksum, code_hash
from asrdata.engine.identity.describe import describe, named
from asrdata.engine.plan.planning import Planner
from asrdata.engine.topology import Topology
from asrdata.errors import DataError
from asrdata.model.sample import Sample
from asrdata.model.segments import encode_segments
from asrdata.model.tensors import ExtraAudio
from asrdata.model.timed import own_segments
from asrdata.stages.edits import edits_of
from asrdata.stages.edits.combinations import Combination
from asrdata.stages.extras import clip_of
from asrdata.storage.blob import Blob, FileBlob, Slice
from asrdata.storage.files import version_of
from asrdata.storage.ranges import remote_range
from asrdata.storage.sources import RemoteFile


def contents_hash(definition: Definition, epoch: int) -> str:
    digest, options = hashlib.blake2b(digest_size=16), definition.options()
    start, version = definition.start(epoch, Topology()), functools.lru_cache(1024)(_version)
    stages = [each for corpus in definition.corpora for each in named(corpus.components)]
    with options.in_force():
        later = [version(file) for part in definition.parts for link in part.load for file in link.stage.files]
        later += [_audio(s, version) for stage in stages for s in stage.draws_from]
        later += [link.stage.revision for part in definition.parts for link in part.load if link.stage.revision]
        code = [list(code_hash(each)) for stage in stages for each in stage.callables]
        digest.update(ascii((start.seed, epoch, options.on_error, list(map(describe, stages)), code, later)).encode())
        for window in Planner(definition, start).whole_epoch():
            for s in (sample for batch in window.batches for sample in batch):
                known = s.id, s.text, s.language, s.offset, s.duration, describe(s.fields)
                files = [version(file) for link in window.part.load for file in link.stage.files_of(s)]
                digest.update(ascii((known, files, _audio(s, version), *_rest(s, version))).encode())
    return digest.hexdigest()


def _audio(sample: Sample, version: Callable[[str], object]) -> object:
    whole, steps, _ = edits_of(sample)
    edits = [([_audio(c, version) for c in e.clips], *e[1:]) if isinstance(e, Combination) else e for e in steps]
    return list(map(checksum, sample._tensors().values())), _source(sample.source, version), whole, edits


def _rest(sample: Sample, version: Callable[[str], object]) -> Iterator[object]:
    """Its segments and extras. A sample that has neither adds nothing, so that its hash stays as it was released."""
    if segments := own_segments(sample):
        yield zlib.crc32(encode_segments(segments))
    yield from ((name, checksum(tensor)) for name, tensor in sample.extras.items())
    for extra in (each for each in sample._attached if each.source):
        if isinstance(extra, ExtraAudio):
            yield _audio(clip_of(extra), version)
        elif extra.source:
            yield _source(extra.source.blob, version)


def _source(blob: Blob | None, version: Callable[[str], object]) -> object:
    if isinstance(blob, FileBlob):
        return version(blob.path) or (blob.fallback and version(blob.fallback))
    if isinstance(blob, Slice) and isinstance(blob.whole, FileBlob):
        return version(blob.whole.path), blob.start, blob.length
    if found := remote_range(blob):
        return tuple(found.file.status), found.start, found.length
    if isinstance(blob, RemoteFile):
        return blob.location
    return blob and zlib.crc32(blob.read())


def _version(location: str) -> object:
    try:
        return version_of(location)
    except DataError:
        return None
