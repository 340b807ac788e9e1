"""`asrdata show`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from asrdata.cli import terminal
from asrdata.cli.arguments import AllowPipes, Modules, PathOrRecipe, Variables, prepare_recipe
from asrdata.cli.pages import write_page
from asrdata.text.printable import one_line

if TYPE_CHECKING:
    from asrdata.jobs.show import Opened

_RECIPE = "a recipe"


def show(
    source: PathOrRecipe,
    variables: Variables = None,
    samples: Annotated[int, typer.Option(min=1, help="How many samples to show.")] = 3,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a page that plays the samples.")] = None,
    allow_pipes: AllowPipes = False,
    modules: Modules = None,
) -> None:
    """Print a corpus's layout, the Python that opens it, and its first samples.

    A recipe's samples come in the corpus's order: its stages run, but not those that shuffle or batch.
    """
    from asrdata.engine import Glimpse
    from asrdata.jobs.check.outputs import check_targets
    from asrdata.jobs.show import samples_as_text, samples_of
    from asrdata.jobs.show.page import render_page

    opened = _open(source, prepare_recipe(variables, modules), allow_pipes)
    check_targets([html] if html else [], opened.pipeline, source)
    code = "\n".join([*_imports(modules or []), f"pipeline = {opened.call}"])
    terminal.show(f"layout: {one_line(opened.layout)}\n\n{code}\n")
    if opened.layout == _RECIPE:
        terminal.show(f"{Glimpse(opened.pipeline).table.as_text()}\n")
    first = samples_of(opened.pipeline, samples)
    terminal.show(samples_as_text(first))
    if html:
        write_page(html, render_page(opened, code, first, source))


def _open(source: Path, variables: dict[str, Any], allow_pipes: bool) -> Opened:
    from asrdata.jobs.show import Opened
    from asrdata.jobs.show.calls import open_corpus
    from asrdata.recipe import read_source

    if source.suffix.lower() in (".yaml", ".yml") or variables:  # `read_source` refuses variables for a corpus
        arguments = ", ".join(map(repr, filter(None, (str(source), variables))))
        opened = Opened(read_source(source, variables), _RECIPE, f"ad.from_yaml({arguments})")
    else:
        opened = open_corpus(source)
    if not allow_pipes:
        return opened
    return Opened(opened.pipeline.options(allow_pipes=True), opened.layout, f"{opened.call}.options(allow_pipes=True)")


def _imports(modules: list[str]) -> Iterator[str]:
    """The lines that do what `--import` does."""
    yield "import asrdata as ad"
    if modules:
        yield "import importlib, sys"
    for module in modules:
        folder, name = os.path.split(module.removesuffix(".py"))
        yield f"sys.path.insert(0, {folder or '.'!r}); importlib.import_module({name!r})"
