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
_LANGUAGE_KEYS = "lang", "language", "source_lang", "target_lang"
_ID_KEYS = "exclude", "ids"
_BOOL, _INT, _TYPED_INT = "tag:yaml.org,2002:bool", "tag:yaml.org,2002:int", "!typed"


class TypedInt(int):
    """A number that may be meant as an id. YAML 1.1 reads 0013 as 11, and 19_198 as 19198."""

    typed: str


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
                _retag(key, value)
        return node

    def construct_typed_int(self, node: yaml.ScalarNode) -> int:
        if str(number := self.construct_yaml_int(node)) == node.value:
            return number
        (result := TypedInt(number)).typed = node.value
        return result


def _retag(key: yaml.ScalarNode, value: yaml.Node) -> None:
    """YAML 1.1 reads `no` as false, but as a key or a language it is Norwegian."""
    if key.tag == _BOOL and key.value.lower() not in ("true", "false"):
        key.tag = _Loader.DEFAULT_SCALAR_TAG
    for each in value.value if isinstance(value, yaml.SequenceNode) else [value]:
        if key.value in _LANGUAGE_KEYS and each.tag == _BOOL and each.value.lower() == "no":
            each.tag = _Loader.DEFAULT_SCALAR_TAG
        elif key.value in _ID_KEYS and each.tag == _INT:
            each.tag = _TYPED_INT


_Loader.add_constructor(_TYPED_INT, _Loader.construct_typed_int)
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
