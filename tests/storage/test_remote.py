import itertools

import fsspec
import numpy as np
import pytest

import asrdata as ad
from tests.corpus import encode, ids, noise, row, wav, write_manifest, write_tarred


@pytest.fixture
def remote(tmp_path, server):
    corpus = write_tarred(tmp_path, [12, 9])
    pipeline = ad.nemo_tarred(
        f"{server.url}/sharded_manifests/manifest_{{0..1}}.json", f"{server.url}/audio_{{0..1}}.tar?k=v_9"
    )
    return corpus, pipeline.then(ad.Decode()).options(on_error="skip", timeout_seconds=0.3, retries=2)


def assert_whole(corpus, pipeline):
    samples = list(pipeline)
    assert ids(samples) == corpus.names
    assert all(np.array_equal(sample.audio, noise(len(sample.audio), sample.id)) for sample in samples)


@pytest.mark.parametrize(
    "faults", [[("cut", 5000)] * 9, [("cut", 0), ("cut", 512)], [("stall", 7001)], [503, ("cut", 1), 429]]
)
def test_a_failed_read_goes_on_from_where_it_stopped(remote, server, faults):
    server.faults = iter(faults)
    assert_whole(*remote)
    assert next(server.faults, None) is None
    assert server.tar_bytes() == sum(tar.stat().st_size for tar in remote[0].tars)


@pytest.mark.parametrize(("ranges", "lengths"), [(False, True), (True, False), (False, False)])
def test_servers_without_ranges_or_lengths(remote, server, ranges, lengths):
    server.ranges, server.lengths, server.faults = ranges, lengths, iter([("cut", 5000), ("cut", 9000), ("cut", 100)])
    assert_whole(*remote)


@pytest.mark.parametrize("fault", [("cut", 0), ("stall", 0), 500])
def test_a_lasting_failure_is_raised_and_never_skipped(remote, server, fault):
    server.faults = itertools.chain([("cut", 6000)], itertools.repeat(fault))
    with pytest.raises(ad.DataError, match=r"audio_0\.tar' at byte 6,000, after 3 attempt"):
        list(remote[1])


def test_a_file_that_changes_between_attempts_is_an_error(remote, server):
    corpus, pipeline = remote

    def faults():
        yield "cut", 5000
        corpus.tars[0].write_bytes(corpus.tars[0].read_bytes().replace(b"RIFF", b"RIFX"))

    server.faults = faults()
    with pytest.raises(ad.DataError, match="changed while it was being read"):
        list(pipeline)


def test_a_missing_shard_is_never_skipped_or_retried(remote, server):
    remote[0].tars[1].unlink()
    with pytest.raises(ad.DataError, match=r"audio_1\.tar': no such file"):
        list(remote[1])
    assert [name for _, name, _ in server.requests].count("audio_1.tar") == 1


def test_storage_options(remote, server):
    corpus, pipeline = remote
    server.token, headers = "dummy", {"headers": {"Authorization": "dummy"}}
    with pytest.raises(ad.DataError, match=r"after 1 attempt.*403"):
        list(pipeline)
    for options in headers, {"http": headers, "s3": {"anon": True}}:
        assert_whole(corpus, pipeline.options(storage_options=options))


def test_loose_audio_beside_a_remote_manifest(tmp_path, server):
    write_manifest(tmp_path / "set/m.json", [row("a.wav"), row("gone.wav"), {"audio_filepath": f"{server.url}/b.wav"}])
    (tmp_path / "set/a.wav").write_bytes(wav(0.1, "a"))
    (tmp_path / "b.wav").write_bytes(wav(0.2, "b"))
    pipeline = ad.nemo(f"{server.url}/set/m.json").then(ad.FilterDuration(), ad.Decode()).options(on_error="skip")
    a, b = pipeline
    assert np.array_equal(a.audio, noise(1600, "a"))
    assert b.source.read() == wav(0.2, "b")
    assert pipeline.report().skipped == {"missing file": 1}
    assert server.sent["set/m.json"] == (tmp_path / "set/m.json").stat().st_size


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_a_segment_of_a_remote_recording_is_read_by_ranges(tmp_path, server, format):
    (tmp_path / "long").write_bytes(source := encode(noise(3_000_000), format))
    (sample,) = ad.Decode()([ad.Sample("a", source=f"{server.url}/long", offset=100.0, duration=1.0)])
    assert np.array_equal(sample.audio, noise(3_000_000)[1_600_000:1_616_000])
    assert server.sent["long"] < len(source) / 5


@pytest.fixture
def in_fsspec(tmp_path, monkeypatch):
    monkeypatch.setattr("asrdata.storage.drivers.blocks._REQUEST_BYTES", 10_000)
    monkeypatch.setattr("asrdata.storage.remote._FIRST_PAUSE", 0.001)
    corpus = write_tarred(tmp_path, [12, 9])
    fsspec.filesystem("memory").put(f"{tmp_path}/", "/set", recursive=True)
    yield corpus, ad.nemo_tarred("memory://set/tarred_audio_manifest.json", "memory://set/*.tar").then(ad.Decode())
    fsspec.filesystem("memory").rm("/set", recursive=True)


def test_any_fsspec_driver_with_failures_and_short_answers(in_fsspec, monkeypatch):
    driver, calls = fsspec.get_filesystem_class("memory"), itertools.count()
    read = driver.cat_file

    def flaky(self, path, start, end, **options):
        if next(calls) % 3 == 1:
            raise ConnectionResetError
        return read(self, path, start, end)[:7000]

    monkeypatch.setattr(driver, "cat_file", flaky)
    assert_whole(*in_fsspec)


def test_file_urls(corpus):
    assert ids(ad.nemo_tarred(corpus.manifests, f"file://{corpus.folder}/*.tar")) == corpus.names


@pytest.mark.parametrize(
    ("url", "extra"), [("s3://b/a.tar", "s3"), ("gs://b/a.tar", "gcs"), ("hf://datasets/a/b/a.tar", "hf")]
)
def test_a_missing_driver_names_its_extra(url, extra, monkeypatch):
    def not_installed(protocol):
        raise ImportError(protocol)

    monkeypatch.setattr(fsspec, "get_filesystem_class", not_installed)
    with pytest.raises(ad.ConfigError, match=rf"asrdata\[{extra}\]"):
        list(ad.shards(url).then(ad.OpenTar()))


def test_an_unknown_protocol():
    with pytest.raises(ad.ConfigError, match="nosuch"):
        list(ad.shards("nosuch://b/a.tar").then(ad.OpenTar()))


def test_a_signature_stays_out_of_messages(remote, server, caplog):
    remote[0].tars[0].write_bytes(remote[0].tars[0].read_bytes().replace(b"RIFF", b"JUNK", 1))
    list(remote[1])
    with pytest.raises(ad.DataError, match=r"audio_0\.tar\?\.\.\., member") as raised:
        list(remote[1].options(on_error="raise"))
    assert "audio_0.tar" in caplog.text
    assert "v_9" not in f"{raised.value} {caplog.text}"
