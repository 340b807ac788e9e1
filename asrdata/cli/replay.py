"""`asrdata replay`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from asrdata.cli.arguments import Modules, Recipe, Variables, prepare_recipe
from asrdata.cli.pages import write_page
from asrdata.cli.terminal import show
from asrdata.errors import ConfigError
from asrdata.text.printable import one_line


def replay(
    recipe: Recipe,
    step: Annotated[int, typer.Option(min=0, help="From 0, at the epoch's start or at the state.")],
    variables: Variables = None,
    rank: Annotated[int, typer.Option(min=0, help="The rank whose batch to show.")] = 0,
    world_size: Annotated[int, typer.Option(min=1, help="How many ranks the run had.")] = 1,
    workers: Annotated[int, typer.Option(min=0, help="The run's DataLoader workers, which set a stream's lanes.")] = 0,
    epoch: Annotated[int | None, typer.Option(min=0, help="The epoch; by default 0, or that of the state.")] = None,
    state: Annotated[Path | None, typer.Option(metavar="FILE", help="A loader's state in JSON, to count from.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a page that plays the rows.")] = None,
    modules: Modules = None,
) -> None:
    """Show one step's batch: its rows, their origins, and what each augmentation drew."""
    from asrdata.engine import replayed
    from asrdata.jobs.check.outputs import check_targets
    from asrdata.jobs.replay import read_state, summary
    from asrdata.jobs.replay.entries import rows_of
    from asrdata.jobs.replay.page import render_page
    from asrdata.recipe import from_yaml
    from asrdata.text.pages.entry import as_text

    if rank >= world_size:
        raise ConfigError(f"--rank {rank} needs the run's --world-size, which is above it")
    if state and epoch is not None:
        raise ConfigError("a state has its own epoch: give --state or --epoch, not both")
    saved = read_state(state) if state else None
    pipeline = from_yaml(recipe, prepare_recipe(variables, modules))
    pipeline.set_epoch(epoch or 0)
    for source in filter(None, (recipe, state)):
        check_targets([html] if html else [], pipeline, source)
    result = replayed(pipeline, step, rank, world_size, workers, saved)
    title = f"step {step:,}{f' after {state.name}' if state else ''}, rank {rank} of {world_size}"
    show(f"{one_line(title)}\n{summary(result)}\n\n{as_text(rows_of(result.samples))}")
    if html:
        write_page(html, render_page(result, title, recipe))
