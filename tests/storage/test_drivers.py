"""What every driver must do, against imitations of the stores."""

import gzip
import hashlib
import itertools
import multiprocessing
import random
import threading
import time
import types
import zlib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import fsspec
import pytest
from fsspec.asyn import AsyncFileSystem
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.spec import AbstractBufferedFile

import asrdata as ad
from asrdata.errors import StorageError
from asrdata.storage.cache import CachedFile
from asrdata.storage.drivers.filesystems import open_url
from asrdata.storage.drivers.signatures import unsigned
from asrdata.storage.remote import download, status
from asrdata.storage.settings import StorageSettings, settings
from tests.corpus import ids, wav, write_tarred
from tests.storage.stores import blob_id, storing

CONTENT = random.Random(0).randbytes(60_000)


def only(*kinds):
    return pytest.mark.parametrize("store", kinds, indirect=True)


def read(*arguments):
    return b"".join(download(*arguments))


@pytest.fixture(params=["http", "s3", "gs", "hf"])
def store(request, monkeypatch):
    pytest.importorskip({"http": "requests", "s3": "s3fs", "gs": "gcsfs", "hf": "huggingface_hub"}[request.param])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("GCSFS_NO_TELEMETRY", "1")  # it would ask a metadata server where it runs
    if request.param == "hf":
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    if request.param == "s3":
        monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)  # its own pauses are real
    with storing(request.param) as running, StorageSettings(storage_options=running.options, retries=2).in_force():
        running.files["a"], running.a = CONTENT, f"{running.url}/a"
        yield running


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    monkeypatch.setattr("asrdata.storage.remote.sleep", (asked := []).append)
    return asked


def test_a_file_or_a_range_is_one_request_for_just_its_bytes_on_one_connection(store):
    expected = status(store.a)
    store.requests.clear()
    store.sent.clear()
    assert read(store.a) == CONTENT
    assert read(store.a, 10, 30, expected) == CONTENT[10:30]
    assert read(store.a, 59_000, 70_000, expected) == CONTENT[59_000:]
    assert store.requests == [("GET", "a")] * 3
    assert sum(store.sent) == 61_020
    assert len(store.clients) == 1


def test_empty_files_and_ranges(store):
    store.files["empty"] = b""
    assert status(f"{store.url}/empty").size == 0
    assert read(f"{store.url}/empty") == read(store.a, 60_000) == read(store.a, 70_000, 70_001) == b""
    assert read(store.a, 0, 0) == b""


def test_a_cut_read_goes_on_from_where_it_stopped(store):
    store.faults = iter([9000] * 5)
    assert read(store.a) == CONTENT


@pytest.mark.parametrize("now", [CONTENT[::-1], CONTENT[:5], b""], ids=["same size", "shorter", "empty"])
def test_a_replaced_file(store, now):
    expected = status(store.a)
    store.files["a"] = now
    with pytest.raises(StorageError, match="/a changed while"):
        read(store.a, 10, 20, expected)
    assert status(store.a).version != expected.version
    assert read(store.a) == now


def test_a_deleted_file_is_missing_only_if_nothing_was_expected(store):
    expected = status(store.a)
    del store.files["a"]
    with pytest.raises(StorageError, match="/a changed or was deleted while it was being read"):
        read(store.a, 0, 5, expected)
    for call in read, status:
        with pytest.raises(ad.DataError) as raised:
            call(store.a)
        assert (type(raised.value), raised.value.reason) == (ad.DataError, "missing file")


def test_a_folder_is_no_manifest(store):
    store.files["folder/m.json"] = b""
    with pytest.raises(ad.DataError, match=r"it is a folder|no such file"):
        read(f"{store.url}/folder")


@only("http", "s3", "hf")
@pytest.mark.parametrize("code", [400, 403, 404, 405, 501])
def test_a_server_that_refuses_head(store, code):
    store.files["empty"] = b""
    true = [status(store.a), status(f"{store.url}/empty")]
    store.refuse_head = code
    assert [status(store.a), status(f"{store.url}/empty")] == true
    assert true[0].size == len(CONTENT)
    assert sum(store.sent) < 100


@pytest.mark.parametrize("cuts", [[], [1, 700, 0, 3000]])
@pytest.mark.parametrize(("start", "end"), [(0, None), (0, 10), (500, 70_000), (200_000, None), (900_000, 900_001)])
def test_content_encoding(store, cuts, start, end):
    store.put_gzipped("a", content := CONTENT + bytes(200_000) + b"end")
    expected = status(store.a)
    assert expected.size is None
    store.faults = iter(cuts)
    assert read(store.a, start, end, expected) == content[start:end]


@only("http")
def test_odd_encodings(store):
    big = bytes(3 << 20)
    for label, stored, content in [
        ("gzip", gzip.compress(big) + gzip.compress(b"b") + b"\0\0", big + b"b"),
        ("deflate", zlib.compress(big), big),
        ("gzip", b"plain", b"plain"),
        ("aws-chunked", b"plain", b"plain"),
    ]:
        store.files["a"], store.encodings["a"] = stored, label
        assert read(store.a) == content
    for label, stored in ("br", b"x"), ("gzip", gzip.compress(CONTENT)[:-9]):
        store.files["a"], store.encodings["a"] = stored, label
        with pytest.raises(StorageError, match="Content-Encoding"):
            read(store.a)


@pytest.mark.parametrize("twice", [False, True])
def test_a_corpus_whose_files_are_encoded(store, tmp_path, twice):
    corpus = write_tarred(tmp_path, [3])
    for name, path in ("m.jsonl.gz", corpus.whole_manifest), ("audio_0.tar.gz", corpus.tars[0]):
        store.put_gzipped(name, gzip.compress(path.read_bytes()) if twice else path.read_bytes())
    store.put_gzipped("long.wav", wav(2))
    pipeline = ad.nemo_tarred(f"{store.url}/m.jsonl.gz", f"{store.url}/audio_0.tar.gz").then(ad.Decode())
    assert ids(pipeline.options(storage_options=store.options)) == corpus.names
    (segment,) = ad.Decode()([ad.Sample("a", source=f"{store.url}/long.wav", offset=1.0, duration=0.5)])
    assert len(segment.audio) == 8000


def test_retry_after_is_waited_out_and_uses_no_retries(store, pauses):
    dated = {"Date": "Wed, 21 Oct 2015 07:28:00 GMT", "Retry-After": "Wed, 21 Oct 2015 07:28:45 GMT"}
    store.faults = iter([(429, {"Retry-After": "20"}), (503, dated), (429, {"Retry-After": "0"})] * 2)
    assert read(store.a) == CONTENT
    assert pauses == [20, 45, 1] * 2


@only("http")
def test_the_limit_on_retry_after(store, pauses):
    store.faults = itertools.repeat((429, {"Retry-After": "250"}))
    with pytest.raises(StorageError, match="750 s in all, and the limit is 600 s"):
        read(store.a)
    assert pauses == [250, 250]
    store.faults = itertools.repeat((429, {"Retry-After": "soon"}))
    with pytest.raises(StorageError, match="after 3 attempt"):
        read(store.a)


def test_64_threads_read_at_once_and_keep_their_connections(store):
    expected, in_force = status(store.a), settings()
    store.barrier = threading.Barrier(64)

    def part(start):
        with in_force.in_force():
            return read(store.a, start, start + 100, expected)

    with ThreadPoolExecutor(64) as pool:
        assert b"".join(pool.map(part, range(0, 12_800, 100))) == CONTENT[:12_800]
    assert len(store.clients) < 100


def test_a_forked_child_has_connections_of_its_own(store, pauses):
    def child():
        assert read(store.a) == CONTENT

    assert read(store.a) == CONTENT
    (process := multiprocessing.get_context("fork").Process(target=child, daemon=True)).start()
    process.join(30)
    assert process.exitcode == 0
    assert read(store.a) == CONTENT
    assert (len(store.clients), pauses) == (2, [])


@only("gs", "hf")
def test_a_glob_sees_new_files(store):
    assert ad.expand_shards(f"{store.url}/a*") == [store.a]
    store.files["a2"] = b""
    assert ad.expand_shards(f"{store.url}/a*") == [store.a, f"{store.a}2"]


@only("gs")
def test_gcs_is_read_without_grpc(store):
    assert type(open_url(store.a)[0]).__module__ == "gcsfs.core"


@only("hf")
def test_a_version_on_the_hub_is_the_one_in_its_listing(store):
    assert status(store.a) == (len(CONTENT), blob_id(CONTENT))


@only("http")
def test_proxies_come_from_the_environment_or_the_options(store, monkeypatch):
    with storing("http") as proxy:
        proxy.files["a"] = b"by proxy"
        monkeypatch.setenv("http_proxy", proxy.endpoint)
        assert read(store.a) == CONTENT
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.delenv("NO_PROXY", raising=False)
        with StorageSettings().in_force():
            assert read(store.a) == b"by proxy"
        monkeypatch.delenv("http_proxy")
        with StorageSettings(storage_options={"proxies": {"http": proxy.endpoint}}).in_force():
            assert read(store.a) == b"by proxy"


def test_logins_come_from_netrc_or_the_options(server, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text(text := "machine 127.0.0.1 login a password b")
    server.token = "Basic YTpi"
    with StorageSettings(storage_options={"auth": ("a", "b"), "cookies": {"c": "d"}}).in_force():
        assert read(f"{server.url}/netrc") == text.encode()
    with StorageSettings(storage_options={"anon": True}).in_force(), pytest.raises(ad.ConfigError, match="anon"):
        read(f"{server.url}/netrc")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert read(f"{server.url}/netrc") == text.encode()


@pytest.mark.parametrize(
    ("query", "kept"),
    [
        ("?X-Amz-Date=1&versionId=7&X-Amz-Signature=2", "?versionId=7"),
        ("?X-Goog-Signature=1&X-Goog-Expires=2", ""),
        ("?Expires=1&Signature=2&Key-Pair-Id=3", ""),
        ("?sv=1&se=2&sig=3&snapshot=4", "?snapshot=4"),
        ("?se=2&expires=3&id=4", "?se=2&expires=3&id=4"),
    ],
)
def test_only_a_signature_is_taken_from_a_url(query, kept):
    assert unsigned(f"https://host/a{query}") == f"https://host/a{kept}"


@only("http")
def test_the_cache_follows_the_file_and_not_its_signature(store, tmp_path):
    store.refuse_head, in_force = 403, StorageSettings(cache_dir=tmp_path)
    assert [CachedFile(f"{store.a}?sig={n}", in_force).read() for n in range(2)] == [CONTENT] * 2
    assert sum(store.sent) < len(CONTENT) + 10
    store.files["a"] = CONTENT[::-1]
    assert CachedFile(f"{store.a}?sig=1", in_force).read() == CONTENT[::-1]


@only("http")
def test_an_entry_that_is_named_with_its_signature_opens(store, tmp_path):
    key = (url := f"{store.a}?sig=1"), len(CONTENT), f'"{hashlib.md5(CONTENT).hexdigest()}"'
    (folder := tmp_path / "asrdata-shards-v1").mkdir()
    (folder / hashlib.blake2b(ascii(key).encode(), digest_size=16).hexdigest()).write_bytes(b"stored")
    assert CachedFile(url, StorageSettings(cache_dir=tmp_path)).read() == b"stored"


@only("http")
@pytest.mark.parametrize("files", [{}, {"a": CONTENT[::-1]}], ids=["deleted", "replaced"])
def test_an_evicted_entry_is_never_refilled_from_another_version(store, tmp_path, monkeypatch, files):
    monkeypatch.setattr("asrdata.storage.cache._MAX_OPEN", 0)
    cached = CachedFile(store.a, StorageSettings(cache_dir=tmp_path))
    assert cached.read(5, 5) == CONTENT[5:10]
    cached.forget()
    store.files = files
    with pytest.raises(StorageError, match="/a changed or was deleted"):
        cached.read(5, 5)


@pytest.fixture
def register():
    """Makes a class the driver of `own://`."""
    return lambda kind: fsspec.register_implementation("own", kind, clobber=True)


def test_a_glob_keeps_the_host_that_a_driver_leaves_out(register):
    class Hosted(MemoryFileSystem):
        store, pseudo_dirs = {}, [""]

        @classmethod
        def _strip_protocol(cls, path):
            return urlsplit(path).path.rstrip("/")

    register(Hosted)
    Hosted().pipe({"/x/1/a.tar": b"", "/x/2/a.tar": b""})
    for pattern in "x/*/a.tar", "**/*.tar":
        assert ad.expand_shards(f"own://me@host:21/{pattern}") == [f"own://me@host:21/x/{n}/a.tar" for n in (1, 2)]


def test_any_driver_refuses_a_folder_and_notices_changes():
    (files := fsspec.filesystem("memory")).pipe("/folder/a", b"12345")
    with pytest.raises(ad.DataError, match="it is a folder"):
        list(ad.nemo("memory://folder"))
    expected = status(url := "memory://folder/a")
    for content in b"54321", b"1":
        files.pipe("/folder/a", content)
        with pytest.raises(StorageError, match="changed while"):
            read(url, 2, 4, expected)
    files.rm("/folder", recursive=True)
    with pytest.raises(StorageError, match="changed or was deleted"):
        read(url, 2, 4, expected)


def test_a_buffered_driver_does_not_read_ahead(register):
    fetched = []

    class File(AbstractBufferedFile):
        def _fetch_range(self, start, end):
            fetched.append((start, end))
            return CONTENT[start:end]

    class Buffered(fsspec.AbstractFileSystem):
        def info(self, path):
            return {"size": len(CONTENT), "type": "file"}

        def _open(self, path, **options):
            return File(self, path, **options)

    register(Buffered)
    assert read("own://a", 5, 10) == CONTENT[5:10]
    assert fetched == [(5, 10)]


def test_an_asynchronous_driver_fetches_a_block_ahead(register, monkeypatch):
    starts = []

    class Asynchronous(AsyncFileSystem):
        async def _info(self, path):
            return {"size": len(CONTENT), "type": "file"}

        async def _cat_file(self, path, start, end):
            starts.append(start)
            return CONTENT[start:end]

    register(Asynchronous)
    monkeypatch.setattr("asrdata.storage.drivers.blocks._REQUEST_BYTES", 25_000)
    first, deadline = next(chunks := download("own://a")), time.monotonic() + 10
    while len(starts) < 2 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert starts == [0, 25_000]
    assert first + b"".join(chunks) == CONTENT


def test_retry_after_in_another_librarys_error(register, pauses):
    class Limited(fsspec.AbstractFileSystem):
        def info(self, path):
            if pauses:
                return {"size": 1, "type": "file"}
            (error := RuntimeError()).response = types.SimpleNamespace(headers={"retry-after": "7"})
            raise error

    register(Limited)
    assert (status("own://a").size, pauses) == (1, [7])
