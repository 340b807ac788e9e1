"""`asrdata stats`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from asrdata.cli.arguments import Modules, Variables, prepare_recipe
from asrdata.cli.terminal import out, printable, reporting_errors
from asrdata.features.statistics import check_replaceable, write_statistics
from asrdata.jobs.stats import measure_all, measure_first
from asrdata.recipe import read_recipe


def stats(
    recipe: Annotated[Path, typer.Argument(help="A recipe in YAML.")],
    target: Annotated[Path, typer.Argument(metavar="OUT", help="The JSON file to write.")],
    variables: Variables = None,
    workers: Annotated[int, typer.Option(min=0, help="Processes. 0 starts none.")] = 0,
    samples: Annotated[
        int | None, typer.Option(min=1, help="Use only the first so many that the recipe delivers.")
    ] = None,
    modules: Modules = None,
) -> None:
    """Compute the mean and variance of the features that reach a recipe's last normalize stage, or else its end."""
    with reporting_errors():
        check_replaceable(target)
        pipeline = read_recipe(recipe, prepare_recipe(variables, modules), before="normalize")[0]
        total, count, report = measure_first(pipeline, workers, samples) if samples else measure_all(pipeline, workers)
        write_statistics(target, total)
        out.print(printable(report))
        out.print(
            printable(f"wrote {target}: {len(total.mean)} dimensions, {total.frames:,} frames, {count:,} samples")
        )
