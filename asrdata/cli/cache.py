"""`asrdata cache`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from asrdata.cli.arguments import Modules, RayAddress, Variables, WorkerCount, prepare_recipe
from asrdata.cli.terminal import out, printable, reporting_errors
from asrdata.errors import ConfigError
from asrdata.jobs.cache import update_cache
from asrdata.jobs.workers import Workers
from asrdata.recipe import read_recipe


def cache(
    recipe: Annotated[Path, typer.Argument(help="A recipe in YAML.")],
    target: Annotated[
        str | None, typer.Argument(metavar="[OUT]", help="The HDF5 file; by default the recipe's own cache.")
    ] = None,
    variables: Variables = None,
    workers: WorkerCount = None,
    ray: RayAddress = None,
    modules: Modules = None,
) -> None:
    """Compute a recipe's features and labels into an HDF5 cache, unless that is current."""
    with reporting_errors():
        if target and target.partition("=")[0].isidentifier() and "=" in target:
            variables = [target, *(variables or [])]
            target = None
        pipeline, named = read_recipe(recipe, prepare_recipe(variables, modules), up_to_cache=True)
        if not (path := target or named):
            raise ConfigError(f"{recipe} names no cache, so give the file to write")
        report = update_cache(pipeline, path, Workers(workers, ray))
        out.print(printable(f"{path} is current" if report is None else f"{report}\nwrote {path}"))
