"""The progress bar of long jobs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_T = TypeVar("_T")


def tracked(items: Iterable[_T], description: str, total: int | None = None) -> Iterator[_T]:
    """On stderr: live on a terminal, and one closing line elsewhere."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        task, count = progress.add_task(description, total=total), 0
        for count, item in enumerate(items, 1):
            yield item
            if count < 10_000 or count % 1000 == 0:
                progress.update(task, completed=count)
        progress.update(task, completed=count, total=count)
