"""Writing a job's results: refusing a bad target early, and keeping finished work so that a killed job can go on.

A run that is killed while it puts its result in place, or while it cleans up, can be run again too. It needs no
`overwrite` unless it did the first time. A run that would write other data there still needs it, and says so once its
shards are done.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from asrdata.engine import Pass
from asrdata.errors import ConfigError, listing
from asrdata.model.report import Report
from asrdata.model.sample import Sample, place
from asrdata.storage.atomic import TMPDIR_ADVICE, sole_writer, sync, write_errors
from asrdata.storage.endings import AUDIO_NAME
from asrdata.storage.locations import protocol

_RECEIPT = "receipt.json"


@dataclass(frozen=True)
class Piece:
    """The files written for one shard. A later run reuses them if it has the same key: a hash of all their inputs."""

    folder: Path

    @property
    def files(self) -> Path:
        """The folder of the finished files. It exists only after `finish`."""
        return self.folder / "done"

    @property
    def key(self) -> str | None:
        """The key with which it was finished."""
        key: str | None = json.loads((self.files / _RECEIPT).read_text())["key"]
        return key

    def kept(self, key: str) -> Report | None:
        """The account of the finished files, or None unless they were made with this key."""
        try:
            receipt = json.loads((self.files / _RECEIPT).read_text())
        except (FileNotFoundError, ValueError):
            return None
        failures = Report(_failures=receipt.get("failures", 0))
        return Report.from_dict(receipt["report"]) + failures if receipt["key"] == key else None

    def begin(self) -> Path:
        """Drop the old files and return a new folder. Its name is unique, as a killed run's worker may still write."""
        (self.files / _RECEIPT).unlink(missing_ok=True)  # first, or a kill could leave a receipt without its files
        partial = emptied(self.folder) / uuid.uuid4().hex
        partial.mkdir()
        return partial

    def finish(self, partial: Path, key: str | None, report: Report) -> None:
        """Make the folder from `begin` the finished one. Without a key, no later run reuses it."""
        receipt = {"key": key, "report": report.as_dict(), "failures": report._failures}
        (partial / _RECEIPT).write_text(json.dumps(receipt))
        partial.rename(self.files)


@dataclass(frozen=True)
class Work:
    """One run of a job, which has the sole right to write its targets."""

    folder: Path
    _targets: Sequence[Path]
    _overwrite: bool
    _note: BinaryIO
    """The lock file. From the first rename to the end of the clean-up, it says from which pieces the targets come."""

    def publish(self, results: Sequence[Path], pieces: Sequence[Piece]) -> None:
        """Put a result in the place of each target. Without `overwrite`, it replaces only a killed run's equal."""
        key = hashlib.sha256(ascii([piece.key for piece in pieces]).encode()).hexdigest().encode()
        found = _existing(self._targets)
        self._note.seek(0)
        if not found or self._note.read() != key:
            if found and not self._overwrite:
                raise _exists(found[0])
            self._note.truncate(0)
            self._note.write(b"" if found else key)
            self._note.flush()
        for result in results:
            for file in filter(Path.is_file, result.iterdir() if result.is_dir() else [result]):
                sync(file)
        if len(results) == 1 and results[0].is_file():
            results[0].replace(self._targets[0])
            return
        earlier = emptied(self.folder / "earlier")
        # The last target goes first and comes last, so that an index never lies beside other data than its own.
        away = [(target, earlier / target.name) for target in reversed(self._targets) if target.exists()]
        _rename_all([*away, *zip(results, self._targets, strict=True)])


def check_writable(target: Path) -> None:
    """Refuse an output that cannot be written, before hours are spent on it. Its folder need not exist yet."""
    if any(protocol(f"{part}//") for part in target.parts):  # a Path has lost one of a URL's slashes
        raise ConfigError("output is written to local files, not to a URL: copy it there afterwards")
    folder = next(each for each in target.absolute().parents if os.path.exists(each))
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ConfigError(f"cannot write {target}: {folder} is not a folder that can be written to")


@contextmanager
def working(kind: str, out: Path, targets: Sequence[Path], source: Pass, overwrite: bool) -> Iterator[Work]:
    """A run with a hidden folder beside `out`, which is removed when the block ends without an error."""
    if out in targets and (os.path.ismount(out) or out.resolve() == Path.cwd()):
        raise ConfigError(
            f"{out} is a mount point or the working directory, which cannot be replaced: name a path in it"
        )
    check_writable(out)
    folder = out.with_name(f".{out.name}.{kind}")
    with write_errors(out, "Run it again to go on from what is finished"), sole_writer(folder) as note:
        _check_targets(kind, targets, source, may_exist=overwrite or bool(note.read()))
        yield Work(folder, targets, overwrite, note)
        for receipt in list(folder.rglob(_RECEIPT)):  # first, or a kill could leave a receipt without its files
            receipt.unlink()
        shutil.rmtree(folder)


def result_folder(kind: str, spare: Path) -> Path:
    """A new folder in `spare`, marked as one that this kind of job may replace."""
    (new := spare / "new").mkdir()
    _marker(new, kind).touch()
    return new


@contextmanager
def temporary_folder() -> Iterator[Path]:
    with write_errors("a temporary folder", TMPDIR_ADVICE):
        folder = tempfile.TemporaryDirectory(prefix="asrdata-", ignore_cleanup_errors=True)
    with folder:
        yield Path(folder.name)


def link(file: Path, target: Path) -> None:
    """Link or copy a file. Unlike moving, it leaves a piece whole until the result is in place."""
    try:
        target.hardlink_to(file)
    except OSError:  # not every file system has links
        shutil.copyfile(file, target)


def concatenate(files: Iterable[Path], target: Path) -> None:
    with open(target, "wb") as joined:
        for file in files:
            with open(file, "rb") as part:
                shutil.copyfileobj(part, joined)


def emptied(folder: Path) -> Path:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    return folder


def _marker(folder: Path, kind: str) -> Path:
    """The file that shows that a job made this folder. No other folder is ever replaced."""
    return folder / f".asrdata-{kind}"


def _rename_all(moves: Sequence[tuple[Path, Path]]) -> None:
    """Rename each path in turn. After a failure, those that were renamed get their names back."""
    try:
        for old, new in moves:
            old.rename(new)
    except BaseException:
        for old, new in reversed(moves):
            if new.exists() and not old.exists():
                new.rename(old)
        raise


def _existing(targets: Sequence[Path]) -> list[Path]:
    return [each for each in targets if (any(each.iterdir()) if each.is_dir() else each.exists())]


def _exists(target: Path) -> ConfigError:
    return ConfigError(f"{target} exists; to replace it, use --overwrite or overwrite=True")


def _check_targets(kind: str, targets: Sequence[Path], source: Pass, may_exist: bool) -> None:
    """Refuse to replace what this kind of job did not write, and its own output unless that `may_exist`."""
    found = _existing(targets)
    for target in found:
        if target.is_dir() and not _marker(target, kind).exists():
            raise ConfigError(f"{target} is a folder that no {kind} made, so it is left alone")
        if clip := next((name for _, _, names in os.walk(target) for name in names if AUDIO_NAME.search(name)), None):
            raise ConfigError(f"{target} holds audio that no {kind} wrote, such as {clip!r}, so it is left alone")
        if any(Path(path).resolve().is_relative_to(target.resolve()) for path in source.outline.files):
            raise ConfigError(f"{target} is the pipeline's own input, so it is left alone")
    if found and not may_exist:
        raise _exists(found[0])


def check_can_hold(sample: Sample, output: str) -> None:
    """Refuse what a pack, a cache or an export would otherwise drop."""
    if sample.turns:
        raise ConfigError(
            f"{output} cannot hold conversations, such as {place(sample)}. If they come from AsConversation, "
            "move that to the pipeline that reads the result"
        )
    if names := dict.fromkeys([*sample.extras, *(extra.name for extra in sample._attached)]):
        raise ConfigError(
            f"{output} cannot hold extras, such as {listing(names)} of {place(sample)}. Leave out the stages that give "
            "them, and add those to the pipeline that reads the result, which keeps the fields"
        )
