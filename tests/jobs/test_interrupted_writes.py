"""Every writer, with a kill or a full disk at each of its steps, and with limits on the size of a file."""

import errno
import functools
import itertools
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from unittest import mock

import numpy as np
import pytest

import asrdata as ad
from asrdata.features.statistics import Statistics, write_statistics
from asrdata.jobs.check import open_check
from asrdata.jobs.check.marking import plan_copies, write_copy
from asrdata.jobs.check.outputs import writing
from asrdata.jobs.stats import measure_all
from asrdata.jobs.workers import Workers
from asrdata.storage.cache import CachedFile
from asrdata.storage.index import open_index
from asrdata.storage.settings import StorageSettings
from tests.corpus import write_tarred
from tests.jobs.pack.test_resume import in_a_process
from tests.jobs.test_export import LAYOUT, levels

JOBS = ["pack", "npy", "jsonl", "megatron"]
WRITERS = [*JOBS, "features", "statistics", "page", "manifest", "index", "shards"]
CHANGES = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.link", "os.truncate", "fsync"}
REFUSED = 10


class Writer:
    """Writes one kind of output in `folder`. Each version has other content."""

    def __init__(self, kind, root):
        self.kind, self.folder, self.out = kind, root / "written", root / "written/out"
        self.corpora = [write_tarred(root / f"corpus{n}", [2], prefix=str(n), seconds=(0.1, 0.1)) for n in (0, 1)]

    def write(self, version, overwrite=False, workers=0):
        corpus = self.corpora[version]
        if self.kind == "pack":
            ad.pack(corpus.pipeline(), self.out, 1, num_workers=workers, overwrite=overwrite)
        elif self.kind in JOBS:
            pipeline = corpus.pipeline(ad.Decode(), ad.CodecEncode(levels), ad.CodecTokenize(LAYOUT))
            ad.export(pipeline, self.out, self.kind, num_workers=workers, overwrite=overwrite)
        elif self.kind == "features":
            ad.cached(corpus.pipeline(ad.Decode(), ad.Fbank(5)), self.out, num_workers=workers)
        elif self.kind == "statistics":
            write_statistics(self.out, Statistics.of(np.full((2, 30), float(version))))
        elif self.kind == "page":
            with writing(self.out) as file:
                file.write(corpus.whole_manifest.read_bytes())
        elif self.kind == "manifest":
            with open_check(corpus.pipeline(), Workers(workers)) as check:
                write_copy(check, *plan_copies(check, self.out.with_suffix(".json.gz")))
        elif self.kind == "index":
            with mock.patch.dict(os.environ, ASRDATA_CACHE_DIR=str(self.folder)):
                index = open_index(version, [], [], lambda store, _: {"block": store(corpus.names)})
            assert index.block(index.summary["block"]) == corpus.names
        else:
            cached = CachedFile(str(corpus.tars[0]), StorageSettings(cache_dir=str(self.folder)))
            assert cached.read() == corpus.tars[0].read_bytes()

    def reset(self, earlier):
        shutil.rmtree(self.folder, ignore_errors=True)
        if earlier:
            self.write(0)

    def output(self):
        if self.kind == "features" and self.out.exists():
            return {"out": [(sample.id, sample.features.tolist()) for sample in ad.deepspeech_cache(self.out)]}
        files = {str(path.relative_to(self.folder)): path for path in self.folder.rglob("*") if path.is_file()}
        own = (name for name in files if "/." not in f"/{name}" and not name.endswith((".part", "lock")))
        return {name: files[name].read_bytes() for name in own}

    def outputs(self, earlier):
        """The output before and after a run that goes well."""
        self.reset(earlier)
        before = self.output()
        self.write(1, earlier)
        return before, self.output()


@pytest.fixture
def writer(kind, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(os, "fsync", functools.partial(sys.audit, "fsync"))  # a step, and no wait for the disk
    return Writer(kind, tmp_path)


def kill(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def no_space(event, path):
    is_new_folder = event == "os.mkdir"  # as from the system, most errors name no file
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path) if is_new_folder else None)


def is_refused(write, folder, *causes):
    """Whether writing fails with an error of ours that names a path and a cause. Any other is raised."""
    try:
        write()
    except (ad.DataError, ad.ConfigError) as error:
        if str(folder) not in str(error) or not any(cause in str(error) for cause in causes):
            raise
        return True
    return False


def expecting(write, folder, *causes):
    """For a child process: it exits with REFUSED if writing is refused."""
    if is_refused(write, folder, *causes):
        os._exit(REFUSED)


class Steps:
    """Watches each change to a file. An audit hook cannot be removed, so this belongs in a child process."""

    def __init__(self):
        self._action, self._count = None, 0
        sys.addaudithook(self._hook)

    def _hook(self, event, arguments):
        if self._action and (event in CHANGES or (event == "open" and arguments[2] & os.O_CREAT)):
            self._count += 1
            self._action(self._count - 1, event, arguments[0])

    def run(self, write, action):
        """Write, with `action(step, event, path)` before each change, and return the number of changes."""
        self._action, self._count = action, 0
        try:
            write()
        finally:
            self._action = None
        return self._count


def at_step(wanted, fault):
    return lambda step, event, path: fault(event, path) if step == wanted else None


def snapshot(folder):
    """What a kill at this moment would leave: each path, its status, and a file's bytes without those in buffers."""
    paths = [folder, *sorted(folder.rglob("*"))] if folder.exists() else []
    return [(path, path.stat(), path.read_bytes() if path.is_file() else None) for path in paths]


def restore(folder, entries):
    """Make the folder as it was in a snapshot, with its hard links and the dates of its files."""
    shutil.rmtree(folder, ignore_errors=True)
    by_inode = {}
    for path, status, content in entries:
        if content is None:
            path.mkdir()
        elif by_inode.setdefault(status.st_ino, path) != path:
            os.link(by_inode[status.st_ino], path)
        else:
            path.write_bytes(content)
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def check_finished(writer, after, step):
    assert writer.output() == after, step
    assert writer.kind not in JOBS or not list(writer.folder.glob(".*")), step


@pytest.mark.parametrize(("kind", "earlier"), [*((kind, kind not in JOBS) for kind in WRITERS), ("megatron", True)])
def test_a_kill_at_each_step(writer, earlier):
    """A fork costs several writes, so one run gives a snapshot for each step, and only the middle step a real kill."""

    def check_recovery(step):
        if writer.kind not in ("pack", "npy", "megatron"):  # which take several renames
            assert writer.output() in (before, after), step
        write()
        check_finished(writer, after, step)

    def child():
        steps, left = Steps(), []
        assert steps.run(write, lambda *_: left.append(snapshot(writer.folder))) > 3
        for step, entries in enumerate(left):
            restore(writer.folder, entries)
            check_recovery(step)
        writer.reset(earlier)
        steps.run(write, at_step(len(left) // 2, kill))

    before, after = writer.outputs(earlier)
    write = functools.partial(writer.write, 1, earlier)
    writer.reset(earlier)
    assert in_a_process(child) == -signal.SIGKILL
    check_recovery("killed")


@pytest.mark.parametrize(("kind", "earlier"), [*((kind, True) for kind in WRITERS), ("jsonl", False)])
def test_a_full_disk_at_each_step(writer, tmp_path, earlier):
    def child():
        steps, start = Steps(), snapshot(writer.folder)
        count = steps.run(write, lambda *_: None)
        assert count > 3
        for step in range(count):
            restore(writer.folder, start)
            if is_refused(functools.partial(steps.run, write, at_step(step, no_space)), tmp_path, "No space left"):
                assert writer.output() in (before, after), step
                write()
            check_finished(writer, after, step)

    before, after = writer.outputs(earlier)
    write = functools.partial(writer.write, 1, earlier)
    writer.reset(earlier)
    assert in_a_process(child) == 0


@pytest.mark.parametrize("kind", WRITERS)
def test_a_limit_on_the_size_of_files(writer, tmp_path):
    def child():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        with open(os.devnull, "w") as sys.stderr, open(os.devnull, "w") as sys.stdout:
            expecting(lambda: writer.write(1, True, workers=1), tmp_path, "File too large", "limit on file size")

    before, after = writer.outputs(earlier=True)
    for limit in (40 * 4**n for n in itertools.count()):
        writer.reset(earlier=True)
        if status := in_a_process(child):
            assert (status, writer.output()) == (REFUSED, before), limit
            writer.write(1, True)
        assert writer.output() == after, limit
        if not status:
            break
    assert limit > 40


@pytest.mark.parametrize("kind", ["features"])
def test_a_limit_under_the_scratch_files_of_statistics(writer, tmp_path):
    def child():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40))
        with open(os.devnull, "w") as sys.stderr:
            expecting(lambda: measure_all(pipeline, 1), tmp_path / "tmp", "File too large. TMPDIR")

    pipeline = writer.corpora[0].pipeline(ad.Decode(), ad.Fbank(5))
    assert (in_a_process(child), os.listdir(tmp_path / "tmp")) == (REFUSED, [])


@pytest.mark.parametrize("kind", JOBS)
def test_only_the_same_job_may_replace_the_output_of_a_killed_one(writer):
    def killed_while_cleaning_up():
        with mock.patch("pathlib.Path.rglob", kill):
            writer.write(1)

    _, after = writer.outputs(earlier=False)
    writer.reset(earlier=False)
    assert in_a_process(killed_while_cleaning_up) == -signal.SIGKILL
    with pytest.raises(ad.ConfigError, match="--overwrite"):
        writer.write(0)
    assert writer.output() == after
    writer.write(1)
    with pytest.raises(ad.ConfigError, match="--overwrite"):
        writer.write(1)


def test_python_exits_cleanly_after_failed_writes_of_hdf5(tmp_path):
    """The file outgrows HDF5's own cache, which then reads back what it could not write."""
    code = """if True:
        import contextlib, json, resource, sys, numpy as np
        from asrdata.storage.feature_file import FeatureWriter, Stored
        rows, causes = [Stored("a", 1, {}, np.ones((500, 80), "f4"), np.ones(3, "i4"))] * 40, []
        for limit in 1, 3_000, 100_000, 3_000_000, 12_000_000:
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
            try:
                with contextlib.closing(FeatureWriter(sys.argv[1], 0)) as writer:
                    writer.append(rows)
                    writer.append(rows)
                    writer.finish("", {})
            except OSError as error:
                causes.append(error.errno)
        print(json.dumps(causes))
    """
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "a.h5"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr, json.loads(done.stdout)) == (0, "", [errno.EFBIG] * 5)
