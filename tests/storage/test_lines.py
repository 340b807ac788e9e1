import gzip
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrdata as ad
from asrdata.storage import lines
from asrdata.storage.line_index import count_rows
from asrdata.storage.settings import StorageSettings


@given(st.text("ab é\u2028\n", max_size=40), st.integers(4, 9), st.booleans(), st.booleans())
def test_agrees_with_split_at_any_chunk_size(tmp_path, text, chunk, bom, zipped):
    content = text.encode("utf-8-sig" if bom else "utf-8")
    (tmp_path / "f").write_bytes(gzip.compress(content) if zipped else content)
    with mock.patch("asrdata.storage.stream.CHUNK_BYTES", chunk):
        found = list(lines.read_lines(str(tmp_path / "f")))
    expected = text.removesuffix("\n").split("\n") if text else []
    assert [(number, line.decode()) for number, _, line in found] == list(enumerate(expected, 1))
    assert all(content[start : start + len(line)] == line for _, start, line in found)


def test_a_line_beyond_the_limit_is_refused(tmp_path):
    (tmp_path / "f").write_bytes(gzip.compress(b"ok\n" + b"x" * (20 << 20), 1))
    with pytest.raises(ad.DataError, match="f line 2: longer than the limit of 16 MiB"):
        count_rows([str(tmp_path / "f")])


@pytest.mark.parametrize("name", ["m.json.gz", "t.csv.gz"])
@pytest.mark.parametrize("place", ["local", "remote", "cached"])
def test_a_long_line_is_refused_before_it_is_unpacked_in_full(tmp_path, server, monkeypatch, name, place):
    def counted(file, size, original=gzip.GzipFile.read1):
        unpacked.append(len(chunk := original(file, size)))
        return chunk

    first = b'{"audio_filepath": "a.wav"}\n' if "json" in name else b"wav_filename,wav_filesize,transcript\n"
    (tmp_path / name).write_bytes(gzip.compress(first) + gzip.compress(b"x" * (1 << 20)) * 300)
    unpacked, location = [], tmp_path / name if place == "local" else f"{server.url}/{name}"
    monkeypatch.setattr(gzip.GzipFile, "read1", counted)
    options = {"cache_dir": tmp_path / "cache"} if place == "cached" else {}
    with pytest.raises(ad.DataError, match="line 2: longer than the limit of 16 MiB"):
        list((ad.nemo if "json" in name else ad.deepspeech_csv)(location).options(**options))
    assert 16 << 20 < sum(unpacked) < 80 << 20
    assert not any(path.stat().st_size for path in tmp_path.glob("cache/*/*"))


def test_a_file_that_may_be_one_long_line_is_read_whole_past_the_cache(tmp_path, server):
    (tmp_path / "array.json").write_bytes(content := b"[" + b" " * (17 << 20) + b"]")
    with StorageSettings(cache_dir=str(tmp_path / "cache")).in_force():
        assert b"".join(lines.text_chunks(f"{server.url}/array.json")) == content


def test_cut_gzip(tmp_path):
    (tmp_path / "f.gz").write_bytes(gzip.compress(b"a\n" * 1000)[:-9])
    with pytest.raises(ad.DataError, match=r"f\.gz: the compressed data is cut"):
        count_rows([str(tmp_path / "f.gz")])


def test_a_changed_file_is_read_again(tmp_path):
    for count in 2, 3:
        (tmp_path / "f").write_text("a\n" * count)
        assert count_rows([str(tmp_path / "f")]) == [count]
