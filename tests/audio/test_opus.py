"""Ogg Opus through libopus, against libsndfile. `ASRDATA_FUZZ_ROUNDS` lengthens the fuzzing."""

import os
import random
import shutil
import struct
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import av
import numpy as np
import pytest
import soundfile

import asrdata as ad
from asrdata.audio.decode import open_recording
from asrdata.audio.ogg import Stream, checksum, packets_of
from asrdata.audio.opus import Opus
from asrdata.audio.sndfile import SndFile
from asrdata.errors import StorageError
from asrdata.storage.blob import BytesBlob
from tests.audio.encoders import speechlike
from tests.corpus import encode, noise, one_shard, row

ROUNDS = int(os.environ.get("ASRDATA_FUZZ_ROUNDS", 150))


def sound(seconds, rate, channels=1):
    audio = speechlike(seconds, rate, channels)
    return audio + 0.02 * noise(len(audio), channels=channels)


def by_libsndfile(seconds=4.321, rate=16_000, channels=1):
    return encode(sound(seconds, rate, channels), "OGG", "OPUS", rate)


def by_ffmpeg(path, audio, rate, **options):
    layout = "mono" if audio.shape[1] == 1 else "stereo"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libopus", rate=rate, layout=layout, options=options)
        frame = av.AudioFrame.from_ndarray(audio.reshape(1, -1), format="flt", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path.read_bytes()


def pages_of(content):
    stream = Stream(BytesBlob(content))
    return [stream.first, *stream.pages_after(stream.first)]


def written(pages):
    """A file of these pages, with sound checksums."""
    content = bytearray()
    for page in pages:
        fields = page.flags, page.position, page.serial, page.number, 0, len(page.lacing)
        data = struct.pack("<5sBqIIIB", b"OggS", *fields) + page.lacing + page.body
        content += data[:22] + checksum(data) + data[26:]
    return bytes(content)


def with_head(content, offset, format, value):
    head, *rest = pages_of(content)
    struct.pack_into(format, body := bytearray(head.body), offset, value)
    return written([head._replace(body=bytes(body)), *rest])


def packets_in(content):
    data, starts, sizes = packets_of(pages_of(content), skip=2)
    return [data[start : start + size].tobytes() for start, size in zip(starts, sizes, strict=True)]


def repaged(content, segments, packets=None):
    """The file's 20 ms packets, or others, in pages of that many segments. Packets then run across pages."""
    head, tags, *_, last = pages_of(content)
    packets = packets or packets_in(content)
    pieces = [packet[at : at + 255] for packet in packets for at in range(0, len(packet) + 1, 255)]
    pages, position = [head, tags], 0
    for at in range(0, len(pieces), segments):
        lacing, body = bytes(map(len, pieces[at : at + segments])), b"".join(pieces[at : at + segments])
        page = tags._replace(flags=int(pages[-1].is_unfinished), number=len(pages), lacing=lacing, body=body)
        position += 960 * page.packets
        pages.append(page._replace(position=min(position, last.position) if page.packets else -1))
    return written([*pages[:-1], pages[-1]._replace(flags=pages[-1].flags | 4)])


def spans(recording, count=6):
    """The whole, its edges, both sides of where libsndfile starts to seek, and some at random."""
    rng, frames, lead = random.Random(0), recording.frames, recording.sample_rate * 66 // 100
    pre_skip = 312 * recording.sample_rate // 48_000
    starts = [0, 1, lead - pre_skip, lead - pre_skip + 1, lead, lead + 1, frames - 1]
    starts += [rng.randrange(frames) for _ in range(count)]
    return [(0, frames), *((start, min(frames - start, 3000)) for start in starts if start < frames)]


def check(content, *, is_fast=True, count=6):
    """Compare with libsndfile. `is_fast` says that the reads must not need it."""
    recording, library = open_recording(BytesBlob(content)), SndFile.open(BytesBlob(content))
    if is_fast:
        recording.file.read = None
    for span in spans(recording, count):
        ours = recording.read(*span)
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours, library.read(*span), atol=1e-4, rtol=0, err_msg=str(span))


@pytest.mark.parametrize("rate", [8000, 12_000, 16_000, 24_000, 48_000])
@pytest.mark.parametrize("channels", [1, 2])
def test_files_by_libsndfile(rate, channels):
    check(by_libsndfile(2.345, rate, channels))


@pytest.mark.parametrize("seconds", [0.001, 0.02, 0.7])
def test_files_of_one_page(seconds):
    check(by_libsndfile(seconds))


@pytest.mark.parametrize(
    ("rate", "channels", "options"),
    [
        (16_000, 1, {"b": "12k", "application": "voip"}),
        (16_000, 1, {"b": "16k", "application": "voip", "vbr": "off", "frame_duration": "60"}),
        (8000, 2, {"b": "16k", "application": "voip", "frame_duration": "40", "fec": "1", "packet_loss": "10"}),
        (24_000, 1, {"b": "20k", "application": "voip", "frame_duration": "10"}),
        (24_000, 2, {"b": "96k", "frame_duration": "2.5"}),
        (48_000, 1, {"b": "64k", "vbr": "constrained", "frame_duration": "5"}),
        (48_000, 2, {"b": "256k", "vbr": "off", "frame_duration": "120"}),
    ],
)
def test_files_by_ffmpeg(tmp_path, rate, channels, options):
    check(by_ffmpeg(tmp_path / "a.opus", sound(3.21, rate, channels), rate, **options))


@pytest.mark.skipif(not shutil.which("opusenc"), reason="needs opusenc")
@pytest.mark.parametrize(
    ("rate", "channels", "options"),
    [(16_000, 1, "--bitrate 64"), (11_025, 1, "--hard-cbr --bitrate 8 --framesize 60"), (44_100, 2, "--bitrate 500")],
)
def test_files_by_opusenc(tmp_path, rate, channels, options):
    soundfile.write(tmp_path / "a.wav", sound(3.21, rate, channels), rate)
    check(subprocess.check_output(["opusenc", "--quiet", *options.split(), tmp_path / "a.wav", "-"]))


@pytest.mark.parametrize("gain", [-3000, 700])
def test_output_gain(gain):
    check(with_head(by_libsndfile(), 16, "<h", gain))


@pytest.mark.parametrize("pre_skip", [0, 1, 311, 960, 3840, 31_680])
def test_pre_skip(pre_skip):
    check(with_head(by_libsndfile(), 10, "<H", pre_skip))


@pytest.mark.parametrize("offset", [1, 48_002, 1 << 40])
def test_a_stream_that_starts_late(offset):
    head, tags, *audio = pages_of(by_libsndfile())
    check(written([head, tags, *(page._replace(position=page.position + offset) for page in audio)]))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A minute in 1.5 MB, in which bytes and time are not in proportion."""
    audio = sound(60, 16_000, 2)
    audio[100_000:300_000] = 0
    return by_ffmpeg(tmp_path_factory.mktemp("opus") / "a.opus", audio, 16_000, b="256k", compression_level="0")


@pytest.mark.parametrize("segments", [2, 7, 255])
def test_packets_that_run_across_pages(large, segments):
    check(repaged(large, segments), count=25)


class CountingBlob(BytesBlob):
    bytes_read, limit = 0, None

    def read(self, start=0, size=None):
        data = super().read(start, size)
        self.bytes_read += len(data)
        if self.limit is not None and self.bytes_read > self.limit:
            raise StorageError("the disk is gone")
        return data


def test_a_segment_reads_a_small_part_of_a_long_recording(large):
    head, tags, *_, last = pages_of(large)
    endless = written([head, tags, last._replace(number=2, flags=4, position=1 << 40)])
    recording = open_recording(blob := CountingBlob(repaged(endless, 100, packets_in(large) * 20)))
    for start, count in spans(recording)[1:]:
        blob.bytes_read = 0
        recording.read(start, count)
        assert blob.bytes_read < blob.size / 25


def test_a_failed_read_is_not_taken_for_damage(large):
    recording = open_recording(blob := CountingBlob(large))
    blob.limit = blob.bytes_read + 200_000
    with pytest.raises(StorageError, match="the disk is gone"):
        recording.read(0, recording.frames)


def test_concealed_frames_are_libsndfiles(tmp_path, large):
    """Versions of libopus make up different sound for an empty frame, and for an abrupt change of mode."""
    celt = packets_in(large)[:100]
    silk = packets_in(by_ffmpeg(tmp_path / "a.opus", sound(1, 16_000), 16_000, b="10k", application="voip"))
    two_empty_frames = bytes([30 << 3 | 3, 0x42, 9]) + bytes(9)
    for packets in [celt[0][:1]] * 3, [two_empty_frames] * 3, silk:
        content = repaged(large, 50, [*celt, *packets, *celt])
        check(content, is_fast=False)
        library = SndFile.open(BytesBlob(content))
        assert np.array_equal(open_recording(library.blob).read(30_000, 9000), library.read(30_000, 9000))


def test_rare_shapes_are_libsndfiles():
    check(encode(noise(20_000, channels=3), "OGG", "OPUS"), is_fast=False)
    check(with_head(by_libsndfile(), 10, "<H", 60_000), is_fast=False)
    check(with_head(by_libsndfile(), 16, "<h", 20_000), is_fast=False)
    pages = pages_of(by_libsndfile())
    check(written([*pages[:3], pages[3]._replace(serial=pages[3].serial ^ 1), *pages[3:]]), is_fast=False)


def test_a_whole_file_at_48_khz_may_have_rounded_positions():
    content = by_libsndfile(rate=48_000)
    pages = pages_of(content)
    pages[3] = pages[3]._replace(position=pages[3].position - 24)
    sound, rounded = (open_recording(BytesBlob(each)) for each in (content, written(pages)))
    assert np.array_equal(rounded.read(0, sound.frames), sound.read(0, sound.frames))


@pytest.mark.parametrize("span", [(0, 69_136), (30_000, 10_000)])
def test_checksums_are_checked(span):
    content = bytearray(by_libsndfile())
    content[pages_of(bytes(content))[4].end - 1] ^= 1
    with pytest.raises(ad.DataError, match="damaged"):
        open_recording(BytesBlob(bytes(content))).read(*span)


def damage(content, rng):
    """Spoil the bytes, or spoil the pages and give them sound checksums."""
    at, pages = rng.randrange(len(content)), pages_of(content)
    number = rng.randrange(len(pages))
    page = pages[number]
    body, lacing = bytearray(page.body), bytearray(page.lacing)
    body[rng.choice([0, 1, rng.randrange(len(body))]) % len(body)] = rng.randrange(256)
    rng.shuffle(lacing)
    replacements = [
        [],
        [page, page],
        [page._replace(body=bytes(body))],
        [page._replace(body=bytes(body))],
        [page._replace(body=rng.randbytes(len(body)))],
        [page._replace(lacing=bytes(lacing))],
        [page._replace(lacing=page.lacing[:254] + b"\0", body=page.body[: sum(page.lacing[:254])])],
        [page._replace(flags=rng.randrange(8))],
        [page._replace(position=page.position + rng.choice([-960, -1, 1, 960, 100_000]))],
        [page._replace(position=rng.choice([-1, -5, 0, 1 << 62, (1 << 63) - 1]))],
        [page._replace(number=page.number + 1)],
        [page._replace(serial=page.serial ^ 1)],
    ]
    if rng.random() < 0.7:
        return written([*pages[:number], *rng.choice(replacements), *pages[number + 1 :]])
    middle, resume = rng.choice([(rng.randbytes(1), at + 1), (b"OggS\0", at), (b"", at + 500), (b"", len(content))])
    return content[:at] + middle + content[resume:]


def attempt(read, *arguments):
    try:
        return read(*arguments)
    except ad.DataError:
        return None


def is_close(ours, theirs):
    return theirs is not None and ours.shape == theirs.shape and np.abs(ours - theirs).max() <= 1e-4


def test_damage_gives_libsndfiles_samples_or_an_error(tmp_path, large):
    """Or, where libsndfile trips over damage outside the span, the samples of the undamaged file."""
    speech = by_ffmpeg(tmp_path / "a.opus", sound(3, 24_000), 24_000, b="20k", application="voip")
    files = [by_libsndfile(3), repaged(speech, 20), repaged(large, 45, packets_in(large)[:300])]
    rng, outcomes = random.Random(0), Counter()
    for number in range(ROUNDS):
        content = rng.choice(files)
        recording = attempt(open_recording, BytesBlob(damage(content, rng)))
        if not isinstance(recording, Opus):
            continue
        frames, read_by_library = min(recording.frames, 200_000), recording.file.read
        start = rng.randrange(frames)
        for span in (0, frames), (start, min(frames - start, 8000)):
            recording.file.read = library = Mock(wraps=read_by_library)
            ours = attempt(recording.read, *span)
            outcomes["error" if ours is None else "library" if library.called else "ours"] += 1
            if ours is not None and not library.called and not is_close(ours, attempt(library, *span)):
                assert is_close(ours, attempt(SndFile.open(BytesBlob(content)).read, *span)), (number, span)
    assert min(outcomes["error"], outcomes["ours"]) > ROUNDS / 10


def test_a_page_past_the_end_is_damage():
    pages = pages_of(by_libsndfile())
    pages[-2] = pages[-2]._replace(position=1 << 62)
    with pytest.raises(ad.DataError, match="past its end"):
        open_recording(BytesBlob(written(pages))).read(0, 69_136)


def test_threads_and_forked_workers_agree(tmp_path):
    content = by_libsndfile(2)
    recording = open_recording(BytesBlob(content))
    expected = recording.read(0, recording.frames)
    with ThreadPoolExecutor(4) as pool:
        for samples in pool.map(recording.read, [0] * 16, [recording.frames] * 16):
            assert np.array_equal(samples, expected)
    members = {f"{number}.opus": content for number in range(4)}
    pipeline = one_shard(tmp_path, members, [row(name, 2) for name in members])
    clips = [batch.audio[0] for batch in ad.Loader(pipeline.then(ad.BatchBySize(1), ad.Decode()), 2)]
    assert [np.array_equal(clip, expected[:, 0]) for clip in clips] == [True] * 4


def test_without_the_extra_it_is_named_once_for_all_workers_and_epochs(tmp_path):
    (tmp_path / "a.opus").write_bytes(by_libsndfile(1))
    (tmp_path / "a.json").write_text('{"audio_filepath": "a.opus", "duration": 1}\n' * 8)
    code = """
import sys
sys.modules["av"] = None
import asrdata as ad
pipeline = ad.nemo("a.json").then(ad.BatchBySize(1), ad.Decode())
print([sum(map(len, ad.Loader(pipeline, workers))) for workers in (2, 2, 0)])
"""
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "[8, 8, 8]"
    assert result.stderr.count('pip install "asrdata[av]"') == 1


@pytest.mark.parametrize("channels", [1, 2])
def test_one_stream_with_a_channel_mapping_is_fast(tmp_path, channels):
    check(by_ffmpeg(tmp_path / "a.opus", sound(2, 48_000, channels), 48_000, mapping_family="1"))
