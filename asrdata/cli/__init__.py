"""The `asrdata` command, one module per subcommand."""

import typer

from asrdata.cli.demo import demo
from asrdata.cli.run import run

app = typer.Typer(
    help="Speech corpora to PyTorch batches.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command()(run)
