"""The output of a shell command.

Redirections, `$(...)` and `*` are left for `sh`. The error of a failed command has the end of its stderr. Of `a | b`,
the shell reports only the status of `b`, so a message on stderr with no output is an error too. A command ends before
any of its samples is delivered, or dies with its worker.
"""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import subprocess
import tempfile
from collections.abc import Generator, Iterator
from typing import BinaryIO

from asrdata.errors import ConfigError, StorageError
from asrdata.storage.atomic import TMPDIR_ADVICE, write_errors
from asrdata.storage.locations import PIPE, is_pipe
from asrdata.storage.settings import settings

_READ_BYTES = 1 << 20
_STDERR_BYTES = 2000


def check_allowed(location: str, where: object) -> None:
    """For a location that comes from a data file."""
    if is_pipe(location) and not settings().allow_pipes:
        raise ConfigError(
            f"{where}: {location!r:.200} is a shell command. If you trust the data, run it with allow_pipes=True "
            "(--allow-pipes for check, pack and export)"
        )


def read_pipe(location: str) -> Generator[bytes, None, None]:
    """Ends only once the command has succeeded. Closing it early kills the command and all its children."""
    patience = settings().timeout_seconds * (settings().retries + 1)
    with (
        _file_for_stderr() as stderr,
        selectors.DefaultSelector() as selector,
        subprocess.Popen(
            location.removeprefix(PIPE),
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,
        ) as process,
        _killed_with_us(process.pid),
    ):
        assert process.stdout is not None
        selector.register(process.stdout, selectors.EVENT_READ)
        silent = True
        try:
            while selector.select(patience):
                if not (chunk := os.read(process.stdout.fileno(), _READ_BYTES)):
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(patience)
                    break
                silent = False
                yield chunk
        finally:
            if (status := process.returncode) is None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        # In `a | b` the shell reports only b, so a complaint and no output count as failure too.
        if status != 0 or (silent and stderr.seek(0, os.SEEK_END)):
            stderr.seek(max(stderr.seek(0, os.SEEK_END) - _STDERR_BYTES, 0))
            outcome = f"gave nothing for {patience:g} s" if status is None else f"exited with status {status}"
            outcome = outcome if status != 0 else "gave no output"
            raise StorageError(f"{location!r} {outcome}. Its stderr: {stderr.read().decode(errors='replace').strip()}")


def _file_for_stderr() -> BinaryIO:
    with write_errors("a temporary file for a command's stderr", TMPDIR_ADVICE):
        return tempfile.TemporaryFile()


@contextlib.contextmanager
def _killed_with_us(group: int) -> Iterator[None]:
    """DataLoader ends a busy worker by a signal, which runs no `finally`. A watchdog then sees its input close."""
    command = f"read line; kill -9 -{group}"
    with subprocess.Popen(
        command,
        shell=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()
