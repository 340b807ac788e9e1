"""A recipe's variables, and its relative paths."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from asrdata.errors import ConfigError
from asrdata.storage.patterns import rooted
from asrdata.validation import check_choice

_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)\}")


class Variables:
    def __init__(self, folder: str, declared: dict[Any, Any], overrides: Mapping[str, Any]) -> None:
        for name in overrides:
            check_choice("variable", name, list(map(str, declared)))
        self._folder, self._overrides, self._values = folder, overrides, declared | dict(overrides)
        self._resolved: dict[str, Any] = {}
        self._resolving: list[str] = []

    def path(self, value: object) -> Any:
        """A relative path starts at the recipe's folder, unless its start comes from the caller."""
        if isinstance(value, list):
            return list(map(self.path, value))
        filled = self.filled(value)
        return filled if self._starts_with_override(value) else rooted(self._folder, filled)

    def _starts_with_override(self, value: object) -> bool:
        start = _VARIABLE.match(value) if isinstance(value, str) else None
        return bool(
            start and start[1] and (start[1] in self._overrides or self._starts_with_override(self._values[start[1]]))
        )

    def filled(self, value: object) -> Any:
        """With each `${name}` replaced. One that stands alone keeps its type, and `$${` gives `${`."""
        if isinstance(value, list):
            return list(map(self.filled, value))
        if isinstance(value, dict):
            return {key: self.filled(item) for key, item in value.items()}
        if not isinstance(value, str):
            return value
        if (alone := _VARIABLE.fullmatch(value)) and alone[1]:
            return self._variable(alone[1])
        return _VARIABLE.sub(lambda match: str(self._variable(match[1])) if match[1] else "${", value)

    def _variable(self, name: str) -> Any:
        check_choice("variable", name, list(map(str, self._values)))
        if self._values[name] is None and name not in self._overrides:
            raise ConfigError(f"the variable {name!r} has no default: give it a value, as with {name}=...")
        if name in self._overrides:
            return self._values[name]
        if name in self._resolving:
            raise ConfigError(f"the variable {name!r} is defined by itself")
        self._resolving.append(name)
        if name not in self._resolved:
            self._resolved[name] = self.filled(self._values[name])
        self._resolving.pop()
        return self._resolved[name]
