"""`asrdata run`."""

from __future__ import annotations

import importlib
import itertools
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from torch.utils.data import DataLoader

from asrdata.cli.meter import Meter
from asrdata.cli.terminal import err, out, printable, reporting_errors
from asrdata.errors import ConfigError
from asrdata.recipe import from_yaml
from asrdata.storage.yaml_file import parse_yaml


def run(
    recipe: Annotated[Path, typer.Argument(help="A recipe in YAML.")],
    variables: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help="Values for the recipe's variables.")
    ] = None,
    workers: Annotated[int, typer.Option(min=0, help="DataLoader workers.")] = 0,
    epoch: Annotated[int, typer.Option(min=0, help="The epoch to run.")] = 0,
    steps: Annotated[int | None, typer.Option(min=1, help="Stop after this many batches.")] = None,
    modules: Annotated[
        list[str] | None,
        typer.Option("--import", metavar="MODULE", help="A module or .py file that registers your own stages."),
    ] = None,
) -> None:
    """Iterate a recipe, and print the account of rows, the padding and the speed."""
    with reporting_errors():
        for module in modules or []:
            _import(module)
        pipeline = from_yaml(recipe, dict(map(_variable, variables or [])))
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


def _variable(assignment: str) -> tuple[str, Any]:
    """Numbers, truth values, null and [lists] are read as in YAML. Anything else, such as a pattern, is text."""
    name, equals, text = assignment.partition("=")
    if not equals:
        raise ConfigError(f"a variable is set as NAME=VALUE, not {assignment!r}")
    try:
        value = parse_yaml(text)
    except ConfigError:
        return name, text
    is_plain_number = type(value) is float or (type(value) is int and str(value) == text)  # 007 is no octal
    is_word = text.lower() in ("true", "false", "null")
    return name, value if is_plain_number or is_word or isinstance(value, list) else text


def _import(module: str) -> None:
    folder, name = os.path.split(module.removesuffix(".py"))
    sys.path.insert(0, os.path.abspath(folder))
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ConfigError(f"cannot import {module}: {error}") from None
