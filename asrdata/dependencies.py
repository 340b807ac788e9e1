"""Optional dependencies."""

from __future__ import annotations

from typing import Any

from asrdata.errors import ConfigError
from asrdata.importing import imported


def require(module: str, extra: str, purpose: str) -> Any:
    try:
        return imported(module)
    except ImportError as error:
        raise missing_extra(extra, purpose) from error


def missing_extra(extra: str, purpose: str) -> ConfigError:
    return ConfigError(f'{purpose} needs an extra: pip install "asrdata[{extra}]"')
