"""Writing a job's results: refusing a bad target early, and keeping finished work so that a killed job can go on."""

from __future__ import annotations

import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from asrdata.engine import Pass
from asrdata.errors import ConfigError, StorageError
from asrdata.model.report import Report
from asrdata.storage.atomic import sole_writer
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


def check_writable(target: Path) -> None:
    """Refuse an output that cannot be written, before hours are spent on it. Its folder need not exist yet."""
    if any(protocol(f"{part}//") for part in target.parts):  # a Path has lost one of a URL's slashes
        raise ConfigError("output is written to local files, not to a URL: copy it there afterwards")
    folder = next(each for each in target.absolute().parents if os.path.exists(each))
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ConfigError(f"cannot write {target}: {folder} is not a folder that can be written to")


@contextmanager
def work_folder(kind: str, out: Path, targets: Sequence[Path], source: Pass, overwrite: bool) -> Iterator[Path]:
    """A hidden folder beside `out`, for this run alone. It is removed when the block ends without an error."""
    if out in targets and (os.path.ismount(out) or out.resolve() == Path.cwd()):
        raise ConfigError(
            f"{out} is a mount point or the working directory, which cannot be replaced: name a path in it"
        )
    check_writable(out)
    work = out.with_name(f".{out.name}.{kind}")
    try:
        with sole_writer(work):
            _check_targets(kind, targets, source, overwrite, resuming=work.exists())
            yield work
            shutil.rmtree(work)
    except OSError as error:
        raise StorageError(f"cannot write {out}: {error}. Run it again to go on from what is finished") from error


@contextmanager
def replacing_folder(kind: str, out: Path, spare: Path) -> Iterator[Path]:
    """A new folder in `spare`, which takes the place of `out` when the block ends."""
    (new := spare / "new").mkdir()
    _marker(new, kind).touch()
    yield new
    if out.exists():
        out.rename(spare / "old")
    new.rename(out)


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


def _check_targets(kind: str, targets: Sequence[Path], source: Pass, overwrite: bool, resuming: bool) -> None:
    """Refuse to replace what this kind of job did not write, and its own output unless `overwrite` is set."""
    found = [each for each in targets if (any(each.iterdir()) if each.is_dir() else each.exists())]
    for target in found:
        if target.is_dir() and not _marker(target, kind).exists():
            raise ConfigError(f"{target} is a folder that no {kind} made, so it is left alone")
        if clip := next((name for _, _, names in os.walk(target) for name in names if AUDIO_NAME.search(name)), None):
            raise ConfigError(f"{target} holds audio that no {kind} wrote, such as {clip!r}, so it is left alone")
        if any(Path(path).resolve().is_relative_to(target.resolve()) for path in source.outline.files):
            raise ConfigError(f"{target} is the pipeline's own input, so it is left alone")
    is_half_written = resuming and len(found) < len(targets)
    if found and not overwrite and not is_half_written:
        raise ConfigError(f"{found[0]} exists; to replace it, use --overwrite or overwrite=True")
