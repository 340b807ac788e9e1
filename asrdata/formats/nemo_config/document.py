"""Finding the dataset section in a NeMo config, as plain dicts and lists."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import Any

from asrdata.errors import ConfigError, unknown
from asrdata.formats.nemo_config.keys import IGNORED_KEYS, Config
from asrdata.storage.yaml_file import read_yaml

_REFERENCE = re.compile(r"\$\{([^{}]*)\}")
_MAX_DEPTH = 50
_MAX_CHARACTERS = 1 << 20


def read_section(source: object, section: str, overrides: Mapping[str, Any]) -> Config:
    root = read_yaml(source) if isinstance(source, str | PathLike) else source
    if isinstance(root, Sequence) and not isinstance(root, str):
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
    keys = {key: found[key] for key in found if key not in overrides and key not in IGNORED_KEYS} | dict(overrides)
    above = (root,) if holder is None else (root, found) if holder is root else (root, holder, found)
    return dict(resolved(keys, above))


def resolved(value: Any, above: tuple[Any, ...], key: str = "", depth: int = 0) -> Any:
    """Replace OmegaConf's `${a.b}` references by their values. A key with no value is left out.

    `above` leads from the document to the section, for references that begin with dots.
    """
    if depth > _MAX_DEPTH:
        raise ConfigError(f"{key} refers to itself, or is nested beyond the limit of {_MAX_DEPTH}")
    if isinstance(value, Mapping):
        items = ((str(name), resolved(item, above, str(name), depth + 1)) for name, item in value.items())
        return {name: item for name, item in items if item is not None or key == "tags"}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [resolved(item, above, key, depth + 1) for item in value]
    if not isinstance(value, str):
        return fspath(value) if isinstance(value, PathLike) else value
    if value == "???":
        raise ConfigError(f"{key} has no value yet: give it one, as with overrides={{{key!r}: ...}}")
    if value.startswith("pipe:"):  # where ${...} is the shell's
        return value
    if whole := _REFERENCE.fullmatch(value):
        return resolved(_look_up(above, whole[1], key), above, key, depth + 1)
    text = _REFERENCE.sub(lambda match: str(resolved(match[0], above, key, depth + 1)), value)
    if len(text) > max(len(value), _MAX_CHARACTERS):
        raise ConfigError(f"{key} expands beyond the limit of {_MAX_CHARACTERS:,} characters")
    return text


def _look_up(above: tuple[Any, ...], reference: str, key: str) -> Any:
    dots = len(reference) - len(reference.lstrip("."))
    node = above[-dots] if dots <= len(above) else None
    for name in reference[dots:].split("."):
        if not isinstance(node, Mapping) or name not in node:
            raise ConfigError(f"{key} refers to ${{{reference}}}, which is not in this file; give it in overrides")
        node = node[name]
    return node
