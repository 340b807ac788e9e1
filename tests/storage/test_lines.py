import gzip
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrdata as ad
from asrdata.storage import lines
from asrdata.storage.line_index import count_rows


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


def test_cut_gzip(tmp_path):
    (tmp_path / "f.gz").write_bytes(gzip.compress(b"a\n" * 1000)[:-9])
    with pytest.raises(ad.DataError, match=r"f\.gz: the compressed data is cut"):
        count_rows([str(tmp_path / "f.gz")])


def test_a_changed_file_is_read_again(tmp_path):
    for count in 2, 3:
        (tmp_path / "f").write_text("a\n" * count)
        assert count_rows([str(tmp_path / "f")]) == [count]
