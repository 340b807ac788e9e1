"""Which stages run when packing, and how a sample becomes a manifest row."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass
from typing import Any

import torch
from cytoolz import dissoc

from asrdata.engine import Link, Links, Pass, Pipeline
from asrdata.errors import ConfigError, DataError
from asrdata.jobs.outputs import check_can_hold
from asrdata.jobs.pack.encoding import Decoded, Encoding
from asrdata.model.component import Scope, Trait
from asrdata.model.context import current
from asrdata.model.sample import Sample, place
from asrdata.model.stage import SampleStage
from asrdata.model.timed import fields_to_store
from asrdata.stages.decode import OWN_CHANNEL, Decode
from asrdata.stages.duration import with_duration
from asrdata.stages.edits import combination_of, edits_of, transform_of
from asrdata.stages.edits.steps import Cut
from asrdata.storage.sources import RemoteFile, as_blob

_OWN_KEYS = ("audio_filepath", "duration", "offset", "text", "lang", "sampling_rate", "shard_id")


def for_packing(pipeline: Pipeline) -> Pass:
    """The pass to pack, without augmentation. A tar holds no tensors, so load stages run only if needed."""

    def needed(links: Links) -> list[Link]:
        end = max((n for n, link in enumerate(links, 1) if Trait.MAY_USE_AUDIO in link.stage.traits), default=0)
        rest = [link for link in links[end:] if link.stage.scope is not Scope.LOAD]
        return [Link(stage.keeping_audio(), key) for stage, key in links[:end]] + rest

    return Pass.over(pipeline, "packing", without=lambda stage: Trait.AUGMENTS in stage.traits).with_load_stages(needed)


@dataclass(frozen=True)
class Pack(SampleStage):
    """Makes `source` the file to store, and `fields` the whole of its manifest row."""

    encoding: Encoding

    scope = Scope.LOAD

    def apply(self, sample: Sample) -> Sample:
        check_can_hold(sample, "a pack")
        if sample.audio is None and not all(isinstance(edit, Cut) for edit in edits_of(sample).steps):
            sample = Decode(channel="all").apply(sample)  # a row can describe no other edit
        if sample.audio is not None:
            sample = self._encoded(sample)
        if sample.source is None:
            raise DataError("it has no audio to pack", reason="no audio")
        if not isinstance(source := as_blob(sample.source), RemoteFile) and not source.size:
            raise DataError("the audio file is empty", reason="empty audio")
        sample, seconds = with_duration(sample)
        if not (0 < seconds < math.inf and 0 <= (sample.offset or 0) < math.inf):
            raise DataError(f"its offset is {sample.offset} and its duration {seconds}", reason="malformed row")
        return sample.replace(source=source, fields=_row(sample, seconds))

    def _encoded(self, sample: Sample) -> Sample:
        if sample.audio is None or not sample.sample_rate:
            raise ConfigError(f"{place(sample)} has audio but no sample_rate")
        audio = Decoded(torch.atleast_2d(torch.as_tensor(sample.audio)).float().numpy(force=True).T, sample.sample_rate)
        if (transform_of(sample) or combination_of(sample)) and abs(audio.samples).max(initial=0) > 1:
            current().account.note("transformed audio clipped at full scale", sample)
        rate = self.encoding.write(audio, file := io.BytesIO())
        seconds = audio.frames / audio.sample_rate
        if audio.channels == 1:  # the channel has been chosen
            sample = sample.replace(fields=dissoc(sample.fields, OWN_CHANNEL))
        return sample.replace(source=file.getvalue(), audio=None, offset=None, duration=seconds, sample_rate=rate)


def _row(sample: Sample, seconds: float) -> dict[str, Any]:
    known = {
        "duration": float(seconds), "offset": None if sample.offset is None else float(sample.offset),
        "text": sample.text, "lang": sample.language, "sampling_rate": sample.sample_rate and int(sample.sample_rate),
    }  # fmt: skip
    own = {key: value for key, value in known.items() if value is not None}
    row = dict(own)
    if OWN_CHANNEL in sample.fields:
        current().account.note(f"row of one channel, named in {OWN_CHANNEL!r}, which NeMo does not heed")
    for key, value in fields_to_store(sample).items():
        if key == "shard_id" or (key in own and own[key] == value):
            continue
        # A reader takes "Offset" for the offset too, unless the row has that.
        if key in _OWN_KEYS or ((plain := str(key).strip().lower()) in _OWN_KEYS and plain not in own):
            renamed = f"source_{key}"
            while renamed in sample.fields:
                renamed = f"source_{renamed}"
            current().report.notes[f"field {key!r} stored as {renamed!r}"] += 1
            key = renamed
        row[key] = value
    return row
