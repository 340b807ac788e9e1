"""Building ahead of time all the indexes that a pipeline would otherwise build as it goes."""

from __future__ import annotations

import functools
from typing import NamedTuple

from asrdata.engine.definition import Definition
from asrdata.engine.plan.corpus_shuffle import open_reader
from asrdata.engine.plan.reading import Reader
from asrdata.jobs.workers import Workers
from asrdata.model.context import Context
from asrdata.storage.index import asking_every_url
from asrdata.storage.locations import is_pipe
from asrdata.storage.settings import StorageSettings
from asrdata.storage.tar import index_tar
from asrdata.storage.tar_format import TarError


class IndexedTar(NamedTuple):
    location: str
    members: int | None = None
    """None if it has no index."""
    damage: str | None = None


def build_indexes(definition: Definition, workers: Workers) -> tuple[list[Reader], list[IndexedTar]]:
    options = definition.options()
    with options.in_force(), asking_every_url():
        readers = [open_reader(corpus, part.links, workers) for part in definition.parts for corpus in part.corpora]
    tars = dict.fromkeys(shard.path for reader in readers if reader.reads_tars for shard in reader.survey.shards)
    indexed = list(workers.map(functools.partial(_index_tar, options), tars, "indexing tars")) if tars else []
    for reader in readers:
        if any(link.stage.indexes_shards for link in reader.links):
            numbers = [number for number in reader.numbers if not is_pipe(reader.survey.shards[number].path)]
            list(workers.map(functools.partial(_read_shard, options, reader), numbers, "reading headers"))
    return readers, indexed


def _read_shard(options: StorageSettings, reader: Reader, number: int) -> None:
    reader.read(number, Context(skip_errors=True, storage=options))


def _index_tar(options: StorageSettings, location: str) -> IndexedTar:
    try:
        with options.in_force():
            index = index_tar(location)
    except TarError as error:
        return IndexedTar(location, damage=str(error))
    return IndexedTar(location, len(index.summary["names"]) if index else None)
