"""Recipes: a pipeline in YAML."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError
from asrdata.formats.corpus import corpus
from asrdata.formats.fields.lists import names_files
from asrdata.jobs.cache import cached
from asrdata.model.registry import SOURCES, STAGES, Registry
from asrdata.recipe.steps import Cache, Selection
from asrdata.recipe.variables import Variables
from asrdata.storage.settings import StorageSettings
from asrdata.storage.yaml_file import read_yaml
from asrdata.validation import check_choice, check_flag, check_path

_SECTIONS = ("variables", "source", "stages", "options", "repeat")
_PATH_ARGUMENTS = ("manifest", "tars", "table", "csvs", "root", "path", "paths", "words", "alphabet", "sentencepiece")


def read_source(path: str | os.PathLike[str], variables: Mapping[str, Any]) -> Pipeline:
    """The pipeline of a recipe, up to its cache if it has one; or the corpus at `path`."""
    check_path("path", path)
    if Path(path).suffix.lower() in (".yaml", ".yml"):
        return read_recipe(path, variables, up_to_cache=True)[0]
    if variables:
        raise ConfigError(f"{path} is no recipe, so it takes no variables")
    return corpus(path)


def from_yaml(path: str | os.PathLike[str], variables: Mapping[str, Any] | None = None) -> Pipeline:
    """Build the pipeline that a recipe describes.

    A recipe is a YAML file with a source, stages and options; the manual's page "Recipes" has the format. It never
    imports code, so call `register_stage` or `register_source` for your own names first. If the recipe has a `cache`
    that is not current, this call builds it. A misspelt name, argument, option or variable is a `ConfigError` at once,
    which gives the nearest valid one.

    Args:
        path: The YAML file.
        variables: Values for the recipe's variables, in place of the defaults that it declares.

    Examples:
        ```python
        train = ad.from_yaml("recipe.yaml")
        print(next(iter(train)).features.shape)
        ```

        With variables:

        ```py
        variables = {"manifest": "tarred_audio_manifest.json", "tars": "audio_{0..511}.tar"}
        train = ad.from_yaml("recipes/nemo_tarred.yaml", variables)
        ```
    """
    return read_recipe(path, variables or {})[0]


def read_recipe(
    path: str | os.PathLike[str], variables: Mapping[str, Any], *, up_to_cache: bool = False, before: str | None = None
) -> tuple[Pipeline, str | None]:
    """The pipeline, or only the part that its cache holds; and the cache's path, if it names one.

    `before` leaves out the last stage of that name and all after it, which need not be ready to build.
    """
    try:
        return _Builder(os.path.dirname(os.fspath(path)), read_yaml(path), variables).pipeline(up_to_cache, before)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


class _Builder:
    def __init__(self, folder: str, recipe: object, overrides: Mapping[str, Any]) -> None:
        self._recipe = _mapping("a recipe", recipe)
        for section in self._recipe:
            check_choice("section", section, _SECTIONS)
        self._variables = Variables(folder, _mapping("variables", self._recipe.get("variables")), overrides)
        self._storage_options: dict[str, Any] = {}

    def pipeline(self, up_to_cache: bool, before: str | None) -> tuple[Pipeline, str | None]:
        options = _mapping("options", self._variables.filled(self._recipe.get("options")))
        if options.get("cache_dir"):
            options["cache_dir"] = self._variables.path(self._recipe["options"]["cache_dir"])
        self._storage_options = {f.name: options[f.name] for f in fields(StorageSettings) if f.name in options}
        repeat = self._variables.filled(self._recipe.get("repeat", False))
        check_flag("repeat", repeat)
        stages = self._stages(self._recipe.get("stages"), before)  # all are checked before a cache is built
        pipeline = self._source(self._recipe.get("source")).options(**{str(k): v for k, v in options.items()})
        pipeline, cache = self._chained(pipeline, stages, up_to_cache)
        return pipeline.repeat() if repeat else pipeline, cache

    def _chained(self, pipeline: Pipeline, stages: list[Any], up_to_cache: bool = False) -> tuple[Pipeline, str | None]:
        path = None
        for stage in stages:
            if isinstance(stage, Selection):  # it reads the corpus now, and a member does not have the options yet
                pipeline = stage.of(pipeline.options(**self._storage_options))
            elif not isinstance(stage, Cache):
                pipeline = pipeline.then(stage)
            elif up_to_cache:
                return pipeline, stage.path
            else:
                pipeline, path = cached(pipeline, stage.path, num_workers=stage.num_workers), stage.path
        return pipeline, path

    def _source(self, entry: object) -> Pipeline:
        if not entry:
            raise ConfigError(f"it needs a source, one of: {', '.join(SOURCES.all())}")
        if isinstance(entry, list):
            return functools.reduce(Pipeline.__add__, map(self._source, entry))
        if isinstance(entry, dict) and "source" in entry:  # a member of a mix or chain, with stages of its own
            for key in entry:
                check_choice("section of a member", key, ("source", "stages"))
            return self._chained(self._source(entry["source"]), self._stages(entry.get("stages")))[0]
        made = self._call(SOURCES, entry)
        return made if isinstance(made, Pipeline) else Pipeline(made)

    def _stages(self, entries: object, before: str | None = None) -> list[Any]:
        if not isinstance(entries, list | None):
            raise ConfigError("stages is a list, with a dash before each stage")
        entries = entries or []
        named = (n for n, entry in enumerate(entries) if before in (entry if isinstance(entry, dict) else [entry]))
        end = max(named, default=None) if before else None
        return [self._call(STAGES, entry) for entry in entries[:end]]

    def _call(self, registry: Registry, entry: object) -> Any:
        """Build `name`, `name: {arguments}` or `name: first argument`."""
        kind, table = registry.kind, registry.all()
        if not isinstance(entry, str) and not (isinstance(entry, dict) and len(entry) == 1):
            raise ConfigError(f"a {kind} is a name, or one name with its arguments indented below; got {entry!r:.200}")
        name, given = (entry, None) if isinstance(entry, str) else next(iter(entry.items()))
        check_choice(kind, name, table)
        factory = table[name]
        is_stage_itself = inspect.isgeneratorfunction(factory)
        parameters = list(inspect.signature(factory).parameters.values())
        if is_stage_itself:
            parameters = parameters[1:]  # the first takes the samples
        try:
            arguments = dict(_bind(parameters, given))
            for key, value in arguments.items():
                is_plain = name in registry.users and not (registry is SOURCES and key in _PATH_ARGUMENTS)
                arguments[key] = self._variables.filled(value) if is_plain else self._argument(key, value)
            return functools.partial(factory, **arguments) if is_stage_itself else factory(**arguments)
        except ConfigError as error:
            raise ConfigError(f"{name}: {error}") from None

    def _argument(self, name: str, value: object) -> Any:
        if name in _PATH_ARGUMENTS:
            return self._variables.path(value)
        if name == "model" and isinstance(value, str) and value in STAGES.users:
            return STAGES.users[value]
        if name in ("tokenizer", "model"):  # a path if there is such a file, else a name on the hub
            path = self._variables.path(value)
            return path if os.path.exists(str(path)) else self._variables.filled(value)
        if name == "pipelines":
            if isinstance(value, dict):
                return {str(key): self._source(each) for key, each in value.items()}
            if not isinstance(value, list):
                raise ConfigError("pipelines is a list of sources, or a mapping of names to sources")
            return list(map(self._source, value))
        if name in ("noise", "impulse_responses"):
            return corpus(self._variables.path(value)) if isinstance(value, str) else self._source(value)
        if name == "ids" and names_files(self._variables.filled(value)):
            return self._variables.path(value)
        if name == "fn":
            check_choice("registered function", value := self._variables.filled(value), STAGES.users)
            return STAGES.users[str(value)]
        return self._variables.filled(value)


def _bind(parameters: list[inspect.Parameter], given: object) -> dict[str, Any]:
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) and p.name[0] != "_"]
    if given is not None and not isinstance(given, dict):
        if not named:
            raise ConfigError(f"it takes no argument, but got {given!r}")
        given = {named[0].name: given}
    arguments = _mapping("arguments", given)
    if not any(p.kind is p.VAR_KEYWORD for p in parameters):
        for name in arguments:
            check_choice("argument", name, [p.name for p in named])
    if missing := [p.name for p in named if p.default is p.empty and p.name not in arguments]:
        raise ConfigError(f"it needs the argument {missing[0]!r}")
    return arguments


def _mapping(what: str, value: object) -> dict[Any, Any]:
    if not isinstance(value, dict | None):
        raise ConfigError(f"{what} must be a mapping of names to values, not {value!r:.80}")
    return value or {}
