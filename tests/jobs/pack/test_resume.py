import multiprocessing
import os
import resource
import signal
from unittest import mock

import pytest

import asrdata as ad
from asrdata.jobs.pack import tars
from tests.corpus import row, wav
from tests.jobs.pack.reading import contents
from tests.jobs.pack.test_pack import loose, pack
from tests.jobs.test_workers import die_once, is_gone, wait_for


@pytest.fixture
def source(tmp_path):
    """For four shards, of which the third is much the largest."""
    files = {f"{n}.wav": wav(5 if n == 7 else 0.1, n) for n in range(12)}
    return loose(tmp_path / "source", files, [row(name, None) for name in files])


def in_a_process(fn):
    (process := multiprocessing.get_context("fork").Process(target=fn)).start()
    process.join()
    return process.exitcode


def after_adding(name, action):
    """Called in the middle of a tar."""

    def add(listed, *arguments, original=tars._add):
        original(listed, *arguments)
        if listed[0].stem == name:
            action()

    return mock.patch.object(tars, "_add", add)


def finished(tmp_path):
    assert not (tmp_path / "out").exists()
    return {int(path.parts[-3]): path.stat().st_mtime_ns for path in tmp_path.glob(".out.pack/tars/*/done/*.tar")}


def continued(source, tmp_path, before, **options):
    """The shards that are kept, once the result has proved to be that of a fresh run."""
    pack(source, tmp_path / "out", 4, **options)
    pack(source, tmp_path / "fresh", 4, **options)
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh")
    assert not list(tmp_path.glob(".*"))
    return [n for n in sorted(before) if (tmp_path / f"out/audio_{n}.tar").stat().st_mtime_ns == before[n]]


@pytest.mark.parametrize(
    ("change", "kept"), [(None, [0, 1]), ("audio", [0]), ("text", [1]), ("codec", []), ("shuffle", [])]
)
def test_after_a_kill_it_keeps_the_shards_that_are_whole_and_current(source, tmp_path, change, kept):
    def kill_all():
        (tmp_path / "worker").write_text(str(os.getpid()))
        os.kill(os.getppid(), signal.SIGKILL)
        signal.pause()

    with after_adding("7", kill_all):
        assert in_a_process(lambda: pack(source, tmp_path / "out", 4, num_workers=1)) == -signal.SIGKILL
    wait_for(lambda: is_gone(int((tmp_path / "worker").read_text())))
    before = finished(tmp_path)
    if change == "audio":
        (tmp_path / "source/4.wav").write_bytes(wav(0.1, "other"))
    if change == "text":
        source = source.then(ad.Map(lambda s: s.replace(text="new") if s.id == "0.wav" else s))
    options = {"codec": {"codec": "flac"}, "shuffle": {"shuffle": True}}.get(change, {})
    assert (sorted(before), continued(source, tmp_path, before, **options)) == ([0, 1], kept)


@pytest.mark.parametrize(
    ("limit", "codec", "kept"), [(500, None, []), (5000, None, []), (100_000, None, [0, 1]), (100_000, "flac", [0, 1])]
)
def test_a_full_disk(source, tmp_path, limit, codec, kept):
    def run():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        with open(os.devnull, "w") as null, mock.patch("sys.stderr", null):
            with pytest.raises(ad.DataError, match="cannot write"):
                pack(source.options(on_error="skip"), tmp_path / "out", 4, codec=codec, num_workers=1)
            os._exit(0)

    assert in_a_process(run) == 0
    assert continued(source.options(on_error="skip"), tmp_path, finished(tmp_path), codec=codec) == kept


def test_a_killed_worker_costs_nothing(source, tmp_path):
    with after_adding("7", lambda: die_once(tmp_path / "died")):
        pack(source, tmp_path / "out", 4, num_workers=2)
    pack(source, tmp_path / "fresh", 4)
    assert ((tmp_path / "died").exists(), contents(tmp_path / "out")) == (True, contents(tmp_path / "fresh"))


def test_an_earlier_pack_outlasts_a_failure_and_decoding_is_not_repeated(source, tmp_path):
    def note(sample, log=str(tmp_path / "log")):
        with open(log, "a") as file:
            print(sample.id, file=file)
        return sample

    pack(source, tmp_path / "out", 2)
    earlier, decoded = contents(tmp_path / "out"), source.then(ad.Decode(), ad.Map(note))
    with after_adding("7", lambda: 1 / 0), pytest.raises(ZeroDivisionError):
        pack(decoded, tmp_path / "out", 4, overwrite=True)
    assert contents(tmp_path / "out") == earlier
    assert len(pack(decoded, tmp_path / "out", 4, overwrite=True)) == 4
    assert len((tmp_path / "log").read_text().split()) == 12


def test_audio_that_changes_during_the_run_is_not_packed_under_its_old_row(source, tmp_path):
    change = after_adding("4", lambda: (tmp_path / "source/9.wav").write_bytes(wav(0.2)))
    with change, pytest.raises(ad.DataError, match=r"9\.wav has changed since"):
        pack(source, tmp_path / "out", 4)
    assert continued(source, tmp_path, finished(tmp_path)) == [0, 1, 2]
