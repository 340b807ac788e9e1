import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.cluster import running_cluster
from tests.corpus import write_tarred
from tests.jobs.check.browser import chromium
from tests.servers import serving

settings.register_profile(
    "seeded", max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="session")
def data():
    """Real files written by other tools."""
    folder = os.environ.get("ASRDATA_TEST_DATA")
    if not folder:
        pytest.skip("ASRDATA_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def speech_files(data):
    files = sorted(path for path in (data / "speech").rglob("*") if path.suffix in (".wav", ".flac"))
    assert len(files) == 73
    return files


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Uneven shards, one of them empty. Tests must not change it."""
    return write_tarred(tmp_path_factory.mktemp("corpus"), [9, 1, 0, 17, 6, 12])


@pytest.fixture
def server(tmp_path, monkeypatch):
    """An HTTP server of `tmp_path`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("asrdata.storage.remote._FIRST_PAUSE", 0.001)
    with serving(tmp_path) as running:
        yield running


@pytest.fixture(scope="module")
def ray_address():
    """A real Ray instance with two cores. It takes seconds to start, so its tests belong in tests/jobs/test_ray.py."""
    with running_cluster() as address:
        yield address


@pytest.fixture(autouse=True)
def index_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.getbasetemp() / "indexes"
    monkeypatch.setenv("ASRDATA_CACHE_DIR", str(folder))
    return folder


def pytest_make_parametrize_id(val, argname):
    """Bytes stay out of the ids, which all workers must agree on, though a gzip holds the time when it was made."""
    return argname if isinstance(val, bytes) else None
