"""The format "manifest": NeMo rows that point at the audio where it lies."""

from __future__ import annotations

import functools
import logging
import math
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import numpy as np

from asrdata.engine import Link, Links, Pass, Pipeline
from asrdata.errors import ConfigError, DataError
from asrdata.formats.nemo.pointers import KEY, VERSION, Pointer, sampled_checksum, stamp_of
from asrdata.formats.nemo.streamed import StreamedMember, whole_checksum
from asrdata.formats.shared.peek import TAR_NAME
from asrdata.jobs.outputs import check_can_hold
from asrdata.jobs.pack.rows import for_packing
from asrdata.jobs.workers import Workers
from asrdata.model.context import current
from asrdata.model.sample import LazySample, Origin, Sample, place
from asrdata.model.stage import SampleStage, Stage
from asrdata.model.timed import fields_to_store
from asrdata.stages.decode import OWN_CHANNEL
from asrdata.stages.duration import probe, with_duration
from asrdata.stages.edits import edits_of
from asrdata.stages.edits.steps import Cut
from asrdata.stages.select import SkipMarked
from asrdata.storage.blob import Blob, FileBlob, Slice
from asrdata.storage.buffer import is_held
from asrdata.storage.cache import CachedFile
from asrdata.storage.locations import is_local, nominal_path
from asrdata.storage.ranges import Fetched, remote_range
from asrdata.storage.settings import settings
from asrdata.storage.sources import RemoteFile
from asrdata.storage.tar import index_tar
from asrdata.storage.tar_format import TarError

_OWN_KEYS = ("audio_filepath", "duration", "offset", "text", "lang", "sampling_rate", KEY)
_OTHER_TEXTS = ("normalized_text", "text_filepath")
"""A reader takes the text from these if a row has no `text`."""


def for_manifest(pipeline: Pipeline) -> Pass:
    """The pass to export. It has the stages that a pack would run, and each sample's `fields` end up as its row."""

    def watched(links: Links) -> list[Link]:
        return [Link(KeepingAudio(stage) if any(stage.callables) else stage, key) for stage, key in links]

    whole, needed = Pass.over(pipeline, "an export"), for_packing(pipeline)
    if left_out := _labels(whole) - _labels(needed):
        logging.getLogger("asrdata").warning(
            "a manifest points at the audio as it is stored, so these are left out: %s", ", ".join(sorted(left_out))
        )
    decodes = any(stage.decoding for stage in needed.outline.load_stages)
    return needed.with_load_stages(watched).then(SkipMarked(), MakeRow(decodes))


def _labels(source: Pass) -> set[str]:
    return {stage.label for stage in source.stages}


def index_remote_tars(source: Pass, workers: Workers) -> None:
    """Read each once, so that rows can say where their members lie."""
    options = source.outline.options

    def index(location: str) -> None:
        with options.in_force(), suppress(TarError):  # reading reports it
            index_tar(location)

    tars = [file for file in source.outline.files if not is_local(file) and TAR_NAME.search(nominal_path(file))]
    if tars and not options.cache_dir:
        list(workers.map(index, dict.fromkeys(tars), "indexing tars"))


@dataclass(frozen=True)
class KeepingAudio(Stage):
    """A user's load stage, which may look at the audio but not change it."""

    stage: Stage

    scope = property(lambda self: self.stage.scope)
    traits = property(lambda self: self.stage.traits)
    label = property(lambda self: self.stage.label)
    callables = property(lambda self: self.stage.callables)

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        samples = list(items)
        before = {None, *map(_audio_checksum, samples)}
        for sample in self.stage(iter(samples)):
            if isinstance(sample, Sample) and _audio_checksum(sample) not in before:
                raise _cannot_point(sample, f"{self.label} has changed it")
            yield sample


def _audio_checksum(sample: Sample) -> int | None:
    return None if sample.audio is None else zlib.crc32(np.asarray(sample.audio).tobytes())


@dataclass(frozen=True)
class MakeRow(SampleStage):
    """Makes `fields` the whole of a sample's row. It is no load stage, since those have their remote audio fetched."""

    decodes: bool
    """Whether a stage before it decodes. Any other audio in memory need not be that of the source."""

    def apply(self, sample: Sample) -> Sample:
        check_can_hold(sample, "a manifest")
        audio = self._audio(sample)
        sample, seconds = with_duration(sample)
        if not (0 < seconds < math.inf and 0 <= (sample.offset or 0) < math.inf):
            raise DataError(f"its offset is {sample.offset} and its duration {seconds}", reason="malformed row")
        location, pointer = _pointing(sample, audio)
        rate = probe(audio)[1] if self.decodes else sample.sample_rate
        known = {
            "audio_filepath": location, "duration": float(seconds), "text": sample.text, "lang": sample.language,
            "offset": None if sample.offset is None else float(sample.offset), "sampling_rate": rate and int(rate),
        }  # fmt: skip
        row = {key: value for key, value in known.items() if value is not None}
        for key, value in fields_to_store(sample).items():
            (pointer.fields if str(key).strip().lower() in _OWN_KEYS else row)[key] = value
        if any(key in row for key in _OTHER_TEXTS):
            row.setdefault("text", None)
        if pointer.size is not None or not is_local(location):
            current().account.note("row whose audio is no local file of its own, which NeMo cannot read")
        elif OWN_CHANNEL in row:
            current().account.note(f"row of one channel, named in {OWN_CHANNEL!r}, which NeMo does not heed")
        stated = {key: value for key, value in msgspec.structs.asdict(pointer).items() if value not in (None, {})}
        return Sample(sample.id, fields=row | {KEY: stated}, origin=sample.origin)

    def _audio(self, sample: Sample) -> Blob:
        if not all(isinstance(edit, Cut) for edit in edits_of(sample).steps):
            raise _cannot_point(sample, "it is mixed, padded, resampled or changed in speed")
        if sample.source is None and (isinstance(sample, LazySample) or sample.codes is not None):
            raise ConfigError(f"{place(sample)} has only features or codes: export the corpus that they were made from")
        if sample.audio is not None and (sample.source is None or not self.decodes):
            raise _cannot_point(sample, "it is in memory")
        if sample.source is None:
            raise DataError("it has no audio to point at", reason="no audio")
        return sample.source


def _pointing(sample: Sample, audio: Blob) -> tuple[str, Pointer]:
    """The file that holds a sample's audio, and the way to the audio in it."""
    origin, pointer = sample.origin or Origin(), functools.partial(Pointer, VERSION, str(sample.id))
    if isinstance(audio, RemoteFile):
        return audio.location, pointer()
    if not audio.size:
        raise DataError("the audio file is empty", reason="empty audio")
    if isinstance(audio, FileBlob):
        return _absolute(audio._found()), pointer()
    member = origin.member if origin.shard else None
    if isinstance(audio, Slice) and isinstance(audio.whole, FileBlob):
        path = _absolute(audio.whole._found())
        return path, pointer(member, audio.start, audio.size, stamp_of(path), sampled_checksum(audio))
    if found := audio.place if isinstance(audio, Fetched) else remote_range(audio):  # a checksum would cost requests
        return found.file.url, pointer(member, found.start, found.length, stamp_of(found.file.url))
    if isinstance(audio, StreamedMember):
        return _absolute(audio.tar.location), pointer(member, size=audio.size, checksum=audio.checksum)
    if origin.shard and (is_held(audio) or (isinstance(audio, Slice) and isinstance(audio.whole, CachedFile))):
        return _absolute(origin.shard), pointer(member, size=audio.size, checksum=_checksum_once(audio))
    raise _cannot_point(sample, "it lies in compressed or remote Parquet, in a row's own text, or in memory")


def _checksum_once(audio: Blob) -> str:
    """The windows of a long recording come one after another."""
    last, checksum = settings().seen.get(_checksum_once, (None, ""))
    if last is not audio:
        settings().seen[_checksum_once] = audio, (checksum := whole_checksum(audio))
    return str(checksum)


def _absolute(location: str) -> str:
    if not is_local(location):
        return location
    return os.path.realpath(location) if ".." in location else os.path.abspath(location)


def _cannot_point(sample: Sample, cause: str) -> ConfigError:
    return ConfigError(
        f"a manifest cannot point at the audio of {place(sample)}, since {cause}. Use pack, which writes the audio"
    )
