"""`asrdata index`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from asrdata.cli.arguments import Modules, Variables, prepare_recipe
from asrdata.cli.terminal import out, printable, reporting_errors
from asrdata.corpora.recognise import corpus
from asrdata.engine.pipeline import Pipeline
from asrdata.engine.reading import Reader
from asrdata.recipe import read_recipe
from asrdata.stages.table.loose import TableBlock
from asrdata.stages.table.tar_index import TarIndex
from asrdata.storage.index import Index


def index(
    source: Annotated[Path, typer.Argument(metavar="PATH_OR_RECIPE", help="A corpus, or a recipe in YAML.")],
    variables: Variables = None,
    modules: Modules = None,
) -> None:
    """Build the stored index of a tar + table corpus or of CSVs ahead of training, unless it is current."""
    with reporting_errors():
        values = prepare_recipe(variables, modules)
        is_recipe = source.suffix.lower() in (".yaml", ".yml")
        indexes = _indexes(read_recipe(source, values, up_to_cache=True)[0] if is_recipe else corpus(source))
        for each in indexes:
            rows, samples, seconds = (each.summary[name] for name in ("rows", "samples", "seconds"))
            out.print(printable(f"{each.path}\n  {rows:,} rows: {samples:,} samples, {seconds / 3600:,.2f} hours"))
            for reason, (count, examples) in each.summary.get("losses", {}).items():
                if count:
                    out.print(printable(f"  {count:,} x {reason}, such as {examples[0]}"))
        if not indexes:
            out.print("This layout needs no index.")


def _indexes(pipeline: Pipeline) -> list[Index]:
    found: dict[Path, Index] = {}
    with pipeline._definition.options().in_force():
        for survey in (Reader(each, ()).survey for part in pipeline._definition.parts for each in part.corpora):
            if isinstance(survey.rows, TarIndex):
                found[survey.rows.index.path] = survey.rows.index
            found |= {shard.index.path: shard.index for shard in survey.shards if isinstance(shard, TableBlock)}
    return list(found.values())
