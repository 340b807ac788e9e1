import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from asrdata.features.framing import Ends, Framing
from asrdata.features.spectrum import Spectrum
from tests.corpus import noise


def spectrum(framing, fft_size, window=None, **options):
    window = np.ones(framing.length) if window is None else window
    options = {"filters": np.eye(fft_size // 2 + 1), "floor": 2e-38, "silence": 2e-38} | options
    return Spectrum(framing=framing, window=window, fft_size=fft_size, **options)


@settings(max_examples=200)
@given(
    st.integers(2, 130) | st.sampled_from([200, 256, 400, 500, 512, 1024]),
    st.integers(1, 140),
    st.integers(1, 150),
    st.integers(0, 40),
    st.integers(-20, 100),
    st.integers(2, 3000),
    st.sampled_from(Ends),
)
def test_agrees_with_numpys_fft_at_any_size(fft_size, length, step, frames, lead, size, ends):
    clip, window = noise(size), 1 + np.hamming(length)
    signal = np.pad(clip, (100, 7000), ends.name.lower())[100 - lead :]
    cut = np.array([signal[n * step :][:length] * window for n in range(frames)]).reshape(frames, length)
    logs = spectrum(Framing(length, step, 0, lead, ends), fft_size, window)(clip, frames)
    np.testing.assert_allclose(np.exp(logs), np.abs(np.fft.rfft(cut, fft_size)) ** 2, rtol=1e-3, atol=1e-4)


def test_the_logarithm_over_all_magnitudes():
    values = np.geomspace(1e-18, 1e18, 20_001, dtype=np.float32)
    logs = spectrum(Framing(1, 1, 0), 2)(values, len(values))[:, 0]
    np.testing.assert_allclose(logs, 2 * np.log(values.astype(np.float64)), rtol=2e-7, atol=3e-7)


def test_the_floor_and_what_is_not_a_number():
    logs = spectrum(Framing(1, 1, 0), 2, floor=0.5, silence=1.0)(np.array([0, 0.7, 2, np.nan]), 4)
    np.testing.assert_allclose(logs[:, 0], [0, 0, np.log(4), np.nan], rtol=1e-6)


def test_the_lanes_follow_the_processor_that_numba_compiles_for():
    """A generic processor gets 8 lanes, which a machine with AVX-512 would otherwise never test."""
    code = (
        "from asrdata.native.simd import LANES; assert LANES == 8; import tests.conftest;"
        "from tests.features.test_spectrum import test_agrees_with_numpys_fft_at_any_size as test; test()"
    )
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"NUMBA_CPU_NAME": "generic"}, cwd=root, check=True)
