"""Output for all commands. Names from a corpus are printed as text, never as markup or escape codes."""

from __future__ import annotations

import io
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer
from rich.console import Console

from asrdata.errors import ConfigError, DataError
from asrdata.text.printable import printable

_out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def show(text: object) -> None:
    _out.print(printable(text))


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        err.print(printable(record.getMessage()))


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Print our errors without a traceback. The exit status is 1 for bad data and 2 for wrong usage."""
    logger, handler = logging.getLogger("asrdata"), _Handler()
    logger.addHandler(handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # its encoding may lack a corpus's script
    try:
        yield
    except (ConfigError, DataError) as error:
        # DataLoader puts a worker's traceback in front of the message.
        message = re.split(r"^asrdata\.[\w.]+Error: ", str(error), flags=re.M)[-1]
        err.print(f"error: {printable(message.strip())}")
        raise typer.Exit(2 if isinstance(error, ConfigError) else 1) from None
    finally:
        logger.removeHandler(handler)
