"""Showing one step of a run. `entries` says what each row is made of, and `page` lets it be heard."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from asrdata.engine import Replayed
from asrdata.errors import ConfigError

_MOST_STATE_BYTES = 1 << 28
_WHAT_STATE_TAKES = "--state takes the loader's state_dict(), written with json.dump"


def read_state(path: Path) -> dict[str, Any]:
    """Read a loader's state from a JSON file. The engine checks what it holds."""
    try:
        with open(path, "rb") as file:
            state = json.loads(file.read(_MOST_STATE_BYTES))  # a checkpoint that is given by mistake may be huge
    except OSError as error:
        raise ConfigError(f"cannot read the state {path}: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise ConfigError(f"{path} is not JSON: {_WHAT_STATE_TAKES}") from None
    if not isinstance(state, dict) or "version" not in state:
        raise ConfigError(f"{path} is not a state that asrdata saved: {_WHAT_STATE_TAKES}")
    return state


def summary(step: Replayed) -> str:
    seconds = sum(sample.duration or 0 for sample in step.samples)
    return f"epoch {step.epoch}, seed {step.seed}: {len(step.samples):,} row(s), {seconds:,.2f} s"
