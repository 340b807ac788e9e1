"""Our FLAC decoder gives libFLAC's very samples."""

import io

import av
import numpy as np
import pytest
import soundfile

import asrdata as ad
from tests.audio.encoders import varied
from tests.audio.flac_writer import write_flac
from tests.audio.libraries import by_kernel, decoded, with_program
from tests.corpus import RATE, encode


def reference(source):
    return soundfile.read(io.BytesIO(source), dtype="float32", always_2d=True)[0].T


def check(source, rate=RATE):
    expected = reference(source)
    np.testing.assert_array_equal(by_kernel(source), expected)
    np.testing.assert_array_equal(by_kernel(source, 1.0, 0.5), expected[:, rate : rate + round(rate / 2 + 0.1)])


def from_ffmpeg(path, audio, **options):
    layout = "mono" if audio.shape[1] == 1 else "stereo"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("flac", rate=RATE, layout=layout, options=options)
        frame = av.AudioFrame.from_ndarray((audio * 32767).astype(np.int16).reshape(1, -1), "s16", layout)
        frame.sample_rate, frame.pts = RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path.read_bytes()


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(("rate", "subtype"), [(16_000, "PCM_16"), (11_025, "PCM_16"), (44_100, "PCM_S8")])
def test_files_from_libsndfile(rate, subtype, channels):
    check(encode(varied(6, rate, channels), "FLAC", subtype, rate), rate)


@pytest.mark.parametrize("options", ["-0", "-2", "-8", "--lax -l 32 -b 192", "--lax -b 10000 -r 8", "-b 576 -l 1 -q 5"])
def test_files_from_libflac(tmp_path, options):
    check(with_program(tmp_path, varied(4, RATE, 2), RATE, f"flac {options} IN -o OUT"))


@pytest.mark.parametrize(
    "options",
    [
        *({"ch_mode": mode} for mode in ("indep", "left_side", "right_side", "mid_side")),
        {"compression_level": "12"},
        {"lpc_type": "fixed"},
        {"lpc_type": "none"},
    ],
    ids=str,
)
def test_files_from_ffmpeg(tmp_path, options):
    check(from_ffmpeg(tmp_path / "a.flac", varied(4, RATE, 2) / 4, **options))


def test_low_bits_that_are_always_zero():
    check(encode(np.round(varied(3, RATE, 2) * 100) / 128, "FLAC"))


def test_real_files(speech_files):
    for path in (flacs := [path for path in speech_files if path.suffix == ".flac"]):
        np.testing.assert_array_equal(by_kernel(path), reference(path.read_bytes()))
    assert len(flacs) > 40


@pytest.mark.parametrize("rice_bits", [[0], [3, None, 20, 15], [None] * 2, [9] * 8], ids=str)
def test_frames_of_any_size_with_long_codes_and_plain_numbers(rice_bits):
    rng = np.random.default_rng(0)
    blocks = [rng.integers(-200, 200, 8 * rng.integers(5, 60)).tolist() for _ in range(20)] + [[0] * 64]
    source = write_flac(blocks, [9000, -4000, 100], 13, rice_bits)
    np.testing.assert_array_equal(by_kernel(source)[0] * 32768, np.concatenate(blocks))


def test_a_prediction_that_does_not_fit_in_32_bits_goes_to_the_library():
    source = write_flac([samples := [32767] * 64], [16383] * 8, 15, [None])
    np.testing.assert_array_equal(decoded(source)[0] * 32768, samples)
    with pytest.raises(AssertionError, match="a library decoded it"):
        by_kernel(source)


@pytest.mark.parametrize(("subtype", "channels"), [("PCM_24", 1), ("PCM_16", 3)])
def test_rare_shapes_go_to_the_library(subtype, channels):
    source = encode(np.tile(varied(1, RATE), channels), "FLAC", subtype)
    np.testing.assert_array_equal(decoded(source), reference(source))


def test_every_flipped_bit_of_a_frame_is_noticed():
    source = write_flac([list(range(0, 400, 10))] * 2, [8000], 13, [4])
    for bit in range(8 * 42, 8 * len(source)):
        damaged = bytearray(source)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(ad.DataError, match="cut or damaged"):
            decoded(bytes(damaged))
