"""The page that a command writes for `--html`."""

from __future__ import annotations

from pathlib import Path

from asrdata.cli.terminal import err
from asrdata.text.printable import one_line


def write_page(target: Path, page: str) -> None:
    """Write it whole or not at all, and say so."""
    from asrdata.jobs.check.outputs import writing

    with writing(target) as file:
        file.write(page.encode())
    err.print(one_line(f"wrote {target}"))
