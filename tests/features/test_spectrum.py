import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from asrdata.features.spectrum import Spectrum
from tests.corpus import noise


@given(
    st.integers(2, 130) | st.sampled_from([400, 512, 1024]),
    st.integers(1, 140),
    st.integers(1, 150),
    st.integers(0, 20),
)
def test_agrees_with_numpys_fft_at_any_size(fft_size, length, step, frames):
    signal = noise((frames - 1) * step + length + step // 2 if frames else length - 1)
    window, filters = 1 + np.hamming(length), np.eye(fft_size // 2 + 1)
    cut = np.array([signal[n * step :][:length] * window for n in range(frames)]).reshape(frames, length)
    expected = np.abs(np.fft.rfft(cut, fft_size)) ** 2
    np.testing.assert_allclose(Spectrum(window, step, fft_size, filters)(signal), expected, rtol=1e-3, atol=1e-4)
