import io
import sys
import tracemalloc

import av
import numpy as np
import pytest
import soundfile
import soxr

import asrdata as ad
from tests.audio.encoders import shortened_sphere, speechlike, with_ffmpeg
from tests.corpus import encode, noise, row
from tests.jobs.pack.reading import contents
from tests.jobs.pack.test_pack import heard, loose, names, pack


def tone(rate, seconds=1.0):
    return (0.5 * np.sin(2 * np.pi * 300 * np.arange(round(rate * seconds)) / rate)).astype(np.float32)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("asrdata.jobs.pack.encoding._CHUNK_FRAMES", 5000)


def test_flac_loses_nothing(tmp_path, small_chunks):
    loud = np.append(noise(12_000), np.float32([-1, 1 - 2**-15]))
    files = {
        "loud.wav": encode(loud),
        "deep.wav": encode(noise(12_002, channels=2) / 256, subtype="PCM_24"),
        "kept.flac": encode(loud, "FLAC") + b"TAG".ljust(128),
    }
    source = loose(tmp_path, files, [row(name, 0.75) for name in files])
    (shard,) = pack(source, tmp_path / "out", 1, codec="flac")
    assert (names([shard]), shard[2][1]) == (["loud.flac", "deep.flac", "kept.flac"], files["kept.flac"])
    assert heard(ad.corpus(tmp_path / "out")) == heard(source)


@pytest.mark.parametrize("format", ["WAV", "MP3", "OGG"])
def test_resampling_in_chunks_leaves_no_seam_and_keeps_segments(tmp_path, small_chunks, format):
    files = {"a": encode(tone(44_100), format, rate=44_100), "b.wav": encode(tone(16_000))}
    source = loose(tmp_path, files, [row("a", 0.5, offset=0.25, sampling_rate=44_100), row("b.wav", 1)])
    ((first, second),) = pack(source, tmp_path / "out", 1, sample_rate=16_000)
    assert (first[0]["audio_filepath"], first[0]["offset"], first[0]["sampling_rate"]) == ("a.flac", 0.25, 16_000)
    expected = soxr.resample(soundfile.read(tmp_path / "a")[0], 44_100, 16_000)
    np.testing.assert_allclose(soundfile.read(io.BytesIO(first[1]))[0], expected, atol=1e-4)
    assert second[1] == files["b.wav"]


@pytest.mark.parametrize("options", [{}, {"sample_rate": 16_000}])
def test_what_nemo_cannot_open_is_converted(tmp_path, options):
    files = {
        "a.m4a": with_ffmpeg(tmp_path / "a.m4a", speechlike(1, 16_000), 16_000, "aac"),
        "b.sph": encode(noise(16_000), "NIST"),
        "c.sph": shortened_sphere(np.int16(noise(16_128) * 32768), 16_000),
        "d.mp3": bytes(100) + encode(tone(16_000), "MP3"),
        "e.mp3": encode(tone(16_000), "MP3"),
    }
    source = loose(tmp_path, files, [row(name, 1) for name in files])
    (shard,) = pack(source, tmp_path / "out", 1, **options)
    assert names([shard]) == ["a.flac", "b.flac", "c.flac", "d.flac", "e.mp3"]
    for sample, (_, member) in zip(source.then(ad.Decode()), shard, strict=True):
        np.testing.assert_allclose(soundfile.read(io.BytesIO(member))[0], sample.audio, atol=1e-4)
    notes = ad.pack(source, tmp_path / "again", 1, num_workers=0).notes
    assert notes == {f".{e} file that NeMo cannot open, converted": n for e, n in (("m4a", 1), ("sph", 2), ("mp3", 1))}


def test_what_cannot_be_converted_is_copied_and_noted(tmp_path, monkeypatch):
    files = {"a.m4a": with_ffmpeg(tmp_path / "a.m4a", speechlike(1, 8000), 8000, "aac"), "b.wma": b"no audio"}
    monkeypatch.setitem(sys.modules, "av", None)
    report = ad.pack(loose(tmp_path, files, [row(name, 1) for name in files]), tmp_path / "out", 1, num_workers=0)
    assert [sample.source.read() for sample in ad.corpus(tmp_path / "out")] == list(files.values())
    assert report.notes == {
        ".m4a file that NeMo cannot open, copied as it is (converting it needs the av extra)": 1,
        ".wma file that NeMo cannot open, copied as it is (damaged audio)": 1,
    }


def test_opus_is_the_same_in_every_run_and_ffmpeg_reads_it(tmp_path):
    source = loose(tmp_path, {"a.wav": encode(tone(22_050, 3), rate=22_050)}, [row("a.wav", 3)])
    (((_, data),),) = pack(source, tmp_path / "a", 1, codec="opus")
    pack(source, tmp_path / "b", 1, codec="opus", num_workers=1)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    with av.open(io.BytesIO(data), options={"err_detect": "crccheck+explode"}) as file:
        assert sum(frame.samples for frame in file.decode()) == 3 * 48_000
    (sample,) = ad.corpus(tmp_path / "a").then(ad.Decode())
    assert (sample.id, sample.sample_rate) == ("a.opus", 24_000)
    assert np.abs(sample.audio.numpy() - tone(24_000, 3)).mean() < 0.01


@pytest.mark.parametrize("codec", [None, "flac"])
def test_a_long_recording_is_never_in_memory(tmp_path, small_chunks, codec):
    source = loose(tmp_path, {"a.wav": encode(np.zeros(32_000_000, np.int16))}, [row("a.wav", 2000)])
    tracemalloc.start()
    try:
        ad.pack(source, tmp_path / "out", 1, codec=codec, num_workers=0)
        assert (
            tracemalloc.get_traced_memory()[1] < 40e6
        )  # of 64 MB; the engine briefly reserves 32 that it never touches
    finally:
        tracemalloc.stop()


def test_real_speech(speech_files, tmp_path):
    source = ad.Pipeline(ad.Sample(path.stem, path.stem, source=path) for path in speech_files)
    pack(source, tmp_path / "out", 8, codec="flac", shuffle=True, num_workers=2)
    assert heard(ad.corpus(tmp_path / "out")) == heard(source)
