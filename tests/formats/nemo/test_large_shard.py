"""The memory that one large shard takes."""

import tarfile
import tracemalloc

import pytest

from tests.corpus import one_shard, row

ROWS = 20_000


@pytest.mark.parametrize(("order", "most"), [(1, 820), (-1, 950)])
def test_bytes_a_row(tmp_path, order, most):
    names = [f"{n}.wav" for n in range(ROWS)]
    rows = [row(name, text="x") for name in names[::order]]
    pipeline = one_shard(tmp_path, {}, rows)
    headers = b"".join(tarfile.TarInfo(name).tobuf(tarfile.USTAR_FORMAT) for name in names)
    (tmp_path / "audio_0.tar").write_bytes(headers + bytes(1024))
    tracemalloc.start()
    try:
        next(iter(pipeline))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak / ROWS < most
