"""Our MP3 decoder gives what mpg123 and soxr give, to within 0.0001 and to the sample."""

import io

import numpy as np
import pytest
import soundfile
import soxr

from asrdata.audio.mp3 import resampling, standard
from tests.audio.encoders import speechlike, varied, with_ffmpeg
from tests.audio.libraries import by_kernel, by_library, decoded, with_program
from tests.corpus import encode


def assert_close(ours, theirs, tolerance):
    assert ours.shape == theirs.shape
    assert abs(ours - theirs).max() <= tolerance


def check(source):
    """Whole and in segments, at its own rate and at 16 kHz."""
    assert_close(by_kernel(source), by_library(source), 7e-5)
    for span in (None, None), (0, 1.1), (0.4321, 1.2345), (1.5, None):
        assert_close(by_kernel(source, *span), by_library(source, *span), 7e-5)  # dr_mp3 rounds to 16 bits
        assert_close(by_kernel(source, *span, 16_000, "mean"), by_library(source, *span, 16_000, "mean"), 1e-4)


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("rate", standard.RATES)
def test_every_rate(rate, channels):
    check(source := encode(varied(3, rate, channels), "MP3", rate=rate))
    assert_close(by_kernel(source), soundfile.read(io.BytesIO(source), dtype="float32", always_2d=True)[0].T, 1e-5)


@pytest.mark.parametrize("xing", ["0", "1"])
@pytest.mark.parametrize("rate", [24_000, 48_000])
def test_files_from_ffmpeg(tmp_path, rate, xing):
    check(with_ffmpeg(tmp_path / "a.mp3", varied(3, rate, 2), rate, "libmp3lame", write_xing=xing))


@pytest.mark.parametrize("rate", [22_050, 44_100])
@pytest.mark.parametrize(
    "command",
    [
        "lame -b 160 -m s --lowpass -1",
        "lame -b 64 -m f",
        "lame -b 96 -m d -p",
        "lame -V 0",
        "lame -V 6 -t",
        "lame --abr 56 -m m -q 0",
        "lame -b 128 --nores",
        "shineenc -b 128",
        "shineenc -b 48 -m",
    ],
)
def test_files_from_other_programs(tmp_path, command, rate):
    same_rate = f"--resample {rate / 1000}" if command.startswith("lame") else ""
    check(with_program(tmp_path, 0.9 * varied(3, rate, 2), rate, f"{command} {same_rate} IN OUT"))


def test_real_files(data):
    for path in (paths := sorted(data.glob("common_voice/tw/clips/*"))):
        check(path.read_bytes())
    assert len(paths) == 20


@pytest.mark.parametrize(
    ("source_rate", "rate"),
    [
        (48_000, 16_000),
        (44_100, 16_000),
        (32_000, 16_000),
        (24_000, 16_000),
        (48_000, 24_000),
        (48_000, 8000),
        (44_100, 22_050),
        (32_000, 24_000),
    ],
)
def test_the_short_cut_to_a_lower_rate_after_any_delay_and_at_any_length(source_rate, rate):
    source, rng = bytearray(encode(varied(3, source_rate, 2), "MP3", rate=source_rate)), np.random.default_rng(0)
    shortest = next(count for count in range(source_rate) if resampling.suits(count, source_rate, rate))
    at = source.index(b"LAME") + 21
    for count in shortest - 1, shortest, *rng.integers(shortest, 2 * source_rate, 20):
        source[at : at + 2] = (int(rng.integers(1000)) << 4 | source[at + 1] & 15).to_bytes(2, "big")
        arguments = bytes(source), 0, count / source_rate, rate, int(count % 2)
        assert_close(by_kernel(*arguments), by_library(*arguments), 5e-5)


def test_the_short_cut_does_not_drift_from_soxr():
    source = encode(speechlike(120, 44_100), "MP3", rate=44_100)
    assert_close(by_kernel(source, rate=16_000, channel=0), soxr.resample(decoded(source)[0], 44_100, 16_000), 5e-5)


def test_a_loud_tone_at_any_frequency(tmp_path):
    t = np.arange(10 * 48_000) / 48_000
    source = with_program(tmp_path, 0.999 * np.sin(np.pi * 2400 * t * t), 48_000, "lame -b 320 --lowpass -1 IN OUT")
    assert_close(by_kernel(source, rate=16_000, channel=0), by_library(source, rate=16_000, channel=0), 5e-5)


def test_a_clip_does_not_depend_on_what_was_read_before():
    first, other = (encode(varied(seconds, 48_000), "MP3", rate=48_000) for seconds in (2, 3))
    alone = by_kernel(first, rate=16_000, channel=0)
    by_kernel(other, 0, 2, 16_000, 0)
    np.testing.assert_array_equal(by_kernel(first, rate=16_000, channel=0), alone)


def test_intensity_stereo_goes_to_the_library():
    source = bytearray(encode(varied(2, 48_000, 2), "MP3", rate=48_000))
    at = source.index(b"\xff\xfb", len(source) // 2)
    source[at + 3] = source[at + 3] & 0x0F | 0x50
    np.testing.assert_array_equal(decoded(bytes(source)), by_library(bytes(source)))
    with pytest.raises(AssertionError, match="a library decoded it"):
        by_kernel(bytes(source))


@pytest.mark.parametrize("padding", [0, 100, 529, 1500])
def test_any_padding_in_the_tag(padding):
    source = bytearray(encode(varied(2, 48_000), "MP3", rate=48_000))
    at = source.index(b"LAME") + 21
    source[at : at + 3] = (576 << 12 | padding).to_bytes(3, "big")
    check(bytes(source))
