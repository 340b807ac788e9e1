import io
import struct

import lhotse.utils
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import asrdata as ad
from asrdata.audio.decode import to_frames
from tests.corpus import encode, noise

LOSSLESS = [
    *(("WAV", subtype) for subtype in ("PCM_16", "PCM_24", "PCM_32", "PCM_U8", "FLOAT", "ULAW")),
    *(("FLAC", subtype) for subtype in ("PCM_16", "PCM_24", "PCM_S8")),
    *((format, "PCM_16") for format in ("WAVEX", "AIFF", "NIST", "RF64", "W64", "AU")),
]
LOSSY = [("OGG", "VORBIS"), ("OGG", "OPUS"), ("MP3", "MPEG_LAYER_III")]


def decode(source, channel="mean", **span):
    (sample,) = ad.Decode(channel=channel)([ad.Sample("x", source=source, **span)])
    return sample.audio.numpy()


def reference(source):
    return soundfile.read(io.BytesIO(source) if isinstance(source, bytes) else source, dtype="float32")[0]


@pytest.mark.parametrize(
    ("seconds", "rate", "frames"), [(1.001, 16000, 16016), (4.35, 44100, 191835), (0.01, 22050, 221)]
)
def test_rounding(seconds, rate, frames):
    assert to_frames(seconds, rate) == frames


@given(st.integers(0, 10**8), st.sampled_from([8000, 16000, 22050, 44100]))
def test_rounding_agrees_with_lhotse(tenths_of_ms, rate):
    assert to_frames(tenths_of_ms / 10_000, rate) == lhotse.utils.compute_num_samples(tenths_of_ms / 10_000, rate)


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(("format", "subtype"), LOSSLESS)
def test_identical_to_soundfile(tmp_path, format, subtype, channels):
    audio = np.random.default_rng(0).uniform(-1, 1, (9000, channels))
    (tmp_path / "clip").write_bytes(source := encode(audio, format, subtype))
    expected = reference(source).reshape(9000, channels).T
    assert np.array_equal(decode(source, "all"), expected)
    assert np.array_equal(decode(tmp_path / "clip", "all", offset=0.3, duration=0.1), expected[:, 4800:6400])


@pytest.mark.parametrize(("format", "subtype"), LOSSY)
def test_lossy_formats(format, subtype):
    source = encode(noise(32000), format, subtype)
    np.testing.assert_allclose(decode(source), reference(source), rtol=0, atol=1e-5 if format == "MP3" else 0)


def test_real_files_are_identical_to_soundfile(data, speech_files):
    others = [*data.glob("generated/*.wav"), *data.glob("generated/*.sph"), *data.glob("common_voice/tw/clips/*")]
    for path in speech_files + others:
        (
            np.testing.assert_allclose(
                decode(path), reference(path), rtol=0, atol=1e-5 if path.suffix == ".mp3" else 0
            ),
            path,
        )
    assert {len(decode(path)) for path in data.glob("generated/piped_*.wav")} == {28960}


@pytest.mark.parametrize("kept", [0.01, 0.5, 0.9])
@pytest.mark.parametrize(("format", "subtype"), LOSSLESS + LOSSY)
def test_cut_audio_is_an_error(format, subtype, kept):
    source = encode(noise(160_000), format, subtype)
    with pytest.raises(ad.DataError, match="sample 'x'"):
        decode(source[: int(len(source) * kept)])


@pytest.mark.parametrize("span", [{}, {"offset": 2.0, "duration": 6.0}])
@pytest.mark.parametrize(("format", "subtype"), [("FLAC", "PCM_16"), ("OGG", "VORBIS"), ("OGG", "OPUS")])
def test_a_flipped_bit_is_an_error_where_the_format_has_checksums(format, subtype, span):
    source = bytearray(encode(noise(160_000), format, subtype))
    source[len(source) // 2] ^= 1
    with pytest.raises(ad.DataError):
        decode(bytes(source), **span)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"", "empty"),
        (encode(noise(0)), "no samples"),
        (b"not audio at all", "cannot be decoded"),
        (encode(noise(10))[:30], "no data chunk"),
        (b"fLaC", "no stream header"),
        (encode(np.array([0.0, np.nan]), subtype="FLOAT"), "NaN"),
    ],
    ids=range(6),
)
def test_bad_audio(source, message):
    with pytest.raises(ad.DataError, match=message):
        decode(source)


@pytest.mark.parametrize(("riff", "size"), [(0xFFFFFFFF, 0xFFFFFFFF), (0x7FFFF024, 0x7FFFF000), (0, 0), (36, 0)])
def test_placeholder_sizes(riff, size):
    source = bytearray(encode(noise(100)))
    source[4:8], source[40:44] = struct.pack("<I", riff), struct.pack("<I", size)
    assert np.array_equal(decode(bytes(source)), noise(100))


def test_chunks_around_the_data():
    source, junk = encode(noise(100)), b"LIST" + struct.pack("<I", 5001) + bytes(5002)
    assert np.array_equal(decode(source[:36] + junk + source[36:] + junk), noise(100))


def flac_claiming(frames):
    source = bytearray(encode(noise(9000), "FLAC"))
    source[21:26] = (source[21] >> 4 << 36 | frames).to_bytes(5, "big")
    return bytes(source)


def test_a_flac_with_no_length():
    assert np.array_equal(decode(flac_claiming(0)), noise(9000))
    assert np.array_equal(decode(flac_claiming(0), offset=0.5), noise(9000)[8000:])


def test_the_limit_on_decoded_size():
    with pytest.raises(ad.DataError, match="beyond the limit"):
        decode(flac_claiming(1 << 31) + bytes(1 << 20))
    with pytest.raises(ad.DataError, match="beyond the limit"):
        list(ad.Decode(48_000)([ad.Sample("x", source=encode(noise(100_000), rate=1))]))


@pytest.mark.parametrize("subtype", ["GSM610", "G721_32", "NMS_ADPCM_16"])
def test_codecs_that_cannot_seek(subtype):
    source = encode(noise(80_000), subtype=subtype, rate=8000)
    expected = soundfile.SoundFile(io.BytesIO(source)).read(80_000, dtype="float32")
    assert np.array_equal(decode(source, offset=9.0, duration=0.5), expected[72_000:76_000])


@pytest.mark.parametrize("loud_first", [True, False])
def test_an_mp3_of_varying_bit_rate_with_no_length_header_is_whole(loud_first):
    parts = [noise(16_000), np.zeros(160_000, np.float32), noise(16_000)]
    source = encode(np.concatenate(parts if loud_first else parts[1:]), "MP3")
    audio = decode(source[source.index(source[:2], source.index(b"LAME")) :])
    assert len(audio) == pytest.approx(192_000 if loud_first else 176_000, abs=3000)
    assert audio[-12_000:-4000].std() > 0.1
