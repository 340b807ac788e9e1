"""The places of the indexes that the engine keeps, and what makes each stale."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Iterable, Sequence

import cloudpickle

from asrdata.engine.chain import Corpus
from asrdata.engine.identity.code_hash import code_hash
from asrdata.engine.identity.describe import describe
from asrdata.model.component import Component
from asrdata.model.source import Layout
from asrdata.storage.index import Slot, cheap_versions
from asrdata.storage.locations import is_local, is_pipe
from asrdata.storage.tar import tar_version


def rows_slot(corpus: Corpus, opened: Layout, settings: object) -> Slot:
    """For the samples that a corpus's source gives. It holds while the files and the source's `versions` do."""
    groups = corpus.file_groups
    key = (
        "catalog",
        list(map(describe, corpus.components)),
        settings,
        sorted(opened.survey.attached),
        groups,
        *opened.index_name,
    )
    places = [*(shard.path for shard in opened.listed[:1]), *(file for group in groups for file in group)]
    tars = list(filter(is_local, groups[0])) if opened.reads_tars else []
    later = _revisions(corpus.components)
    return Slot(key, places, lambda: [*map(cheap_versions, groups), *map(tar_version, tars), opened.versions(), *later])


def corpus_slot(corpora: Sequence[Corpus], settings: tuple[object, ...], seen: object) -> Slot | None:
    """For what some stages make of a corpus, or None if it cannot be told when that is stale.

    It holds while the files, the user's functions and their data, and `seen` do.
    """
    components = [each for corpus in corpora for each in corpus.components]
    groups = [corpus.source.shard_files for corpus in corpora] + [each.files for each in components]
    files = [file for group in groups for file in group]
    if not all(corpus.source.shard_files for corpus in corpora) or any(map(is_pipe, files)):
        return None
    functions = [fn for each in components for fn in each.callables if fn]
    try:
        code = [list(code_hash(fn)) for fn in functions], _digest(functions)
    except Exception:  # whatever keeps a function from being pickled
        return None
    key = *settings, *(name for corpus in corpora for name in corpus.source.index_name)
    return Slot(key, files, lambda: (list(map(cheap_versions, groups)), code, seen, *_revisions(components)))


def _revisions(components: Iterable[Component]) -> list[int]:
    """They make an index stale that was built before a correction."""
    return [each.revision for each in components if each.revision]


class _OrderlyPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def persistent_id(self, value: object) -> str | None:
        """The order of a set differs between processes, if it holds strings."""
        is_texts = isinstance(value, set | frozenset) and all(isinstance(each, str) for each in value)
        return describe(value) if is_texts else None


def _digest(value: object) -> bytes:
    _OrderlyPickler(file := io.BytesIO()).dump(value)
    return hashlib.blake2b(file.getbuffer()).digest()
