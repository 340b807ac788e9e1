"""Audio as it really comes: loose or in a tar, whole and in segments."""

import gc
import re
import struct
import sys

import numpy as np
import pytest
import soundfile

import asrdata as ad
from asrdata.audio.decode import open_recording
from asrdata.storage.blob import BytesBlob
from tests.audio.encoders import shortened_sphere, speechlike, with_ffmpeg
from tests.audio.test_decode import LOSSLESS, decode, reference
from tests.corpus import encode, noise, one_shard, row

TAG = b"ID3\x04\x00\x00\x00\x00\x27\x08" + bytes(5000)
SPANS = [(0.0, 0.5), (0.013, 1.0), (2.517, 0.03), (4.25, 1.5), (7.5, None)]


def check(tmp_path, source, expected, rate, tolerance, segment_tolerance):
    """`expected` is `(T, channels)`. Segments are compared with the whole."""
    (tmp_path / "a.wav").write_bytes(source)
    whole = decode(tmp_path / "a.wav", "all").T
    assert whole.shape == expected.shape
    assert np.abs(whole - expected).mean() <= tolerance
    rows = [row("a.wav", duration, offset=offset) for offset, duration in SPANS]
    samples = one_shard(tmp_path, {"a.wav": source}, rows).then(ad.Decode(channel="all"))
    for sample, (offset, duration) in zip(samples, SPANS, strict=True):
        start = int(offset * rate + 0.5)
        part = whole[start : duration and start + int(duration * rate + 0.5)]
        assert (sample.sample_rate, sample.audio.T.shape) == (rate, part.shape)
        assert np.abs(sample.audio.T.numpy() - part).max() <= segment_tolerance
    (probed,) = ad.FilterDuration()([ad.Sample("a", source=source)])
    assert probed.duration == pytest.approx(len(expected) / rate, abs=0.03)


@pytest.mark.parametrize("tag", [b"", TAG], ids=["bare", "id3"])
@pytest.mark.parametrize(("format", "subtype"), [*LOSSLESS, ("WAV", "ALAW"), ("NIST", "ULAW")])
def test_lossless(tmp_path, format, subtype, tag):
    source = encode(speechlike(8, 8000, 2), format, subtype, 8000)
    trailer = b"TAG" + bytes(125) if tag and format in ("WAV", "FLAC") else b""
    check(tmp_path, tag + source + trailer, reference(source), 8000, 0, 0)


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (16_000, 1), (48_000, 2)])
@pytest.mark.parametrize(
    ("format", "subtype", "tolerance"), [("MP3", None, 1e-4), ("OGG", "OPUS", 0.02), ("OGG", "VORBIS", 1e-4)]
)
def test_lossy(tmp_path, format, subtype, tolerance, rate, channels):
    audio = speechlike(8, rate, channels)
    check(
        tmp_path,
        (TAG if format == "MP3" else b"") + encode(audio, format, subtype, rate),
        audio,
        rate,
        0.015,
        tolerance,
    )


@pytest.mark.parametrize("rate", [22_050, 44_100])
@pytest.mark.parametrize("xing", ["0", "1"])
def test_mp3_from_ffmpeg(tmp_path, rate, xing):
    source = with_ffmpeg(tmp_path / "a.mp3", speechlike(8, rate), rate, "libmp3lame", write_xing=xing)
    check(tmp_path, source, reference(source)[:, None], rate, 1e-4, 1e-4)


def test_segments_of_real_mp3(data):
    for path in data.glob("common_voice/tw/clips/*"):
        whole = decode(path)
        (sample,) = ad.Decode()([ad.Sample("a", source=path, offset=1.5)])
        np.testing.assert_allclose(sample.audio, whole[round(1.5 * sample.sample_rate) :], atol=1e-4)


def test_a_segment_beyond_the_cut_of_an_mp3():
    source = encode(speechlike(8, 16_000), "MP3")
    with pytest.raises(ad.DataError, match="the MP3 is cut"):
        decode(source[: len(source) // 2], offset=6.0, duration=1.0)


@pytest.mark.parametrize(
    ("name", "codec", "rate", "options"),
    [
        ("a.m4a", "aac", 16_000, {}),
        ("a.m4a", "aac", 48_000, {"movflags": "faststart"}),
        ("a.m4a", "alac", 16_000, {}),
        ("a.webm", "libopus", 48_000, {}),
        ("a.webm", "libopus", 48_000, {"live": "1"}),
    ],
)
@pytest.mark.parametrize("channels", [1, 2])
def test_through_pyav(tmp_path, name, codec, rate, options, channels):
    audio = speechlike(8, rate, channels)
    check(tmp_path, with_ffmpeg(tmp_path / name, audio, rate, codec, **options), audio, rate, 0.012, 0.02)


def test_shortened_sphere(tmp_path):
    audio = noise(256 * 250)
    check(tmp_path, shortened_sphere(np.int16(audio * 32768), 8000), audio[:, None], 8000, 0, 0)


@pytest.mark.parametrize("coding", [b"-s27 ulaw", b"-s29 mu-law", b"-s27 alaw"])
def test_shortened_sphere_that_is_not_pcm_names_the_remedy(monkeypatch, coding):
    source = shortened_sphere(np.zeros(256, np.int16), 8000)
    monkeypatch.setitem(sys.modules, "av", None)  # installing it would not help
    with pytest.raises(ad.DataError, match=r"shorten.*sph2pipe"):
        decode(source[:1024].replace(b"-s26 pcm", coding)[:1024] + source[1024:])


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT", "ULAW", "IMA_ADPCM", "GSM610"])
@pytest.mark.parametrize(("name", "size"), [(b"QWDu", 3_000_000_000), (b"data", 40), (b"PEAK", 3)])
def test_stray_bytes_after_the_data_of_a_wav(subtype, name, size):
    clean = encode(noise(1000), subtype=subtype)
    source = clean + name + struct.pack("<I", size) + b"\1" * 40
    for riff_size in clean[4:8], struct.pack("<I", len(source) - 8):
        assert np.array_equal(decode(source[:4] + riff_size + source[8:]), decode(clean))


@pytest.mark.parametrize("xing", ["0", "1"])
@pytest.mark.parametrize("rate", [16_000, 44_100])
@pytest.mark.parametrize(
    ("junk", "cut"),
    [(bytes(7), 0), (bytes(60_000), 0), (b"\xff" * 9, 0), (TAG + b"junk", 0), (b"", 1000), (b"\xff\xf1", 1000)],
    ids=["zeros", "many zeros", "ones", "after a tag", "inside a frame", "like AAC"],
)
def test_an_mp3_that_does_not_begin_with_a_frame(tmp_path, junk, cut, rate, xing):
    path = tmp_path / "a.mp3"
    clean = with_ffmpeg(path, speechlike(2, rate), rate, "libmp3lame", write_xing=xing, id3v2_version="0")
    path.write_bytes(source := junk + clean[cut:])
    whole = decode(source)
    np.testing.assert_allclose(whole, soundfile.read(path)[0], atol=1e-4)
    np.testing.assert_allclose(decode(source, offset=1.0), whole[rate:], atol=1e-4)


def test_a_false_header_before_an_mp3_and_junk_with_no_mp3():
    clean = encode(speechlike(2, 16_000), "MP3")
    assert np.array_equal(decode(b"\xff\xfb\x90\x00" + bytes(9) + clean), decode(clean))
    with pytest.raises(ad.DataError, match="cannot be decoded"):
        decode(np.random.default_rng(0).bytes(100_000))


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.m4a", "aac", {}), ("a.m4a", "aac", {"movflags": "faststart"}), ("a.webm", "libopus", {})],
)
def test_cut_containers(tmp_path, name, codec, options):
    source = with_ffmpeg(tmp_path / name, speechlike(8, 48_000), 48_000, codec, **options)
    with pytest.raises(ad.DataError):
        decode(source[: len(source) * 2 // 3])


def test_without_pyav_the_error_says_what_to_install_and_is_not_skipped(tmp_path, monkeypatch):
    source = with_ffmpeg(tmp_path / "a.m4a", speechlike(1, 8000), 8000, "aac")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ad.ConfigError, match=r"asrdata\[av\]"):
        list(ad.Pipeline([ad.Sample("a", source=source)]).then(ad.Decode()).options(on_error="skip"))


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF])
def test_placeholder_sizes_in_24_bit_wav(size):
    source = bytearray(encode(noise(100), subtype="PCM_24"))
    source[4:8] = source[40:44] = struct.pack("<I", size)
    assert np.array_equal(decode(bytes(source)), noise(100))


def test_vorbis_seeks_exactly_all_through_a_long_file():
    source = encode(speechlike(60, 16_000), "OGG", "VORBIS")
    whole = decode(source)
    for second in range(1, 60, 2):
        np.testing.assert_allclose(
            decode(source, offset=second, duration=0.1), whole[second * 16_000 :][:1600], atol=1e-4
        )


@pytest.mark.parametrize("xing", ["0", "1"])
def test_mp3s_joined_end_to_end_are_read_whole(tmp_path, xing):
    source = with_ffmpeg(tmp_path / "a.mp3", speechlike(4, 16_000), 16_000, "libmp3lame", write_xing=xing)
    whole = decode(source + source)
    assert len(whole) == pytest.approx(128_000, abs=5000)
    np.testing.assert_allclose(whole[:60_000], decode(source)[:60_000], atol=1e-4)
    for offset in np.arange(3.5, 4.5, 0.125):
        part = decode(source + source, offset=offset - 0.5, duration=0.5)
        np.testing.assert_allclose(part, whole[int(offset * 16_000) - 8000 :][:8000], atol=1e-4)


def test_an_mp3_cut_out_of_a_longer_one(tmp_path):
    source = with_ffmpeg(
        tmp_path / "a.mp3", speechlike(4, 16_000), 16_000, "libmp3lame", write_xing="0", id3v2_version="0"
    )
    part = source[source.index(source[:3], 3000) :]
    np.testing.assert_allclose(decode(part, offset=0.01)[8000:], decode(part)[8160:], atol=1e-4)


def test_chained_ogg_is_refused_and_one_without_an_end_mark_is_read():
    source = encode(speechlike(4, 16_000), "OGG", "OPUS")
    with pytest.raises(ad.DataError, match="several Ogg streams"):
        decode(source + source)
    assert len(decode(source[: source.rindex(b"OggS")])) > 32_000


def test_raw_aac_and_webm_that_starts_late(tmp_path):
    audio = speechlike(3, 48_000)
    assert len(decode(with_ffmpeg(tmp_path / "a.aac", audio, 48_000, "aac"))) == pytest.approx(144_000, abs=2048)
    late = with_ffmpeg(tmp_path / "a.webm", audio, 48_000, "libopus", output_ts_offset="5")
    assert len(decode(late)) == pytest.approx(144_000, abs=960)


@pytest.mark.parametrize("seconds", [0.1, 0.5, 2])
def test_a_segment_that_spans_nearly_all_of_an_mp3(seconds):
    source = encode(speechlike(seconds, 16_000), "MP3")
    np.testing.assert_allclose(decode(source, offset=0.01), decode(source)[160:], atol=1e-4)


@pytest.mark.parametrize(
    ("rate", "channels", "subtype", "frames"),
    [(16_000, 1, "PCM_16", 4096 * 150), (11_025, 2, "PCM_24", 400_001), (8000, 1, "PCM_16", 5000)],
)
def test_flac_segments_are_found_without_libsndfile(monkeypatch, rate, channels, subtype, frames):
    audio = noise(frames, channels=channels)
    audio[frames // 3 : frames // 2] = 0  # so that bytes and time are not in proportion
    recording = open_recording(BytesBlob(encode(audio, "FLAC", subtype, rate)))
    monkeypatch.setattr("asrdata.audio.flac.SndFile", None)
    rng = np.random.default_rng(0)
    edges = [0, 1, 4095, 4096, frames // 4096 * 4096 - 1, frames - 1, *rng.integers(frames, size=20).tolist()]
    for start in edges:
        for count in 1, min(9000, frames - start - bool(start == 0)), frames - start - bool(start == 0):
            np.testing.assert_array_equal(recording.read(start, count), audio[start : start + count])


def test_a_damaged_flac_never_gives_a_wrong_segment():
    audio, rng, errors = noise(60_000, channels=1), np.random.default_rng(0), 0
    sound = encode(audio, "FLAC")
    for at in [*rng.integers(200, len(sound), 60).tolist(), *(m.start() for m in re.finditer(b"\xff\xf8\xc5", sound))]:
        for content in sound[:at] + b"\x55" + sound[at + 1 :], sound[:at] + sound[at + 9000 :]:
            try:
                np.testing.assert_array_equal(open_recording(BytesBlob(content)).read(9000, 30_000), audio[9000:39_000])
            except ad.DataError:
                errors += 1
    assert errors > 60


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("writer", ["soundfile", "ffmpeg"])
def test_opus_through_pyav_is_that_of_libsndfile(tmp_path, monkeypatch, channels, writer):
    audio = speechlike(2.345, 48_000, channels)
    by_ffmpeg = with_ffmpeg(tmp_path / "a.opus", audio, 48_000, "libopus")
    content = by_ffmpeg if writer == "ffmpeg" else encode(audio, "OGG", "OPUS", 48_000)
    recording = open_recording(BytesBlob(content))
    expected = recording.file.read(0, len(audio))
    monkeypatch.setattr(recording.file, "read", None)
    np.testing.assert_allclose(recording.read(0, len(audio)), expected, atol=1e-4)


def test_damaged_opus_is_an_error_through_pyav_too():
    content = bytearray(encode(speechlike(6, 48_000), "OGG", "OPUS", 48_000))
    content[len(content) // 2] ^= 1
    with pytest.raises(ad.DataError, match="damaged"):
        decode(bytes(content))


def test_a_flac_whose_frames_are_numbered_from_a_longer_one_gives_no_segment():
    content = encode(noise(60_000), "FLAC")
    frames = [match.start() for match in re.finditer(b"\xff\xf8\xc5\x08", content)]
    with pytest.raises(ad.DataError, match="cut out of a longer one"):
        open_recording(BytesBlob(content[: frames[0]] + content[frames[2] :])).read(20_000, 100)


@pytest.mark.timeout(60)
def test_workers_forked_after_pyav_has_run_do_not_hang(tmp_path):
    content = with_ffmpeg(tmp_path / "a.m4a", speechlike(1, 16_000), 16_000, "aac")
    collect = ad.Map(lambda sample: (gc.collect(), sample)[1])
    pipeline = ad.Pipeline([ad.Sample(name, source=content) for name in "ab"]).then(collect, ad.Decode())
    gc.disable()
    try:
        decode(content)
        assert len(list(ad.Loader(pipeline, 1, timeout=30))) == 2
    finally:
        gc.enable()
