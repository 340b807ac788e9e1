"""A recipe's variables, and its relative paths."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sized
from typing import Any, TypeVar

from asrdata.errors import ConfigError, unknown
from asrdata.storage.patterns import rooted
from asrdata.validation import check_choice

MAX_VALUES = 100_000
"""That variables may stand for in one recipe, counting every use."""
MAX_CHARACTERS = 50_000_000
"""Of all the text that is read and made in filling one recipe."""
MAX_DEPTH = 100
"""Of variables, lists and mappings within each other."""
_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)\}")
_T = TypeVar("_T")


class Variables:
    def __init__(self, folder: str, declared: dict[Any, Any], overrides: Mapping[str, Any]) -> None:
        for name in overrides:
            check_choice("variable", name, list(map(str, declared)))
        self._folder, self._overrides, self._values = folder, overrides, declared | dict(overrides)
        self._values_made = self._characters = 0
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

    def filled(self, value: object, depth: int = 0) -> Any:
        """The value with each `${name}` replaced. One that stands alone keeps its type, and `$${` gives `${`."""
        if depth > MAX_DEPTH:
            raise self._beyond(f"{MAX_DEPTH} levels of variables, lists and mappings")
        self._count(value)
        if isinstance(value, list | tuple):
            return type(value)([self.filled(item, depth + 1) for item in value])
        if isinstance(value, dict):
            return {self._count(key): self.filled(item, depth + 1) for key, item in value.items()}
        if not isinstance(value, str):
            return value
        if (alone := _VARIABLE.fullmatch(value)) and alone[1]:
            return self._variable(alone[1], depth)

        def text(match: re.Match[str]) -> str:
            return self._count(str(self._variable(match[1], depth))) if match[1] else "${"

        return _VARIABLE.sub(text, value)

    def _variable(self, name: str, depth: int) -> Any:
        """A variable's value. It is filled anew at each use, so that each use counts towards the limits."""
        if name not in self._values:
            raise unknown("variable", name, map(str, self._values))
        if name in self._overrides:
            self._count(str(self._values[name]))
            return self._values[name]
        if self._values[name] is None:
            raise ConfigError(f"the variable {name!r} has no default: give it a value, as with {name}=...")
        if name in self._resolving:
            raise ConfigError(f"the variable {name!r} is defined by itself")
        self._resolving.append(name)
        value = self.filled(self._values[name], depth + 1)
        self._resolving.pop()
        return value

    def _count(self, value: _T) -> _T:
        """Count a value towards the limits, and return it."""
        self._values_made += bool(self._resolving)
        self._characters += len(value) if isinstance(value, Sized) else 0
        if self._values_made > MAX_VALUES:
            raise self._beyond(f"{MAX_VALUES:,} values")
        if self._characters > MAX_CHARACTERS:
            raise self._beyond(f"{MAX_CHARACTERS:,} characters")
        return value

    def _beyond(self, limit: str) -> ConfigError:
        what = f"the variable {self._resolving[0]!r}" if self._resolving else "the recipe"
        return ConfigError(f"{what} expands beyond the limit of {limit}")
