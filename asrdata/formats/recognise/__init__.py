"""`corpus`, which reads whatever layout it finds."""

from __future__ import annotations

import os
from pathlib import Path

from asrdata.engine.pipeline import Pipeline
from asrdata.errors import ConfigError, DataError, listing
from asrdata.formats.recognise.layouts import LAYOUTS, refuse_uncut
from asrdata.formats.shared.peek import matches
from asrdata.validation import check_path

_MOST_FOLDERS = 100
"""How many subfolders are looked into, to suggest one."""


def corpus(path: str | os.PathLike[str]) -> Pipeline:
    """The corpus in a local file or folder, in whichever known layout it has."""
    check_path("path", path)
    path = Path(path).expanduser()
    if not path.exists():
        raise ConfigError(f"{path} does not exist. corpus takes one local file or folder")
    if (found := _recognised(path)) is not None:
        return found
    folders = [folder for folder in matches(path, "*/") if folder.is_dir()][:_MOST_FOLDERS]
    if choices := [folder.name for folder in folders if _holds_corpus(folder)]:
        raise ConfigError(f"{path} is no corpus itself; name one of its folders {listing(choices, 20)}")
    refuse_uncut(path)
    raise ConfigError(f"no corpus was recognised in {path}. Looked for:\n  " + "\n  ".join(LAYOUTS))


def _recognised(path: Path) -> Pipeline | None:
    return next((found for layout in LAYOUTS.values() if (found := layout(path)) is not None), None)


def _holds_corpus(folder: Path) -> bool:
    try:
        return _recognised(folder) is not None
    except ConfigError:  # it holds several
        return True
    except (DataError, OSError):
        return False
