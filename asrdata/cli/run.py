"""`asrdata run`."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from torch.utils.data import DataLoader

from asrdata.cli.arguments import Modules, Variables, prepare_recipe
from asrdata.cli.meter import Meter
from asrdata.cli.profile import time_by_stage
from asrdata.cli.terminal import err, out, printable, reporting_errors
from asrdata.engine import seconds_by_stage
from asrdata.recipe import from_yaml


def run(
    recipe: Annotated[Path, typer.Argument(help="A recipe in YAML.")],
    variables: Variables = None,
    workers: Annotated[int, typer.Option(min=0, help="DataLoader workers.")] = 0,
    epoch: Annotated[int, typer.Option(min=0, help="The epoch to run.")] = 0,
    steps: Annotated[int | None, typer.Option(min=1, help="Stop after this many batches.")] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Show the time of each stage.")] = False,
    modules: Modules = None,
) -> None:
    """Iterate a recipe, and print the account of rows, the padding and the speed."""
    with reporting_errors():
        pipeline = from_yaml(recipe, prepare_recipe(variables, modules))
        pipeline.set_epoch(epoch)
        meter = Meter()
        items = iter(DataLoader(pipeline, batch_size=None, num_workers=workers))  # forks before the bar's thread
        columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
        with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as progress:
            task = progress.add_task("planning", total=steps)
            try:
                for item in itertools.islice(items, steps):
                    meter.add(item)
                    progress.update(task, advance=1, description=f"{meter.samples:,} samples, {meter.speed:,.0f}x")
            except KeyboardInterrupt:
                err.print("interrupted")
        out.print(printable(pipeline.report()))
        if meter.batches:
            out.print(meter.batching())
        out.print(meter.timing())
        if profile:
            available = meter.wall_seconds * max(workers, 1)
            out.print(
                printable(f"\n{time_by_stage(seconds_by_stage(pipeline), available, pipeline.report().delivered)}")
            )
