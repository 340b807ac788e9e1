"""What holds for every decoder of our own."""

import gc
import os
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from unittest import mock

import numpy as np
import pytest

import asrdata as ad
from asrdata.audio.mp3 import kernel
from asrdata.audio.recording import Unsupported
from tests.audio.encoders import varied
from tests.audio.libraries import decoded
from tests.corpus import RATE, encode

FORMATS = {"flac": ["FLAC"], "mp3": ["MP3"], "opus": ["OGG", "OPUS"]}
WITHOUT_THE_COMPILER = """
import sys, numpy, asrdata as ad
for path in sys.argv[1:]:
    numpy.save(path, next(iter(ad.Decode(8000)([ad.Sample("a", source=path)]))).audio)
ad.Fbank()
"""


@pytest.mark.parametrize("codec", ["flac", "mp3"])
def test_a_file_that_a_kernel_gives_up_on_leaves_no_memory_behind(codec):
    good = encode(varied(20, RATE, 1), *FORMATS[codec])
    content = good[: len(good) // 2] + bytes(500) + good[len(good) // 2 + 500 :]

    def read():
        with suppress(ad.DataError):
            decoded(content)

    read()
    tracemalloc.start()
    for _ in range(20):
        read()
    gc.collect()
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert left < 2 * len(content)


def test_the_mp3_kernel_tries_a_file_once():
    with mock.patch.object(kernel, "_decode", side_effect=Unsupported) as attempt:
        assert decoded(encode(varied(3, 48_000, 1), "MP3", rate=48_000), rate=RATE, channel=0).shape == (3 * RATE,)
    assert attempt.call_count == 1


def test_with_the_compiler_switched_off_the_libraries_decode(tmp_path):
    paths = [tmp_path / f"a.{codec}" for codec in FORMATS]
    for path, format in zip(paths, FORMATS.values(), strict=True):
        path.write_bytes(encode(varied(2, RATE, 1), *format))
    command, env = [sys.executable, "-c", WITHOUT_THE_COMPILER, *paths], os.environ | {"NUMBA_DISABLE_JIT": "1"}
    finished = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "they need NUMBA_DISABLE_JIT to be unset" in finished.stderr
    for path in paths:
        np.testing.assert_allclose(np.load(f"{path}.npy"), decoded(str(path), rate=8000, channel=0), atol=1e-4)
