"""A long MP3 is scanned once, however many there are."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import asrdata as ad
from asrdata.audio.mp3 import index
from tests.corpus import RATE, encode, noise


@pytest.fixture(scope="module")
def recording():
    return encode(noise(80 * RATE) * np.linspace(0, 1, 80 * RATE, dtype=np.float32), "MP3")


@pytest.fixture
def scans(tmp_path, monkeypatch):
    monkeypatch.setenv("ASRDATA_CACHE_DIR", str(tmp_path / "indexes"))
    index._remembered.cache_clear()
    with mock.patch.object(index, "_scan", wraps=index._scan) as scan:
        yield scan


def segment(source, offset=36.0, duration=2.0):
    return next(iter(ad.Decode()([ad.Sample("a", source=source, offset=offset, duration=duration)]))).audio.numpy()


def test_a_file_is_not_scanned_again_when_it_is_forgotten(tmp_path, recording, scans):
    (path := tmp_path / "a.mp3").write_bytes(recording)
    whole = segment(path, None, None)
    for offset in 0.1, 36.0, 36.9, 37.5, 73.5, 78.0:  # a block ends at 36.9 s
        index._remembered.cache_clear()
        np.testing.assert_allclose(segment(path, offset), whole[round(offset * RATE) :][: 2 * RATE], atol=1e-4)
    assert scans.call_count == 1


def test_threads_share_one_scan(tmp_path, recording, scans):
    (path := tmp_path / "a.mp3").write_bytes(recording)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(segment, [path] * 8)
    assert all(np.array_equal(first, each) for each in others)
    assert scans.call_count == 1


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_mended_file_gets_a_new_index(tmp_path, recording, scans, in_memory):
    path, at, segments = tmp_path / "a.mp3", len(recording) // 8, []
    for content in recording[:at] + bytes(3000) + recording[at + 3000 :], recording:
        path.write_bytes(content)
        index._remembered.cache_clear()
        segments.append(segment(content if in_memory else path))
    assert not np.array_equal(*segments)
    np.testing.assert_allclose(segments[1], segment(path, None, None)[36 * RATE : 38 * RATE], atol=1e-4)


def test_an_index_that_cannot_be_stored_is_remembered(tmp_path, recording, scans):
    (tmp_path / "indexes").touch()
    assert np.array_equal(segment(recording), segment(recording))
    assert scans.call_count == 1


def test_a_short_file_leaves_nothing_on_disk(tmp_path, scans):
    source = encode(noise(5 * RATE), "MP3")
    assert np.array_equal(segment(source, 1.0), segment(source, 1.0))
    assert scans.call_count == 1
    assert not (tmp_path / "indexes").exists()
