"""`asrdata export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from asrdata.cli.arguments import Modules, RayAddress, Variables, prepare_recipe
from asrdata.cli.terminal import out, printable, reporting_errors
from asrdata.jobs import export as exporting
from asrdata.recipe import from_yaml


def export(
    recipe: Annotated[Path, typer.Argument(help="A recipe in YAML.")],
    target: Annotated[Path, typer.Argument(metavar="OUT", help="A folder, a .jsonl file, or Megatron's prefix.")],
    variables: Variables = None,
    format: Annotated[
        str | None, typer.Option(help="npy, jsonl or megatron. By default jsonl if OUT ends so, and otherwise npy.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=0, help="Processes; by default none, or on Ray one for each core.")
    ] = None,
    ray: RayAddress = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier export.")] = False,
    modules: Modules = None,
) -> None:
    """Write a recipe's codes or tokens. Run it again after a kill, and it goes on from the finished shards."""
    with reporting_errors():
        chosen: Any = format or ("jsonl" if target.suffix.lower() in (".jsonl", ".json") else "npy")
        pipeline = from_yaml(recipe, prepare_recipe(variables, modules))
        report = exporting.export(pipeline, target, chosen, num_workers=workers, ray=ray, overwrite=overwrite)
        out.print(printable(f"{report}\nwrote {target} as {chosen}"))
