"""Decoding with our kernels, and without them."""

import shutil
import subprocess
from contextlib import contextmanager
from unittest import mock

import pytest
import soundfile

import asrdata as ad
from asrdata.audio.flac import Flac
from asrdata.audio.mp3 import Mp3


def decoded(source, offset=None, duration=None, rate=None, channel="all"):
    (sample,) = ad.Decode(rate, channel)([ad.Sample("a", source=source, offset=offset, duration=duration)])
    return sample.audio.numpy()


def by_library(*arguments, **options):
    with (
        mock.patch.object(Flac, "_by_kernel", return_value=None),
        mock.patch.object(Mp3, "_subbands", return_value=None),
    ):
        return decoded(*arguments, **options)


def by_kernel(*arguments, **options):
    with no_library():
        return decoded(*arguments, **options)


@contextmanager
def no_library():
    failing = mock.Mock(side_effect=AssertionError("a library decoded it"))
    with (
        mock.patch("asrdata.audio.flac._decoder", failing),
        mock.patch("asrdata.audio.sndfile.SndFile.read", failing),
        mock.patch("miniaudio.mp3_read_f32", failing),
    ):
        yield


def with_program(folder, audio, rate, command):
    """Encode by a command, in which IN and OUT stand for the files."""
    if not shutil.which(program := command.split()[0]):
        pytest.skip(f"{program} is not installed")
    paths = {"IN": folder / "in.wav", "OUT": folder / "out"}
    soundfile.write(paths["IN"], audio, rate)
    subprocess.run([paths.get(word, word) for word in command.split()], check=True, capture_output=True)
    return paths["OUT"].read_bytes()
