"""NeMo corpora."""

from __future__ import annotations

from asrdata.engine.pipeline import Pipeline, from_shards
from asrdata.formats.nemo.join import JoinManifest, SkipMarked
from asrdata.formats.nemo.plain import ManifestBlocks, ReadManifest
from asrdata.formats.shards import shards
from asrdata.formats.shared.tars import OpenTar
from asrdata.storage.patterns import Paths, expand_distinct


def nemo(manifest: Paths, *, text_field: str = "text", lang_field: str = "lang") -> Pipeline:
    """The rows of one or more manifests that name audio files."""
    blocks = ManifestBlocks(tuple(expand_distinct(manifest)))
    return from_shards(blocks, blocks.manifests).then(ReadManifest(text_field, lang_field), SkipMarked())


def nemo_tarred(
    manifest: Paths, tars: Paths, *, text_field: str = "text", lang_field: str = "lang", strict: bool = False
) -> Pipeline:
    """Tar shards with one manifest each, or one for all. With `strict`, a member without a row is an error."""
    return shards(tars).then(OpenTar(), JoinManifest(manifest, text_field, lang_field, strict), SkipMarked())
