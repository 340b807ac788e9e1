"""Finding the dataset section in a NeMo config, as plain dicts and lists."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import Any

from asrdata.errors import ConfigError, unknown
from asrdata.storage.yaml_file import read_yaml

Config = dict[str, Any]

_REFERENCE = re.compile(r"\$\{([^{}]*)\}")
_MAX_DEPTH = 50
_MAX_CHARACTERS = 1 << 20


def read_section(source: object, section: str, overrides: Mapping[str, Any]) -> tuple[Config, bool]:
    """The section, and whether the document was only an `input_cfg` list."""
    root = read_yaml(source) if isinstance(source, str | PathLike) else source
    if is_list := isinstance(root, Sequence) and not isinstance(root, str):
        root = {"input_cfg": root}
    if not isinstance(root, Mapping):
        raise ConfigError("it holds neither a dataset section nor an input_cfg list")
    holder = next((h for h in (root, root.get("model")) if isinstance(h, Mapping) and section in h), None)
    if holder is None and not {"input_cfg", "manifest_filepath", "cuts_path", "shar_path"} & {*root, *overrides}:
        model = root.get("model")
        raise unknown("section", section, map(str, [*root, *(model if isinstance(model, Mapping) else ())]))
    found = root if holder is None else holder[section]
    if not isinstance(found, Mapping):
        raise ConfigError(f"{section} is not a mapping")
    keys = {key: found[key] for key in found if key not in overrides} | dict(overrides)
    return resolved(keys, root), is_list


def resolved(value: Any, root: Any, key: str = "", depth: int = 0) -> Any:
    """With OmegaConf's `${a.b}` references followed. A key with no value is left out."""
    if depth > _MAX_DEPTH:
        raise ConfigError(f"{key} refers to itself, or is nested beyond the limit of {_MAX_DEPTH}")
    if isinstance(value, Mapping):
        items = ((str(name), resolved(item, root, str(name), depth + 1)) for name, item in value.items())
        return {name: item for name, item in items if item is not None or key == "tags"}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [resolved(item, root, key, depth + 1) for item in value]
    if not isinstance(value, str):
        return fspath(value) if isinstance(value, PathLike) else value
    if value == "???":
        raise ConfigError(f"{key} has no value yet: give it one, as with overrides={{{key!r}: ...}}")
    if value.startswith("pipe:"):  # where ${...} is the shell's
        return value
    if whole := _REFERENCE.fullmatch(value):
        return resolved(_look_up(root, whole[1], key), root, key, depth + 1)
    text = _REFERENCE.sub(lambda match: str(resolved(match[0], root, key, depth + 1)), value)
    if len(text) > max(len(value), _MAX_CHARACTERS):
        raise ConfigError(f"{key} expands beyond the limit of {_MAX_CHARACTERS:,} characters")
    return text


def _look_up(node: Any, reference: str, key: str) -> Any:
    for name in reference.split("."):
        if not isinstance(node, Mapping) or name not in node:
            raise ConfigError(f"{key} refers to ${{{reference}}}, which is not in this file; give it in overrides")
        node = node[name]
    return node
