"""Writing rows of conversations, and reading back what they say."""

import base64

import numpy as np

import asrdata as ad
from asrdata.model.conversation import clips_in
from tests.corpus import RATE, noise, wav, write_manifest
from tests.layouts import put

SECONDS = {"a.wav": 0.25, "b.wav": 0.5}
ANSWER = {"role": "assistant", "content": "yes"}


def in_base64(name):
    return base64.b64encode(wav(SECONDS[name], name)).decode()


def audio(name, **more):
    return {"type": "audio", "audio": name, **more}


def asking(*parts, **more):
    """A row in which the user says the parts, and the assistant says yes."""
    content = parts[0] if len(parts) == 1 and isinstance(parts[0], str) else list(parts)
    return {"messages": [{"role": "user", "content": content}, ANSWER], **more}


def entry(role, value, kind=None, **more):
    return {"from": role, "value": value, **({"type": kind} if kind else {}), **more}


def written(folder, *rows, name="chat.jsonl"):
    return write_manifest(put(folder, SECONDS) / name, rows)


def said(sample):
    """Its roles and parts, with the duration for each clip."""
    return [(turn.role, *(p if isinstance(p, str) else p.duration for p in turn.parts)) for turn in sample.turns]


def assert_heard(pipeline, *keys):
    """The clips of all its conversations decode to the `noise` of those keys."""
    clips = [clip for sample in pipeline.then(ad.Decode()) for clip in clips_in(sample.turns)]
    for clip, key in zip(clips, keys, strict=True):
        assert np.array_equal(clip.audio, noise(round(clip.duration * RATE), key))
