"""Everything that runs on Ray gives what it gives on this machine. The tests share one instance."""

import os
import signal
import socket
import time
from pathlib import Path

import psutil
import pytest

import asrdata as ad
from asrdata.jobs.workers import Workers
from asrdata.storage.index import index_folder
from tests.cli.test_cache import command
from tests.corpus import write_tarred
from tests.formats.test_recognise import write_reazon
from tests.jobs.check.faulty import run, write_faulty
from tests.jobs.pack.reading import contents

pytestmark = pytest.mark.xdist_group("ray")


def dying_once(mark):
    """A function that kills the first Ray worker to call it. Being nested, it travels by value."""

    def stage(sample, mark=str(mark)):
        if psutil.Process().cmdline()[0].startswith("ray::"):
            try:
                os.mkdir(mark)
            except FileExistsError:
                return sample
            os.kill(os.getpid(), signal.SIGKILL)
        return sample

    return stage


@pytest.fixture
def source(tmp_path, monkeypatch):
    """By relative paths."""
    monkeypatch.chdir(tmp_path)
    return write_tarred(Path("corpus"), [20, 0, 5], bad={3}).pipeline(on_error="skip")


def test_a_wrong_address_is_refused_at_once(ray_address):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address, cause in (f"127.0.0.1:{deaf.getsockname()[1]}", "refused"), ("local", "HOST:PORT"):
            with pytest.raises(ad.ConfigError, match=f"cannot reach a Ray cluster.*{cause}"):
                list(Workers(ray=address).map(abs, [1], "jobs"))


def test_jobs_see_our_folders_and_errors_come_back(ray_address, tmp_path, monkeypatch):
    def job(number):
        if number == 5:
            raise ad.DataError("cut", reason="r")
        return number, os.getcwd(), index_folder(), os.getpid() != ours

    monkeypatch.chdir(tmp_path)
    ours, results = os.getpid(), Workers(ray=ray_address).map(job, range(9), "jobs")
    assert [next(results) for _ in range(5)] == [(n, str(tmp_path), index_folder(), True) for n in range(5)]
    with pytest.raises(ad.DataError, match=r"^cut$") as caught:
        next(results)
    assert (type(caught.value), caught.value.reason, Workers(ray=ray_address).at_once()) == (ad.DataError, "r", 2)


@pytest.fixture
def death(tmp_path, monkeypatch):
    """The first job on Ray loses its worker, and makes this folder."""

    def map(workers, fn, jobs, description, original=Workers.map):
        die = dying_once(folder)
        return original(workers, lambda job: fn(die(job)), jobs, description)

    folder = tmp_path / "died"
    monkeypatch.setattr(Workers, "map", map)
    return folder


def test_check(ray_address, tmp_path, death):
    def written(*options):
        page, copy = tmp_path / "page.html", tmp_path / "clean.json"
        result = run(corpus, "--json", "--html", page, "--write-manifest", copy, *options, status=1, workers=2)
        return result.stdout, page.read_bytes(), copy.read_bytes()

    corpus = write_faulty(tmp_path / "corpus")
    assert written("--ray", ray_address) == written()
    assert death.exists()


def test_index(ray_address, tmp_path, monkeypatch, death):
    def built(name, *options):
        monkeypatch.setenv("ASRDATA_CACHE_DIR", str(folder := tmp_path / name))
        printed = command("index", tmp_path / "corpus", *options).replace(str(folder), "")
        return printed[printed.index("20 rows") :], contents(folder)  # Ray tells of the death first

    write_reazon(tmp_path / "corpus/v2", tmp_path / "corpus/v2-tsv/small.tsv", 3)
    assert built("ray", "--ray", ray_address) == built("local", "--workers=0")
    assert death.exists()


def test_pack(ray_address, source, tmp_path):
    source, options = source.then(ad.Map(dying_once(tmp_path / "died"))), {"shuffle": True, "codec": "opus"}
    assert ad.pack(source, "ray", 3, ray=ray_address, **options) == ad.pack(source, "local", 3, **options)
    assert ((tmp_path / "died").exists(), contents(tmp_path / "ray")) == (True, contents(tmp_path / "local"))
    for out, more in ("ray", ["--ray", ray_address]), ("local", []):
        command("pack", "corpus", out, "--shards", 2, "--overwrite", *more)
    assert contents(tmp_path / "ray") == contents(tmp_path / "local")


def test_cache(ray_address, source, tmp_path):
    source = source.then(ad.Decode(), ad.Map(dying_once(tmp_path / "died")), ad.Fbank())
    ad.cached(source, "ray.h5", ray=ray_address)
    ad.cached(source, "local.h5", num_workers=0)
    assert ((tmp_path / "died").exists(), Path("ray.h5").read_bytes()) == (True, Path("local.h5").read_bytes())


def test_export(ray_address, source, tmp_path):
    encode = ad.CodecEncode(lambda audio: (audio[:40].reshape(2, 20) * 5 + 2).long())
    source = source.then(ad.Decode(), ad.Map(dying_once(tmp_path / "died")), encode)
    assert ad.export(source, "ray", ray=ray_address) == ad.export(source, "local")
    assert ((tmp_path / "died").exists(), contents(tmp_path / "ray")) == (True, contents(tmp_path / "local"))


def test_an_error_stops_the_other_jobs(ray_address, tmp_path):
    def job(number):
        if number:
            (tmp_path / "part").write_text(str(os.getpid()))
            (tmp_path / "part").rename(tmp_path / "pid")
            time.sleep(99)
        while not (tmp_path / "pid").exists():
            time.sleep(0.02)
        raise KeyError

    with pytest.raises(KeyError):
        list(Workers(ray=ray_address).map(job, range(2), "jobs"))
    others = [each for each in psutil.process_iter() if each.pid == int((tmp_path / "pid").read_text())]
    assert not psutil.wait_procs(others, 10)[1]
