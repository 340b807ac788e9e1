"""A pipeline's options. `Pipeline.options` documents them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from asrdata.batch import check_pad_values
from asrdata.checks import check_choice, check_flag, check_integer, check_number
from asrdata.errors import ConfigError


@dataclass(frozen=True)
class Options:
    seed: int = 0
    on_error: Literal["raise", "skip"] = "raise"
    max_error_rate: float = 0.1
    min_errors: int = 100
    even: bool = True
    rank: int | None = None
    world_size: int | None = None
    window_rows: int = 20_000
    pad_values: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_integer("seed", self.seed)
        check_choice("on_error", self.on_error, ("raise", "skip"))
        check_number("max_error_rate", self.max_error_rate, least=0, most=1)
        check_integer("min_errors", self.min_errors, least=1)
        check_flag("even", self.even)
        if self.world_size is not None:
            check_integer("world_size", self.world_size, least=1)
        if self.rank is not None:
            check_integer("rank", self.rank, least=0, most=(self.world_size or float("inf")) - 1)
        check_integer("window_rows", self.window_rows, least=1)
        check_pad_values(self.pad_values)


def checked(settings: Mapping[str, Any]) -> Options:
    for name in settings:
        check_choice("option", name, [option.name for option in fields(Options)])
    return Options(**settings)


def combined(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """The options given to either of two pipelines that are to become one."""
    for name in first:
        if name in second and first[name] != second[name]:
            raise ConfigError(
                f"the pipelines disagree on the option {name}: {first[name]!r} and {second[name]!r}. "
                "Set it once, on the combined pipeline"
            )
    return {**first, **second}
