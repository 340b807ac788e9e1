"""What the commands that take a recipe have in common."""

from __future__ import annotations

import importlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from asrdata.errors import ConfigError

if TYPE_CHECKING:
    from asrdata.engine import Pipeline

Variables = Annotated[
    list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help="Values for the recipe's variables.")
]
Modules = Annotated[
    list[str] | None,
    typer.Option("--import", metavar="MODULE", help="A module or .py file that registers your own stages and sources."),
]
Recipe = Annotated[Path, typer.Argument(help="A recipe in YAML.")]
PathOrRecipe = Annotated[Path, typer.Argument(metavar="PATH_OR_RECIPE", help="A corpus, or a recipe in YAML.")]
WorkerCount = Annotated[
    int | None, typer.Option("--workers", min=0, help="Processes; by default one for each core. 0 starts none.")
]
AllowPipes = Annotated[
    bool, typer.Option("--allow-pipes", help="Run the commands that the corpus names in place of files.")
]
RayAddress = Annotated[
    str | None, typer.Option("--ray", metavar="ADDRESS", help="Work on a running Ray cluster: HOST:PORT, or auto.")
]


def open_source(
    path: Path, variables: list[str] | None, modules: list[str] | None, *, allow_pipes: bool = False
) -> Pipeline:
    """Build the pipeline that a command's PATH_OR_RECIPE names."""
    from asrdata.recipe import read_source

    pipeline = read_source(path, prepare_recipe(variables, modules))
    return pipeline.options(allow_pipes=True) if allow_pipes else pipeline


def prepare_recipe(variables: list[str] | None, modules: list[str] | None) -> dict[str, Any]:
    """Import the modules, and return the variables."""
    importlib.import_module("asrdata.public")  # the built-ins, still missing if `--help` was an option's value
    for module in modules or []:
        _import(module)
    return dict(map(_variable, variables or []))


def _variable(assignment: str) -> tuple[str, Any]:
    """Parse NAME=VALUE. Numbers, true, false, null and [lists] are read as in YAML, and anything else as text."""
    from asrdata.storage.yaml_file import parse_yaml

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
