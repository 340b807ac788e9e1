"""The `asrdata` command. Each command imports its work when it runs, so that help needs no torch."""

import typer

from asrdata.cli.check import check
from asrdata.cli.demo import demo
from asrdata.cli.jobs import cache, export, index, pack, stats
from asrdata.cli.replay import replay
from asrdata.cli.run import run
from asrdata.cli.show import show
from asrdata.cli.terminal import reporting_errors

app = typer.Typer(
    help="Speech corpora to PyTorch batches.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in demo, show, check, run, replay, index, pack, cache, stats, export:
    app.command()(reporting_errors()(command))
