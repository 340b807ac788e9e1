"""A kernel is compiled once, however many processes want it and wherever it is installed."""

import os
import subprocess
import sys

import pytest

KERNEL = """
import numpy as np
from asrdata.native.compiling import kernel
from asrdata.native.simd import LANES, load, store
from constants import SLOT

@kernel("void(f4[::1])")
def copy(array):
    store(array, 0, load(array, SLOT))

copy(array := np.arange(3, dtype=np.float32).repeat(LANES))
print(int(array[0]), "compiled" if copy.stats.cache_misses else "loaded")
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)
    (tmp_path / "constants.py").write_text("SLOT = 1")
    return tmp_path


def run(folder, processes=1, **settings):
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | settings
    options = {"env": env, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    started = [subprocess.Popen([sys.executable, "-B", folder / "kernel.py"], **options) for _ in range(processes)]
    return sorted(each.communicate()[0].splitlines()[-1] for each in started)


def test_one_of_several_processes_compiles_and_a_change_beside_the_kernel_is_noticed(folder):
    assert run(folder, 2) == ["1 compiled", "1 loaded"]
    (folder / "constants.py").write_text("SLOT = 2")
    assert run(folder) == ["2 compiled"]


def test_where_only_the_temporary_folder_is_writable(folder):
    (blocked := folder / "__pycache__").touch()
    settings = {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked), "TMPDIR": str(folder)}
    assert run(folder, 2, **settings) == ["1 compiled", "1 loaded"]
    next(folder.glob("asrdata-kernels-*")).chmod(0o777)  # now anyone could put code there
    assert run(folder, **settings) == ["1 compiled"]


def test_bounds_are_checked_on_request(folder):
    (folder / "constants.py").write_text("SLOT = 3")
    assert run(folder, NUMBA_BOUNDSCHECK="1") == ["IndexError: index is out of bounds"]


def test_an_emptied_cache_file_is_replaced(folder):
    run(folder)
    for ending in "nbi", "nbc":
        next(folder.rglob(f"*.{ending}")).write_bytes(b"")
        assert run(folder) + run(folder) == ["1 compiled", "1 loaded"]
