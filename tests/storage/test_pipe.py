import gzip
import multiprocessing
import os
import time

import psutil
import pytest

import asrdata as ad
from tests.corpus import ids, row, wav, write_manifest, write_tarred


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_tarred(tmp_path, [3, 4])


def running(marker):
    """Whether a process with that in its command line outlives a second, which a killed one does not."""
    for _ in range(20):
        if not any(marker in " ".join(p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"])):
            return False
        time.sleep(0.05)
    return True


@pytest.mark.parametrize(
    "tars",
    [
        "pipe:cat audio_{0..1}.tar 2>/dev/null",
        "pipe:cat < audio__OP_0..1_CL_.tar 2>&1",
        "pipe:(cat audio_<0..1>.tar) | gzip -1",
        "pipe:echo a,b | awk '{print $1,$2}' >/dev/null; cat audio_{0,1}.tar 2>log_7",
    ],
)
@pytest.mark.parametrize(
    "manifest", ["pipe:gzip <tarred_audio_manifest.json", "pipe:cat sharded_manifests/manifest_[0..1].json"]
)
def test_commands(here, tars, manifest):
    assert ids(ad.nemo_tarred(manifest, tars).then(ad.Decode())) == here.names


@pytest.mark.parametrize(
    "output", ["true", "head -c 3000 audio_0.tar", "cat audio_0.tar", "seq 999", "gzip <audio_0.tar | head -c 99"]
)
def test_a_failed_command_is_an_error_with_its_stderr_even_when_skipping(here, output):
    pipeline = ad.nemo_tarred(here.manifests[0], f"pipe:{output}; echo denied >&2; exit 3 # audio_0.tar")
    with pytest.raises(ad.DataError, match=r"exited with status 3\. Its stderr: denied"):
        list(pipeline.options(on_error="skip"))


def test_a_cut_tar_from_a_command_that_succeeds_is_bad_data(here):
    pipeline = ad.nemo_tarred(here.manifests[0], "pipe:head -c 700 audio_0.tar").options(on_error="skip")
    assert list(pipeline) == []
    assert pipeline.report().skipped == {"damaged tar": 3}


def test_a_silent_command_is_given_up_on_and_killed(here):
    pipeline = ad.shards("pipe:sleep 77.125 | cat").then(ad.OpenTar()).options(timeout_seconds=0.1, retries=1)
    with pytest.raises(ad.DataError, match=r"gave nothing for 0\.2 s"):
        list(pipeline)
    assert not running("sleep 77.125")


def test_stopping_early_is_quiet_and_leaves_nothing(here, capfd):
    pipeline = ad.nemo_tarred(here.manifests, "pipe:cat audio_{0..1}.tar").options(window_rows=1)
    list(pipeline)
    before = set(os.listdir("/dev/fd"))
    next(iter(pipeline))
    with pytest.raises(ad.DataError, match="malformed row"):  # in the middle of a command's output
        list(ad.nemo_tarred("pipe:yes 88.125 manifest_0.json", "audio_0.tar"))
    assert set(os.listdir("/dev/fd")) <= before  # those of other tests may close meanwhile
    assert not running("yes 88.125")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("key", ["audio_filepath", "text_filepath"])
def test_a_command_in_a_data_file_needs_the_opt_in(here, key):
    (here.folder / "a.wav").write_bytes(wav(0.1))
    (here.folder / "text").write_text("hello")
    command = f"pipe:touch ran; cat {'a.wav' if key == 'audio_filepath' else 'text'}"
    pipeline = ad.nemo(write_manifest("m.json", [{"audio_filepath": "a.wav", key: command}])).then(ad.Decode())
    with pytest.raises(ad.ConfigError, match=r"m\.json.*allow_pipes=True"):
        list(pipeline.options(on_error="skip"))
    assert not os.path.exists("ran")
    assert [len(sample.audio) for sample in pipeline.options(allow_pipes=True)] == [1600]
    assert os.path.exists("ran")


def test_names_from_data_never_become_part_of_a_command(here):
    write_manifest("m.json", [row("a; touch ran")])
    with pytest.raises(ad.DataError, match="No such file"):
        list(ad.nemo("pipe:cat ./m.json").then(ad.Decode()))
    with pytest.raises(ad.ConfigError, match="allow_pipes"):
        list(ad.Pipeline([ad.Sample("a", source="pipe:touch ran")]).then(ad.Decode()))
    (here.folder / "pipe:touch ran #.tgz").write_bytes(gzip.compress(here.tars[0].read_bytes()))
    assert len(list(ad.shards("*.tgz").then(ad.OpenTar()))) == 3
    assert not os.path.exists("ran")


def test_a_commands_manifest_is_read_again_in_each_iteration(here):
    pipeline = ad.nemo("pipe:cat m.json").then(ad.AttachLines("q", "pipe:printf 'x\\ny'"))
    for names in "a", "bc", "a":
        write_manifest("m.json", map(row, names))
        assert [(s.id, s.fields["q"]) for s in pipeline] == list(zip(names, "xy", strict=False))


def test_a_failure_that_a_later_command_hides(here):
    with pytest.raises(ad.DataError, match=r"gave no output\. Its stderr: .*gone\.json"):
        list(ad.nemo("pipe:cat gone.json | cat").options(on_error="skip"))


def test_a_command_dies_with_a_worker_that_is_killed(here):
    pipeline = ad.shards("pipe:touch started; sleep 66.125 | cat").then(ad.OpenTar())
    (worker := multiprocessing.get_context("fork").Process(target=list, args=(pipeline,))).start()
    while not os.path.exists("started") or len(psutil.Process(worker.pid).children()) < 2:
        time.sleep(0.01)
    worker.kill()
    assert not running("sleep 66.125")
