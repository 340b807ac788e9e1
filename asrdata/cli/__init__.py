"""The `asrdata` command, one module per subcommand."""

import typer

from asrdata.cli.cache import cache
from asrdata.cli.check import check
from asrdata.cli.demo import demo
from asrdata.cli.export import export
from asrdata.cli.index import index
from asrdata.cli.pack import pack
from asrdata.cli.run import run
from asrdata.cli.stats import stats

app = typer.Typer(
    help="Speech corpora to PyTorch batches.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command()(check)
app.command()(run)
app.command()(index)
app.command()(pack)
app.command()(cache)
app.command()(stats)
app.command()(export)
