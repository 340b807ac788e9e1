"""A worker may be forked while a thread that reads ahead holds a lock."""

import multiprocessing
import sys
import threading
import time

import soundfile

from asrdata.audio.sndfile import SndFile
from asrdata.importing import imported
from asrdata.storage.blob import BytesBlob
from tests.corpus import encode, noise


def succeeds_in_a_fork(call, *arguments):
    (child := multiprocessing.get_context("fork").Process(target=call, args=arguments, daemon=True)).start()
    child.join(20)
    child.kill()
    return child.exitcode == 0


def test_a_fork_during_an_import(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("import time; time.sleep(0.5); READY = True")
    monkeypatch.syspath_prepend(tmp_path)
    threading.Thread(target=imported, args=["slow_to_import"]).start()
    while "slow_to_import" not in sys.modules:
        time.sleep(0.001)
    assert succeeds_in_a_fork(lambda: imported("slow_to_import").READY)


def test_a_fork_while_soundfile_opens_a_file():
    blob = BytesBlob(encode(noise(1000), "AIFF"))
    with getattr(soundfile.SoundFile, "_sf_error_lock", threading.Lock()):
        assert succeeds_in_a_fork(SndFile.open, blob)
