"""Feeds mutated files to the parsers, under a cap on memory and on time, and prints what escapes our own errors.

For a longer campaign than the tests run: `python -m tests.fuzzing FOLDER CASES SEED [TARGET...]`. The first input of
each failure is left in the folder.
"""

import contextlib
import faulthandler
import gzip
import io
import itertools
import json
import logging
import os
import random
import re
import resource
import signal
import sys
import tarfile
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import torch

import asrdata as ad
from asrdata.formats.shared.table import TableFormat, read_table
from tests.audio.encoders import speechlike
from tests.corpus import encode, write_tar, write_tarred

SPARE_BYTES = 1 << 30
CPU_SECONDS = 10
"""For one input."""

_BINARY = [
    b"\0" * 4,
    b"\xff" * 4,
    b"\xff\xff\xff\x7f",
    b"\x3f\xff\xff\xff",
    b"\1\0\0\0",
    b"\0\0",
    b"\xff",
    b"\0",
    b"\x80",
]
_VALUES = b'-1 0 1 1e999 1e-320 1e18 NaN .inf null true [] {} [[1]] {"a":1} "" "a" "\\u0000" "\\ud800"'.split()
_VALUES += [b"9" * 19, b"9" * 400, b"9" * 5000, "²".encode(), "٣".encode(), b"2024-01-01"]
_MARKS = [
    *b"""{ } [ ] ( ) , .. " ' : - ; | ? ~ &a *a ${ _OP_ !!set !!int""".split(),
    b"\t",
    b"\r",
    b"\n",
    b"\0",
    b"\xff",
]
_WORDS = re.compile(rb'"[^"\n]*"|[\w.]+'), re.compile(rb"[0-9]+")
_LEAVES_THE_FOLDER = re.compile(rb"://|pipe:|\.\./|\*\*")


def mutate(data, rng, is_text):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(min(len(data), len(data) if is_text else rng.choice([64, 600, len(data) + 1])) + 1)
        match rng.randrange(8):
            case 0:
                data[at : at + 1] = rng.randbytes(1)
            case 1:
                del data[at : at + rng.choice([1, 4, 30, len(data)])]
            case 2:
                data[at:at] = data[(start := rng.randrange(len(data) + 1)) : start + rng.choice([2, 20, 512])]
            case 3 if is_text:
                data[at:at] = rng.choice(_MARKS) * rng.choice([1, 1, 1, 2, 300])
            case _ if is_text and (words := list(rng.choice(_WORDS).finditer(bytes(data)))):
                words = [word for word in words if data[word.end() : word.end() + 1] != b":"] or words  # not keys
                data[slice(*rng.choice(words).span())] = rng.choice([*_VALUES, rng.choice(words)[0]])
            case _:
                value = rng.choice(_BINARY)
                data[at : at + len(value)] = value
    return bytes(data)


def audio(*formats):
    def run(data):
        for offset, duration in (None, None), (0.05, 0.1):
            list(ad.Decode(8000)([ad.Sample("a", offset=offset, duration=duration, source=data)]))

    return [encode(speechlike(0.3, 16_000, n % 2 + 1), *format) for n, format in enumerate(formats)], run, False


def tars():
    def run(data):
        data = bytearray(data)
        for at in range(0, len(data) - 511, 512):  # or the checksum would turn nearly all away
            if data[at + 257 : at + 262] == b"ustar":
                data[at + 148 : at + 156] = b"%06o\0 " % (sum(data[at : at + 148] + data[at + 156 : at + 512]) + 256)
        for content in data, gzip.compress(data, 1):
            for member in ad.OpenTar()([ad.Shard(saved("a.tar", content))]):
                member.source.read()

    members = {"é" * 70 + ".wav": b"a" * 20, "folder": None, "b.wav": b"b" * 600}
    kinds = tarfile.PAX_FORMAT, tarfile.GNU_FORMAT
    return [write_tar(Path("a.tar"), members, format=kind).read_bytes()[:5120] for kind in kinds], run, False


def patterns():
    seeds = [b"audio_{0..3}.tar", b"b_OP_01..12..3_CL_/[a,b<1..2>]_(x..z).tar", b"sharded_manifests/m*_{0,1}.jso?"]
    return seeds, lambda data: ad.expand_shards("./" + os.fsdecode(data)), True


def tables():
    seeds = [
        b'wav_filename,wav_filesize,transcript\r\na.wav,44,"one, ""two""\nthree"\r\nb.wav,7,four\r\n',
        "A title\n\nfile_name;text;duration\na.wav;こんにちは;1.5\nb.flac;two;2\n".encode(),
        b"000/a.flac\tone\n000/b.flac\ttwo\n",
    ]
    return seeds, lambda data: list(read_table(saved("a.csv", data), TableFormat())), True


def manifests():
    def run(data):
        late = ad.Shuffle(), ad.BatchByDuration(1), ad.Decode()
        for pipeline in ad.nemo_tarred(saved("a.json", data), "audio_{0..1}.tar"), ad.nemo("a.json"):
            list(pipeline.then(*late).options(on_error="skip", even=False))

    more = b'"offset": 0.01, "lang": "en", "sampling_rate": 16000, "custom": {"_skipme": 0}, "text"'
    whole = Path("tarred_audio_manifest.json").read_bytes()
    return [whole, whole.replace(b'"text"', more)], run, True


def states():
    plain = ad.corpus(".").then(ad.Shuffle())
    pipelines = [
        each.then(ad.BatchBySize(2)).options(window_rows=4) for each in (plain, ad.mix([plain, plain], [1, 2]))
    ]

    def run(data):
        try:
            number, state = json.loads(data)
            loader = ad.Loader(pipelines[number == 1])
        except (ValueError, TypeError, RecursionError):
            return
        loader.load_state_dict(state)
        list(itertools.islice(loader, 3))
        loader.state_dict()

    seeds = []
    for number, pipeline in enumerate(pipelines):
        list(itertools.islice(loader := ad.Loader(pipeline), 1 + 2 * number))
        seeds.append(json.dumps([number, loader.state_dict()]).encode())
    return seeds, run, True


def recipes():
    plain = b"""variables: {most: 30, name: audio}
source:
  nemo_tarred: {manifest: tarred_audio_manifest.json, tars: "${name}_{0..1}.tar", strict: false}
stages:
  - filter_duration: {max_seconds: "${most}"}
  - truncate: {max_seconds: 0.1, keep: random}
  - batch_by_duration: {max_seconds: 10, max_samples: 4, quadratic_seconds: 5, bucket_edges: [1, 2]}
  - decode: {sample_rate: 8000, channel: 0}
options: {seed: 0, on_error: skip, window_rows: 5, lanes: 1, pad_values: {audio: 0}}
"""
    mixed = b"""source:
  mix:
    pipelines: [&a {corpus: .}, {source: *a, stages: [shuffle]}]
    weights: [1, 2]
stages: [{batch_by_size: 2}]
options: {window_rows: 5, retries: 1}
repeat: false
"""
    return [plain, mixed], lambda data: ad.from_yaml(saved("a.yaml", data)), True


def codes():
    np.save(file := io.BytesIO(), np.ones((2, 5), np.int16))
    return [file.getvalue()], lambda data: [s.codes for s in ad.codec_files(saved("a.npy", data))], True


TARGETS = {
    "wav": lambda: audio(("WAV",), ("WAV",), ("WAVEX",), ("WAV", "FLOAT"), ("WAV", "IMA_ADPCM")),
    "flac": lambda: audio(("FLAC",), ("FLAC", "PCM_24")),
    "mp3": lambda: audio(("MP3",), ("MP3",)),
    **{target.__name__: target for target in (tars, patterns, tables, manifests, states, recipes, codes)},
}


def saved(name, data):
    Path(name).write_bytes(data)
    return name


def fuzz(name, cases, seed):
    """How often each outcome came: "result", "refused", or the place of another exception."""
    (seeds, run, is_text), outcomes = TARGETS[name](), Counter()
    for data in seeds:
        run(data)
    for case in range(cases):
        rng = random.Random(f"{name} {seed} {case}")
        data = mutate(rng.choice(seeds), rng, is_text)
        if is_text and _LEAVES_THE_FOLDER.search(data):
            continue
        saved("latest.input", data)  # for a crash
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            run(data)
            outcomes["result"] += 1
        except (ad.DataError, ad.ConfigError):
            outcomes["refused"] += 1
        except (Exception, TooSlow) as error:
            ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "/asrdata/" in frame.filename]
            outcome = f"{type(error).__name__} in {' '.join(f'{Path(f.filename).name}:{f.lineno}' for f in ours[-2:])}"
            if outcome not in outcomes:
                print(f"{saved(f'{name}-{case}.input', data)}: {outcome}: {error!s:.200}", file=sys.stderr)
            outcomes[outcome] += 1
        signal.setitimer(signal.ITIMER_PROF, 0)
    return outcomes


class TooSlow(BaseException):
    @classmethod
    def throw(cls, *_):
        raise cls


if __name__ == "__main__":
    folder, cases, seed, *names = sys.argv[1:]
    os.chdir(write_tarred(folder, [3, 2]).folder)
    faulthandler.enable()
    logging.disable()
    torch.set_num_threads(1)
    signal.signal(signal.SIGPROF, TooSlow.throw)
    with contextlib.suppress(ValueError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + SPARE_BYTES,) * 2)
    print(json.dumps({name: fuzz(name, int(cases), seed) for name in names or TARGETS}))
