"""The arguments of `table`."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

from asrdata.errors import ConfigError
from asrdata.formats.shared.peek import call
from asrdata.formats.shared.spans import Unit
from asrdata.formats.shared.table import Column, check_column, check_separator
from asrdata.storage.table import check_encoding
from asrdata.validation import Checked, Flag

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
ROLES = ("audio", "text", "offset", "duration", "end", "language", "speaker", "id")


@dataclass(frozen=True)
class TableOptions(Checked):
    audio: Column = None
    text: Column = None
    offset: Column = None
    duration: Column = None
    end: Column = None
    unit: Unit | None = None
    language: Column = None
    speaker: Column = None
    id: Column = None
    separator: str | None = None
    header: Flag | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        super().__post_init__()
        for role, column in self.columns():
            check_column(role, column, self.header)
        if self.duration is not None and self.end is not None:
            raise ConfigError("give duration or end, not both")
        check_separator(self.separator)
        check_encoding(self.encoding)

    @property
    def template(self) -> str | None:
        return self.audio if isinstance(self.audio, str) and PLACEHOLDER.search(self.audio) else None

    def columns(self) -> list[tuple[str, str | int]]:
        """The columns that are named, each with its role. A template may name several."""
        named = [(role, getattr(self, role)) for role in ROLES if role != "audio" or not self.template]
        named += [("audio", as_column(each)) for each in PLACEHOLDER.findall(self.template or "")]
        return [(role, column) for role, column in named if column is not None]

    def call(self, path: str, **changes: Any) -> str:
        """The call of `table` with these arguments and some more, for a message."""
        given = {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if getattr(self, f.name) != f.default}
        return call("table", path, **(given | changes))


def as_column(key: str) -> str | int:
    return int(key) if key.isdecimal() else key
