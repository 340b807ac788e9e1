"""Decodes damaged files with our kernels and with the libraries, and prints how often each outcome came.

For a longer campaign than the tests run: `NUMBA_BOUNDSCHECK=1 python -m tests.audio.kernel_fuzzing CASES SEED`.
"""

import faulthandler
import json
import random
import re
import sys
from collections import Counter

import numpy as np

import asrdata as ad
from tests.audio.encoders import varied
from tests.audio.flac_writer import crc, write_flac
from tests.audio.libraries import by_library, decoded
from tests.corpus import encode
from tests.fuzzing import mutate


def flipped(data, rng, start, end):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        data[rng.randrange(start, min(end, len(data)))] ^= 1 << rng.randrange(8)
    return bytes(data)


def damaged_flac(data, rng):
    """Mostly within one frame, whose checksum is then mended, so that the damage is met by all of the decoder."""
    if rng.random() < 0.3:
        return mutate(data, rng, is_text=False)
    opening = re.search(rb"\xff[\xf8\xf9]..", data[42:], re.S)[0]
    starts = [found.start() for found in re.finditer(re.escape(opening[:3]), data)]
    start, end = rng.choice(list(zip(starts, [*starts[1:], len(data)], strict=True)))
    data = flipped(data, rng, start, rng.choice([start + 12, start + 60, end]))
    return data[: end - 2] + crc(data[start : end - 2], 0x8005, 16) + data[end:]


def damaged_mp3(data, rng):
    if rng.random() < 0.4:
        return mutate(data, rng, is_text=False)
    start = rng.choice([0, *(found.start() for found in re.finditer(re.escape(data[:2]), data))])
    return flipped(data, rng, start, start + rng.choice([4, 36, 200]))


def flacs():
    blocks = np.random.default_rng(0).integers(-200, 200, (20, 400)).tolist()
    files = [encode(varied(0.7, 16_000, n) / 64, "FLAC", subtype) for n in (1, 2) for subtype in ("PCM_16", "PCM_S8")]
    return [*files, write_flac(blocks, [9000, -4000], 13, [7, None]), write_flac(blocks, [100], 13, [7])]


def mp3s():
    shapes = (48_000, 1), (44_100, 2), (24_000, 1), (22_050, 2), (8000, 1)
    files = [encode(varied(0.7, rate, channels), "MP3", rate=rate) for rate, channels in shapes]
    return files + [data[data.index(data[:2], 100) :] for data in files[:3]]  # these lack the frame with the tag


def outcome(data, tolerance, arguments):
    try:
        ours = decoded(data, *arguments)
    except ad.DataError:
        return "refused"
    try:
        theirs = by_library(data, *arguments)
    except ad.DataError:
        return "only the library refused"
    is_same = ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=True)
    return "same" if is_same else "different"


TARGETS = {"flac": (flacs, damaged_flac, 0), "mp3": (mp3s, damaged_mp3, 1e-4)}
READS = (), (0.3, 0.2), (None, None, 16_000, "mean")


def fuzz(name, cases, seed):
    make, damage, tolerance = TARGETS[name]
    files, outcomes = make(), Counter()
    for case in range(cases):
        rng = random.Random(f"{name} {seed} {case}")
        data = damage(rng.choice(files), rng)
        for arguments in READS:
            outcomes[result := outcome(data, tolerance, arguments)] += 1
            if result not in ("refused", "same"):
                print(f"{name} case {case} {arguments}: {result}", file=sys.stderr)
    return outcomes


if __name__ == "__main__":
    faulthandler.enable()
    print(json.dumps({name: fuzz(name, int(sys.argv[1]), sys.argv[2]) for name in TARGETS}))
