"""`asrdata check`."""

from __future__ import annotations

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from asrdata.cli.arguments import AllowPipes, Modules, PathOrRecipe, RayAddress, Variables, WorkerCount, open_source
from asrdata.cli.pages import write_page
from asrdata.cli.terminal import err, show
from asrdata.text.printable import one_line


def _limit(help: str, **more: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="What counts as a fault", **more)


def check(
    source: PathOrRecipe,
    variables: Variables = None,
    quick: Annotated[bool, typer.Option("--quick", help="Read headers only, and decode nothing.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a page with examples to hear.")] = None,
    write_manifest: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Copy a NeMo manifest with the reasons in _skipme; or several, to a folder."),
    ] = None,
    listed: Annotated[
        int | None,
        typer.Option(min=0, help="Places for each kind: 10 as text, 100 in JSON and HTML."),
    ] = None,
    ranks: Annotated[int | None, typer.Option(min=1, help="Count a recipe's steps for this many ranks.")] = None,
    allow_pipes: AllowPipes = False,
    workers: WorkerCount = None,
    ray: RayAddress = None,
    modules: Modules = None,
    # These repeat the defaults of `Rules`, whose module imports torch. A test compares them.
    duration_tolerance: Annotated[float, _limit("Seconds by which a row may be off.")] = 0.2,
    min_chars_per_second: Annotated[float, _limit("Letters and digits, at least.")] = 1,
    max_chars_per_second: Annotated[float, _limit("At most. One of Chinese, Japanese or Korean counts as two.")] = 30,
    silence_db: Annotated[float, _limit("A peak below this level is silence.")] = -60,
    max_clipped: Annotated[float, _limit("The share of samples that may be at full scale.")] = 0.01,
    allow: Annotated[
        list[str] | None, _limit('Only note a kind of fault, such as "empty text". Repeatable.', metavar="KIND")
    ] = None,
) -> None:
    """Read a whole corpus and report its faults. Exits with 0 if it is good, 1 for faults and 2 for wrong usage."""
    from asrdata.jobs.check import open_check
    from asrdata.jobs.check.examples import collect_examples
    from asrdata.jobs.check.marking import plan_copies, write_copy
    from asrdata.jobs.check.outputs import check_targets
    from asrdata.jobs.check.page import render_page
    from asrdata.jobs.check.result import LISTED, LISTED_AS_TEXT, summary
    from asrdata.jobs.check.rules import Rules
    from asrdata.jobs.workers import Workers

    stdout = sys.stdout  # for JSON alone: a user's stage may print, and so does Ray when a worker dies
    with redirect_stdout(sys.stderr if as_json else stdout):
        limits = duration_tolerance, min_chars_per_second, max_chars_per_second, silence_db, max_clipped
        rules, pool = Rules(quick, *limits, allow or ()), Workers(workers, ray)
        pipeline = open_source(source, variables, modules, allow_pipes=allow_pipes)
        with open_check(pipeline, pool) as opened:
            copies = plan_copies(opened, write_manifest) if write_manifest else []
            check_targets([copy.target for copy in copies] + ([html] if html else []), pipeline, source)
            result = opened.run(rules, listed=LISTED if listed is None else listed, ranks=ranks)
            if as_json:
                print(json.dumps(result.as_dict(), indent=2), file=stdout)
            else:
                show(summary(result, LISTED_AS_TEXT if listed is None else listed))
            for copy in copies:
                write_copy(opened, copy)
            if write_manifest:
                err.print(one_line(f"wrote {write_manifest}"))
            if html:
                write_page(html, render_page(result, collect_examples(opened, result), source))
    raise typer.Exit(1 if result.faults else 0)
