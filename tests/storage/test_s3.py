"""S3 against a real server. `.ci/run` starts SeaweedFS on loopback and sets the endpoint."""

import gzip
import itertools
import os
import uuid

import fsspec
import pytest

import asrdata as ad
from asrdata.errors import StorageError
from asrdata.storage.remote import download, status
from asrdata.storage.settings import StorageSettings
from tests.corpus import ids, row, wav, write_manifest, write_tarred

ENDPOINT = os.environ.get("ASRDATA_TEST_S3")
OPTIONS = {
    "key": "dummy",
    "secret": "dummy-secret",
    "endpoint_url": ENDPOINT,
    "client_kwargs": {"region_name": "us-east-1"},
}

pytestmark = pytest.mark.skipif(not ENDPOINT, reason="ASRDATA_TEST_S3 is not set")


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    import s3fs

    corpus, name = write_tarred(tmp_path_factory.mktemp("s3"), [9, 14, 5, 8]), f"test-{uuid.uuid4().hex}"
    (corpus.folder / "a.wav").write_bytes(wav(2))
    write_manifest(corpus.folder / "plain.json", [row("a.wav", 0.5, offset=1), row("gone.wav")])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr("asrdata.storage.drivers.event_loop._READ_BYTES", 20_000)
        files = s3fs.S3FileSystem(**OPTIONS)
        files.mkdir(name)
        files.put(f"{corpus.folder}/", name, recursive=True)
        yield corpus, f"s3://{name}"
        files.rm(name, recursive=True)


def shards(url, **options):
    pipeline = ad.nemo_tarred(f"{url}/sharded_manifests/manifest_{{0..3}}.json", f"{url}/audio_{{0..3}}.tar")
    return pipeline.then(ad.Shuffle(), ad.BatchBySize(3), ad.Decode()).options(storage_options=OPTIONS, **options)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_streaming_and_resuming_on_other_workers(bucket, start):
    corpus, url = bucket
    first, second = ad.Loader(shards(url), 2, multiprocessing_context=start), ad.Loader(shards(url))
    before = ids(itertools.islice(first, 5))
    second.load_state_dict(first.state_dict())
    assert sorted(before + ids(second)) == sorted(corpus.names)


def test_a_cache_gives_the_local_batches(bucket, tmp_path):
    corpus, url = bucket
    assert ids(ad.Loader(shards(url, cache_dir=tmp_path), 2)) == ids(corpus.pipeline(ad.Shuffle(), ad.BatchBySize(3)))


def test_loose_audio(bucket):
    pipeline = ad.nemo(f"{bucket[1]}/plain.json").then(ad.Decode()).options(storage_options=OPTIONS, on_error="skip")
    assert [len(sample.audio) for sample in pipeline] == [8000]
    assert pipeline.report().skipped == {"missing file": 1}


def test_a_glob_takes_its_credentials_from_fsspecs_config(bucket, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", OPTIONS)
    assert ad.expand_shards(f"{bucket[1]}/*.tar") == [f"{bucket[1]}/audio_{number}.tar" for number in range(4)]


def test_wrong_credentials_fail_at_once(bucket):
    with pytest.raises(ad.DataError, match="after 1 attempt"):
        list(shards(bucket[1]).options(storage_options=OPTIONS | {"secret": "wrong"}, on_error="skip"))


def test_changes_encodings_and_folders(bucket):
    import s3fs

    files, url = s3fs.S3FileSystem(**OPTIONS), f"{bucket[1]}/changing/a"
    with StorageSettings(storage_options=OPTIONS).in_force():
        files.pipe(url, content := bytes(range(256)) * 400)
        expected = status(url)
        assert expected == (len(content), files.info(url, refresh=True)["ETag"])
        assert b"".join(download(url, 5, 90_000, expected)) == content[5:90_000]
        files.pipe(url, content[::-1])
        with pytest.raises(StorageError, match="changed while"):
            list(download(url, 5, 9, expected))
        files.pipe(url, gzip.compress(content), ContentEncoding="gzip")
        assert b"".join(download(url)) == content
        assert b"".join(download(url, 90_000, 90_009)) == content[90_000:90_009]
        files.pipe(url, b"")
        assert list(download(url)) == []
        for folder in bucket[1], f"{bucket[1]}/changing", f"{bucket[1]}/changing/":
            with pytest.raises(ad.DataError, match=r"it is a folder|no such file"):
                list(download(folder))
            with pytest.raises(ad.DataError, match=r"it is a folder|no such file"):
                status(folder)
        files.rm(url)
        with pytest.raises(StorageError, match="changed or was deleted"):
            list(download(url, 5, 9, expected))
