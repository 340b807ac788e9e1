"""YAML that people type."""

from __future__ import annotations

import os
import re
from typing import Any

import yaml

from asrdata.errors import ConfigError
from asrdata.validation import check_characters

MAX_VALUES = 1_000_000
"""Counting every use of an alias."""
_AS_TYPED: dict[str, tuple[str, ...]] = dict.fromkeys(("exclude", "ids"), ("bool", "int", "float", "timestamp"))
_AS_TYPED |= dict.fromkeys(("lang", "language", "source_lang", "target_lang"), ("bool",))
"""YAML 1.1 reads the id 0013 as 11, the id 19_198 as 19198, and Norwegian, `no`, as false."""


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep the last, and keeps names and ids as typed."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
                _keep_as_typed(key, ("bool",))
                _keep_as_typed(value, _AS_TYPED.get(key.value, ()))
        return node


def _keep_as_typed(node: yaml.Node, kinds: tuple[str, ...]) -> None:
    """Make text of a value of one of these kinds, or of such items of a list."""
    for each in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        if each.tag.rpartition(":")[2] in kinds:
            each.tag = yaml.SafeLoader.DEFAULT_SCALAR_TAG


# YAML 1.1 reads 1e3 as a string; its writers mean a number.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), "-+0123456789")


def read_yaml(path: str | os.PathLike[str]) -> Any:
    """A syntax error names the file and the line."""
    try:
        with open(path, "rb") as file:
            return parse_yaml(file)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def parse_yaml(source: Any) -> Any:
    try:
        document = yaml.load(source, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        hint = "\nA value that holds { or }, such as a pattern or a ${variable}, needs quotes."
        raise ConfigError(f"not valid YAML: {error}{hint if re.search('[{}]', str(error)) else ''}") from None
    pending = [document]
    for _ in range(MAX_VALUES):
        if isinstance(value := pending.pop(), str):
            check_characters(value)
        pending += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if not pending:
            return document
        if len(pending) > MAX_VALUES:
            break
    raise ConfigError(f"its aliases expand beyond the limit of {MAX_VALUES:,} values")
