"""The memory that one large shard takes."""

import tarfile
import zlib

import pytest

import asrdata as ad
from asrdata.engine.plan.planning import _digest
from tests.corpus import one_shard, row, wav, write_manifest, write_tar
from tests.memory import peak_to_first

ROWS = 20_000


def peak_bytes(pipeline):
    """Of planning the first batch, once the indexes are there."""
    next(iter(pipeline := pipeline.then(ad.Shuffle(), ad.BatchByDuration(200))))
    return peak_to_first(pipeline)


@pytest.mark.parametrize(("order", "most"), [(1, 790), (-1, 840)])
def test_bytes_a_row(tmp_path, order, most):
    names = [f"{n}.wav" for n in range(ROWS)]
    rows = [row(name, 9, text="x") for name in names[::order]]
    pipeline = one_shard(tmp_path, {}, rows)
    headers = b"".join(tarfile.TarInfo(name).tobuf(tarfile.USTAR_FORMAT) for name in names)
    (tmp_path / "audio_0.tar").write_bytes(headers + bytes(1024))
    assert peak_bytes(pipeline) / ROWS < most


def test_bytes_a_sample_of_a_webdataset(tmp_path):
    count, contents = 4000, {"wav": wav(0.001), "txt": b"x"}
    members = {f"{n}.{field}": content for n in range(count) for field, content in contents.items()}
    assert peak_bytes(ad.webdataset(write_tar(tmp_path / "a.tar", members))) / count < 1460


def test_rows_share_equal_values(tmp_path):
    rows = [row(f"{n}.wav", 1.5, text="yes", lang="en") for n in range(50)]
    first, *_, last = ad.nemo(write_manifest(tmp_path / "m.json", rows))
    assert first.text is last.text
    assert first.language is last.language
    assert first.duration is last.duration
    assert first.fields is not last.fields


@pytest.mark.parametrize("blank_at", [0, 1, 3])
def test_blank_lines_count_as_lines_and_not_as_rows(tmp_path, blank_at):
    lines = [row(name) for name in "abc"]
    lines.insert(blank_at, "")
    places = [(each.origin.row, each.origin.line) for each in ad.nemo(write_manifest(tmp_path / "m.json", lines))]
    assert places == [(n, n + 1 + (n >= blank_at)) for n in range(3)]


@pytest.mark.parametrize("count", [0, 1, 256, 257, 600])
def test_the_digest_of_many_batches_is_that_of_one_text(count):
    batches = [[ad.Sample(f"a{n}"), ad.Sample("b")] for n in range(count)]
    assert _digest(batches) == zlib.crc32("\n".join(f"a{n}\tb" for n in range(count)).encode())
