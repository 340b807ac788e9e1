"""The corpora of a NeMo config: manifests, bucket lists and `input_cfg` trees."""

from __future__ import annotations

import functools
import itertools
import os
import warnings
from typing import Any, NamedTuple

from asrdata.engine import Pipeline, mix
from asrdata.errors import ConfigError, listing
from asrdata.formats.hf_parquet import hf_parquet
from asrdata.formats.lhotse import lhotse_cuts, lhotse_shar
from asrdata.formats.nemo import nemo, nemo_tarred
from asrdata.formats.nemo_config.conversations import FROM_CLIPS, OWN_KEYS, Conversations
from asrdata.formats.nemo_config.document import resolved
from asrdata.formats.nemo_config.keys import INHERITED_KEYS, SOURCE_KEYS, Config, checked, has_weight, is_for_lhotse
from asrdata.formats.nemo_config.stages import KeepInFields, LanguageFrom
from asrdata.model.stage import Stage
from asrdata.stages.attach import AttachLines, AttachRandomLine, Tag
from asrdata.stages.shuffle import Shuffle
from asrdata.storage.locations import is_local, is_pipe
from asrdata.storage.patterns import expand_shards, rooted, split_at_commas
from asrdata.storage.yaml_file import read_yaml
from asrdata.validation import check_choice, check_number

_MAX_DEPTH = 20
_TYPES = ("nemo", "nemo_tarred", "lhotse", "lhotse_shar", "parquet", "group", FROM_CLIPS, *OWN_KEYS)
_PATH_KEYS = ("shar_path", "cuts_path", "manifest_filepath", "paths")


class _Parent(NamedTuple):
    """What an entry inherits from the list or file that holds it."""

    file: str | None
    inherited: Config
    depth: int = 0
    temperatures: tuple[float, ...] = ()
    """For the weights of its own list, and then for those of each level below."""
    as_conversations: bool = False
    """Whether its clips become conversations."""


class Sources:
    def __init__(self, section: Config, file: str | os.PathLike[str] | None, allow_pipes: bool) -> None:
        self._section, self._file, self._allow_pipes = section, file and os.fspath(file), allow_pipes
        self._classic = not is_for_lhotse(section) and not {"use_lhotse", "is_tarred"}.isdisjoint(section)
        self._finite = self._classic or section.get("force_finite", False) or section.get("metadata_only", False)
        self._repeats, self._levels = False, 0
        self._has_clips = False
        self.has_cuts, self.conversations = False, Conversations()

    def pipeline(self) -> Pipeline:
        section = {key: value for key, value in self._section.items() if key in SOURCE_KEYS}
        needs_tars = self._section.get("is_tarred") and not self._section.get("use_lhotse")
        if needs_tars and {"tarred_audio_filepaths", "input_cfg", "shar_path"}.isdisjoint(section):
            raise ConfigError("is_tarred is true, but there are no tarred_audio_filepaths")
        if self._classic and self._section.get("is_tarred") is False:
            section.pop("tarred_audio_filepaths", None)
        pipeline = self._entry(section, _Parent(self._file or None, {}))
        if self._has_clips and self.conversations.found:
            raise ConfigError(f"a batch cannot hold both clips and conversations: give the clips the type {FROM_CLIPS}")
        if isinstance(given := section.get("reweight_temperature"), list) and self._levels not in (0, len(given)):
            raise ConfigError(
                f"reweight_temperature must be one number, or one for each of the {self._levels} level(s) of input_cfg"
            )
        pipeline = pipeline.options(allow_pipes=True) if self._allow_pipes else pipeline
        return pipeline.repeat() if self._repeats and not self._finite else pipeline

    def _entry(self, entry: Config, above: _Parent) -> Pipeline:
        if above.depth > _MAX_DEPTH:
            raise ConfigError(f"input_cfg includes itself, or is nested beyond the limit of {_MAX_DEPTH}")
        if above.depth and entry.get("metadata_only", False) > self._section.get("metadata_only", False):
            raise ConfigError("metadata_only is not supported on a single source; set it for the whole section")
        inherited = above.inherited | {key: entry[key] for key in INHERITED_KEYS & set(entry)}
        own = entry.get("reweight_temperature")
        temperatures = above.temperatures[1:] if own is None else _temperatures(own)
        kind = entry.get("type") if above.depth else None
        parent = _Parent(
            above.file, inherited, above.depth + 1, temperatures, above.as_conversations or kind == FROM_CLIPS
        )
        if kind in OWN_KEYS:
            self._repeats = True
            corpus = self.conversations.read(entry, inherited, lambda pattern: self._paths(pattern, parent))
            pipeline = self._with_options(corpus, parent)
        elif "input_cfg" in entry:
            pipeline = self._group(entry["input_cfg"], parent)
        else:
            self._has_clips |= not parent.as_conversations
            pipeline = self._manifests(entry, parent)
        if not isinstance(fields := entry.get("extra_fields", []), list):
            raise ConfigError("extra_fields must be a list")
        pipeline = pipeline.then(*(self._extra_field(field, parent) for field in fields))
        pipeline = pipeline.then(Tag(entry["tags"])) if entry.get("tags") else pipeline
        return self.conversations.from_clips(pipeline, inherited) if kind == FROM_CLIPS else pipeline

    def _group(self, entries: Any, parent: _Parent) -> Pipeline:
        self._levels = max(self._levels, parent.depth)
        if isinstance(entries, str):
            parent = parent._replace(file=(file := self._paths(entries, parent)))
            entries = resolved(document := read_yaml(file), (document,))
            entries = entries.get("input_cfg") if isinstance(entries, dict) else entries
        if not isinstance(entries, list) or not entries or not all(isinstance(entry, dict) for entry in entries):
            raise ConfigError("input_cfg must be a list of sources, or the path of a YAML file that holds one")
        for entry in entries:
            if (kind := entry.get("type", "nemo")) not in _TYPES:
                raise ConfigError(
                    f"sources of type {kind!r} are not supported; {', '.join(_TYPES)} are. "
                    "Convert it to one of those, or write a Source for it"
                )
        names = (next(filter(None, map(entry.get, _PATH_KEYS)), "a group") for entry in entries)
        entries = [
            checked(entry, SOURCE_KEYS | OWN_KEYS.get(entry.get("type"), set()), f"the source {name}")
            for entry, name in zip(entries, names, strict=True)
        ]
        weights = _weights(entries, "one input_cfg list", "source")
        if all(entry.get("force_finite") for entry in entries) and parent.depth == 1:
            self._finite = True
        if not self._finite and any(entry.get("force_finite") for entry in entries):
            raise ConfigError("force_finite is not supported on only some sources; set it for the whole section")
        pipelines = [self._entry(entry, parent) for entry in entries]
        return self._combined(pipelines, weights or None, *parent.temperatures[:1])

    def _manifests(self, entry: Config, parent: _Parent) -> Pipeline:
        if entry.get("shar_path"):
            return self._shar(entry["shar_path"], parent)
        if entry.get("cuts_path"):
            self.has_cuts = True
            return self._with_options(lhotse_cuts(self._paths(entry["cuts_path"], parent)), parent)
        if "manifest_filepath" not in entry:
            raise ConfigError("a source needs manifest_filepath, cuts_path, shar_path or input_cfg")
        if entry.get("type") == "parquet":
            return self._parquet(entry, parent)
        manifests, tars = entry["manifest_filepath"], entry.get("tarred_audio_filepaths")
        if not (isinstance(manifests, list) and manifests and all(isinstance(item, list) for item in manifests)):
            return self._corpus(manifests, tars, parent)
        if tars is not None and not (isinstance(tars, list) and len(tars) == len(manifests)):
            raise ConfigError(f"tarred_audio_filepaths must list {len(manifests)} buckets, as manifest_filepath does")
        weights = _weights(manifests, "manifest_filepath", "bucket")
        pairs = zip(manifests, tars or [None] * len(manifests), strict=True)
        buckets = [self._corpus(item[:1] if weights else item, item_tars, parent) for item, item_tars in pairs]
        return self._combined(buckets, weights or "examples")

    def _corpus(self, manifests: Any, tars: Any, parent: _Parent) -> Pipeline:
        settings = parent.inherited
        names = {key: settings[key] for key in ("text_field", "lang_field") if key in settings}
        manifests = self._paths(split_at_commas(manifests, ".json"), parent)
        if tars is None:
            corpus = nemo(manifests, **names)
        else:
            self._repeats = True
            lenient = settings.get("skip_missing_manifest_entries", settings.get("tarred_random_access", self._classic))
            corpus = nemo_tarred(manifests, self._paths(tars, parent), strict=not lenient, **names)
        if (keep := KeepInFields(**names)) != KeepInFields():
            corpus = corpus.then(keep)
        return self._with_options(corpus, parent)

    def _parquet(self, entry: Config, parent: _Parent) -> Pipeline:
        self._repeats = True
        text, language = parent.inherited.get("text_field", "text"), parent.inherited.get("lang_field", "lang")
        files = self._paths(entry["manifest_filepath"], parent)
        try:  # `text` is the first column that hf_parquet looks for, and then need not be there
            corpus = hf_parquet(
                files, audio_column=entry.get("audio_field", "audio"), text_column=None if text == "text" else text
            )
        except ConfigError as error:
            raise ConfigError(str(error).replace("audio_column=", "audio_field")) from None
        return self._with_options(corpus.then(LanguageFrom(language)), parent)

    def _shar(self, path: Any, parent: _Parent) -> Pipeline:
        """A folder, the patterns of its fields, or a list of folders that may have weights."""
        self._repeats = True
        if isinstance(path, dict):
            if set(path) != {"cuts", "recording"}:
                raise ConfigError(f"as a mapping, shar_path supports cuts with recording, not {listing(path)}")
            cuts, tars = self._paths(path["cuts"], parent), self._paths(path["recording"], parent)
            return self._with_options(lhotse_shar(cuts, tars), parent)
        if not isinstance(path, list):
            return self._with_options(lhotse_shar(self._paths(path, parent)), parent)
        weights = _weights(path, "shar_path", "folder")
        folders = [self._shar(item[0] if weights else item, parent) for item in path]
        return self._combined(folders, weights or "examples")

    def _with_options(self, corpus: Pipeline, parent: _Parent) -> Pipeline:
        corpus = corpus.options(allow_pipes=True) if self._allow_pipes else corpus
        shuffles_alone = parent.inherited.get("shuffle") and not self._section.get("shuffle")
        return corpus.then(Shuffle()) if shuffles_alone else corpus

    def _combined(self, pipelines: list[Pipeline], weights: Any, temperature: float = 1) -> Pipeline:
        """Mix the pipelines, or chain them if the config is finite. There NeMo's weights decide only the order."""
        if isinstance(weights, list):
            for weight in weights:
                check_number("weight", weight, least=0)
            if self._finite and any(weights):
                pipelines = list(itertools.compress(pipelines, weights))
            if temperature != 1:
                weights = [weight and (weight / max(weights)) ** temperature for weight in weights]
            if self._finite and len(set(filter(None, weights))) > 1:
                warnings.warn(
                    "This NeMo config is finite, so each source is read once, whatever its weight.", stacklevel=2
                )
        if self._finite or len(pipelines) == 1:
            return functools.reduce(Pipeline.__add__, pipelines)
        return mix(pipelines, weights)

    def _extra_field(self, field: Any, parent: _Parent) -> Stage:
        if not isinstance(field, dict) or not {"type", "name", "path"} <= set(field):
            raise ConfigError(f"each of extra_fields needs a type, a name and a path; got {field!r:.200}")
        check_choice("type of extra field", field["type"], ("text_iter", "text_sample"))
        for key in field:
            check_choice("key of an extra field", key, ("type", "name", "path", "seed"))
        name, path, seed = field["name"], self._paths(field["path"], parent), field.get("seed")
        if field["type"] == "text_iter":
            return AttachLines(name, path)
        return AttachRandomLine(name, path, None if seed in ("trng", "randomized") else seed)

    def _paths(self, pattern: Any, parent: _Parent) -> Any:
        """Resolve a path: beside the config if the file is there, else from the working directory, as NeMo does."""
        if isinstance(pattern, list):
            return [self._paths(item, parent) for item in pattern]
        if not isinstance(pattern, str) or parent.file is None:
            return pattern
        if is_pipe(pattern) and not self._allow_pipes:
            raise ConfigError(f"{pattern!r} is a shell command. If you trust the file, pass allow_pipes=True")
        beside = rooted(os.path.dirname(parent.file), pattern)
        return beside if is_local(pattern) and _exists(beside) else pattern


def _weights(items: list[Any], where: str, noun: str) -> list[Any]:
    """The weights of a list of `input_cfg` entries, or of `[path, weight]` pairs. Empty if there are none."""
    weights = [item[1] for item in items if has_weight(item)]
    weights += [item["weight"] for item in items if isinstance(item, dict) and "weight" in item]
    if 0 < len(weights) < len(items):
        raise ConfigError(f"in {where}, either every {noun} has a weight or none has")
    return weights


def _temperatures(given: Any) -> tuple[float, ...]:
    """One for each level of `input_cfg`. A single number serves all."""
    values = tuple(given) if isinstance(given, list) else (given,) * _MAX_DEPTH
    for value in values:
        check_number("reweight_temperature", value, least=0, most=10)
    return values


def _exists(pattern: str) -> bool:
    try:
        return os.path.exists(expand_shards(pattern)[0])
    except ConfigError:  # a glob with no match
        return False
