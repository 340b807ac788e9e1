"""A pipeline's options. `Pipeline.options` documents them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal

from msgspec import Meta

from asrdata.engine.seed import RandomSeed
from asrdata.errors import ConfigError, DataError
from asrdata.model.account import Account
from asrdata.model.batch import check_pad_values
from asrdata.storage.settings import StorageSettings
from asrdata.validation import Count, Flag, Share, check_choice, check_integer

MAX_LANES = 1 << 16


@dataclass(frozen=True)
class Options(StorageSettings):
    seed: int | RandomSeed = 0
    on_error: Literal["raise", "skip"] = "raise"
    max_error_rate: Share = 0.1
    min_errors: Count = 100
    even: Flag = True
    rank: int | None = None
    world_size: Count | None = None
    window_rows: Count | None = None
    lanes: Annotated[int, Meta(ge=1, le=MAX_LANES)] | None = None
    allow_changes: Flag = False
    pad_values: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.seed, RandomSeed):
            check_integer('seed, unless it is "random",', self.seed)
        if self.rank is not None:
            check_integer("rank", self.rank, least=0, most=(self.world_size or float("inf")) - 1)
        check_pad_values(self.pad_values)

    def account(self, *, plans_for_nodes: bool = False) -> Account:
        return Account(self.on_error == "skip", plans_for_nodes)

    def check_errors(self, failures: int, rate: float, detail: str) -> None:
        """The ceiling on skipped errors, for training and for jobs alike. `rate` is their share of the rows seen."""
        if failures >= self.min_errors and round(rate, 9) > self.max_error_rate:
            raise DataError(
                f"too many errors: {failures:,}, or {rate:.0%} of the rows seen, where max_error_rate is "
                f"{self.max_error_rate:g}. {detail}"
            )


def changed(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The options given so far, with more."""
    for name in changes:
        check_choice("option", name, [option.name for option in fields(Options) if option.init])
    return {**settings, **changes, **({"seed": RandomSeed()} if changes.get("seed") == "random" else {})}


def combined(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """The options given to either of two pipelines that are to become one."""
    for name, value in first.items():
        other = second.get(name, value)
        if value != other and not (isinstance(value, RandomSeed) and isinstance(other, RandomSeed)):
            values = "" if name == "storage_options" else f": {value!r} and {other!r}"  # those may be secrets
            raise ConfigError(
                f"the pipelines disagree on the option {name}{values}. Set it once, on the combined pipeline"
            )
    return {**first, **second}
