"""ReazonSpeech, version 2."""

from __future__ import annotations

import os
import re
from pathlib import Path

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError
from asrdata.formats.tar_table import tar_table
from asrdata.model.registry import SOURCES
from asrdata.validation import check_choice, check_path

SIZES = {"tiny": 1, "small": 12, "medium": 116, "large": 579, "all": 4096}
"""Each is the first so many of the same tars."""

_DOWNLOADS = "~/.cache/reazon_manual_download"


@SOURCES.add_built_in
def reazonspeech(root: str | os.PathLike[str] = _DOWNLOADS, size: str | None = None) -> Pipeline:
    """Read version 2 of ReazonSpeech.

    It takes two layouts:

    - As published: `v2/000.tar` to `v2/fff.tar`, and `v2-tsv/<size>.tsv`.
    - A folder for each size, which may itself be `root`: `<size>/<size>.000.tar` and on, and
      `<size>/<size>.<size>.tsv`.

    The tars are joined to the table as in `tar_table`, so the rows of a missing tar count as rows without a member. It
    is tested on files made in these layouts, and not on the corpus itself.

    Args:
        root: The local folder of the download.
        size: `"tiny"`, `"small"`, `"medium"`, `"large"` or `"all"`, which are the first 1, 12, 116, 579 and 4,096 tars.
            It is needed only when several are there.

    Examples:
        ```py
        ad.reazonspeech("/data/reazonspeech", "small")
        ```
    """
    check_path("root", root)
    root = Path(root).expanduser()
    if size is not None:
        check_choice("size", size, SIZES)
    found = _find_sizes(root)
    if not found:
        raise ConfigError(f"no ReazonSpeech in {root}: looked for v2-tsv/<size>.tsv and [<size>/]<size>.<size>.tsv")
    if size not in found and (size is not None or len(found) > 1):
        raise ConfigError(
            f"{root} has the ReazonSpeech sizes {', '.join(found)}: choose one with size=, or name its table"
        )
    size = size or next(iter(found))
    table, folder = found[size]
    numbered = {tar: re.fullmatch(rf"(?:{size}\.)?([0-9a-f]{{3}})\.tar", tar.name) for tar in folder.glob("*.tar")}
    tars = sorted(tar for tar, match in numbered.items() if match and int(match[1], 16) < SIZES[size])
    if not tars:
        raise ConfigError(f"{folder} has no tar of ReazonSpeech {size}, such as 000.tar or {size}.000.tar")
    return tar_table(tars, table, header=False, separator="\t")


def recognise(path: Path) -> Pipeline | None:
    if path.suffix == ".tsv":
        root = path.parent.parent if path.parent.name == "v2-tsv" else path.parent
        size = next((size for size, (table, _) in _find_sizes(root).items() if table == path), None)
        return reazonspeech(root, size) if size else None
    return reazonspeech(path) if path.is_dir() and _find_sizes(path) else None


def _find_sizes(root: Path) -> dict[str, tuple[Path, Path]]:
    """For each size that is there, its table and the folder of its tars."""
    found: dict[str, tuple[Path, Path]] = {}
    for size in SIZES:
        top = root.absolute().parent if root.name == "v2" else root
        places = [(top / "v2-tsv" / f"{size}.tsv", top / "v2")]
        places += [(folder / f"{size}.{size}.tsv", folder) for folder in (root, root / size)]
        if place := next((place for place in places if place[0].is_file()), None):
            found[size] = place
    return found
