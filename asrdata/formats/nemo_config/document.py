"""Finding the dataset section in a NeMo config, as plain dicts and lists."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from os import PathLike, fspath
from typing import Any

from cytoolz import dissoc, valfilter

from asrdata.errors import ConfigError, listing, unknown
from asrdata.formats.nemo_config.keys import IGNORED_KEYS, MODEL_PROMPT, Config
from asrdata.storage.yaml_file import read_yaml
from asrdata.validation import check_choice

_REFERENCE = re.compile(r"\$\{([^{}]*)\}")
_MAX_DEPTH = 50
_MAX_CHARACTERS = 1 << 20
_SIGNS_OF_SECTION = {"input_cfg", "manifest_filepath", "cuts_path", "shar_path", "datasets", "ds_item", "multi_config"}
_MULTI_CONFIG_KEYS = ("seed", "shard_seed", "shuffle", "metadata_only", "force_finite")
"""The keys that a `multi_config` section sets for all its configs, over their own."""


def read_section(source: object, section: str, overrides: Mapping[str, Any]) -> Config:
    root = read_yaml(source) if isinstance(source, str | PathLike) else source
    if isinstance(root, Sequence) and not isinstance(root, str):
        root = {"input_cfg": root}
    if not isinstance(root, Mapping):
        raise ConfigError("it holds neither a dataset section nor an input_cfg list")
    holders = [each for each in (root, root.get("model"), root.get("data")) if isinstance(each, Mapping)]
    names = [str(name) for holder in holders for name in holder]
    section, _, member = (section, "", "") if section in names else section.partition(".")
    holder = next((each for each in holders if section in each), None)
    if holder is None and _SIGNS_OF_SECTION.isdisjoint([*root, *overrides]):
        raise unknown("section", section, names)
    found = root if holder is None else holder[section]
    if not isinstance(found, Mapping):
        raise ConfigError(f"{section} is not a mapping")
    above = (root,) if holder is None else (root, found) if holder is root else (root, holder, found)
    keys = _present(_chosen(_present(found, overrides), section, member), overrides)
    if holder is not None and holder is root.get("data"):  # as the data module of NeMo's speechlm2 reads it
        keys = {"use_lhotse": True} | keys | ({} if section == "train_ds" else {"force_finite": True})
    keys = _overridden(keys, overrides)
    prompt = keys.pop("prompt_format", None)
    config = dict(resolved(keys, above))
    if prompt is not None:
        config["prompt_format"] = "???"
        with suppress(ConfigError):  # the model's prompt may be chosen later, since the data does without it
            config["prompt_format"] = resolved(prompt, above)
    if found is not root and "prompt_format" not in overrides and any(map(_has_prompt, holders)):
        config[MODEL_PROMPT] = True
    return {key: value for key, value in config.items() if value is not None}


def _has_prompt(holder: Mapping[str, Any]) -> bool:
    """In OmegaConf, a key whose value is `???` is listed, but is not `in` its mapping."""
    return "prompt_format" in list(holder) and holder.get("prompt_format", "???") is not None


def _overridden(keys: Config, overrides: Mapping[str, Any]) -> Config:
    """A name with dots, such as `input_cfg.0.cuts_path`, leads to a key further down."""
    keys = dict(keys)
    for name, value in overrides.items():
        first, *below = str(name).split(".")
        if below and first in keys:
            keys[first] = _with_value(keys[first], below, value, name)
        else:
            keys[name] = value
    return keys


def _with_value(node: Any, path: list[str], value: Any, name: str) -> Any:
    """A copy. The value that is replaced is never asked for, since OmegaConf fails on `???`."""
    if not path:
        return value
    step, *rest = path
    if isinstance(node, Mapping):
        inner = _with_value(node.get(step, {}) if rest else None, rest, value, name)
        return {key: node[key] for key in node if key != step} | {step: inner}
    if isinstance(node, Sequence) and not isinstance(node, str) and step in map(str, range(len(node))):
        return [_with_value(each, rest, value, name) if str(n) == step else each for n, each in enumerate(node)]
    raise ConfigError(f"the override {name!r} leads nowhere: there is no {step!r} in {node!r:.80}")


def _present(keys: Mapping[str, Any], overrides: Mapping[str, Any]) -> Config:
    """The keys that count. The values of the others are never asked for, since OmegaConf may fail on them."""
    return {key: keys[key] for key in keys if key not in overrides and key not in IGNORED_KEYS}


def _chosen(keys: Config, section: str, name: str) -> Mapping[str, Any]:
    """Of a section that describes several loaders, the keys of the one with that name, or of the only one."""
    members = _members(keys)
    if name:
        check_choice(f"dataset of {section}", name, members)
        return members[name]
    if len(members) > 1:
        example = f"{section}.{next(iter(members))}"
        raise ConfigError(f"{section} has the datasets {listing(members)}: choose one, as with section={example!r}")
    return next(iter(members.values()), keys)


def _members(keys: Config) -> dict[str, Mapping[str, Any]]:
    """By name, the loaders of a section that has several. Each of NeMo's three forms inherits in its own way."""
    if isinstance(datasets := keys.get("datasets"), Mapping) and _are_mappings(datasets.values()):
        return {str(name): ChainMap(own, dissoc(keys, "datasets")) for name, own in datasets.items()}
    if isinstance(items := keys.get("ds_item"), Sequence) and _are_mappings(items):
        return {str(own.get("name", number)): own for number, own in enumerate(items)}
    if keys.get("multi_config"):
        configs: Config = valfilter(lambda value: isinstance(value, Mapping), keys)
        shared = {"use_lhotse": True} | {key: keys.get(key) for key in _MULTI_CONFIG_KEYS}
        return {name: ChainMap(shared, own) for name, own in configs.items()}
    return {}


def _are_mappings(items: Iterable[object]) -> bool:
    return all(isinstance(item, Mapping) for item in items)


def resolved(value: Any, above: tuple[Any, ...], key: str = "", depth: int = 0) -> Any:
    """Replace OmegaConf's `${a.b}` references by their values. A key with no value is left out.

    `above` leads from the document to the section, for references that begin with dots. `key` is the value's place.
    """
    if depth > _MAX_DEPTH:
        raise ConfigError(f"{key} refers to itself, or is nested beyond the limit of {_MAX_DEPTH}")
    if isinstance(value, Mapping):
        items = ((str(name), resolved(item, above, _below(key, name), depth + 1)) for name, item in value.items())
        return {name: item for name, item in items if item is not None or key.rpartition(".")[2] == "tags"}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [resolved(item, above, _below(key, number), depth + 1) for number, item in enumerate(value)]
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


def _below(key: str, name: object) -> str:
    return f"{key}.{name}" if key else str(name)


def _look_up(above: tuple[Any, ...], reference: str, key: str) -> Any:
    dots = len(reference) - len(reference.lstrip("."))
    node = above[-dots] if dots <= len(above) else None
    for name in reference[dots:].split("."):
        if not isinstance(node, Mapping) or name not in node:
            raise ConfigError(f"{key} refers to ${{{reference}}}, which is not in this file; give it in overrides")
        node = node[name]
    return node
