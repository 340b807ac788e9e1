"""Speech corpora to PyTorch batches. The names here and in `asrdata.testing` are the public ones."""

import importlib
import os
import sys
import typing


def _is_asked_for_help() -> bool:
    """Whether this process is `asrdata` or `python -m asrdata`, with `--help` or with no argument."""
    program, *arguments = sys.argv or [""]
    if program == "-m":  # Python is still looking for the module, which only the original arguments name
        program = "".join(sys.orig_argv[-len(sys.argv) :][:1])
    return os.path.basename(program) == "asrdata" and (not arguments or "--help" in arguments)


# Help needs no torch. Every other program imports all now, so that its forked workers inherit the modules, its threads
# never race to import them, and what is registered does not depend on what it has used.
if typing.TYPE_CHECKING or not _is_asked_for_help():
    from asrdata.public import *  # noqa: F403
    from asrdata.public import __all__ as __all__
else:

    def __getattr__(name: str) -> object:
        """Import the public names late, for a user's own script that is also called `asrdata`."""
        return getattr(importlib.import_module("asrdata.public"), name)
