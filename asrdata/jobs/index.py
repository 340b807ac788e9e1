"""Building ahead of time all the indexes that a pipeline would otherwise build as it goes."""

from __future__ import annotations

import functools
from typing import NamedTuple

from asrdata.engine import Pipeline, Reader, compare_ids, open_readers, outline
from asrdata.jobs.workers import Workers
from asrdata.model.account import Account
from asrdata.model.context import Context
from asrdata.model.source import Survey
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


def build_indexes(pipeline: Pipeline, workers: Workers) -> tuple[list[Reader], list[IndexedTar]]:
    options = outline(pipeline).options
    with options.in_force(), asking_every_url():
        readers = open_readers(pipeline, Survey(workers.map))
    tars = dict.fromkeys(shard.path for reader in readers if reader.source.reads_tars for shard in reader.shards)
    indexed = list(workers.map(functools.partial(_index_tar, options), tars, "indexing tars")) if tars else []
    for reader in readers:
        if reader.source.indexes_shards:
            numbers = [number for number in reader.numbers if not is_pipe(reader.shards[number].path)]
            list(workers.map(functools.partial(_read_shard, options, reader), numbers, "reading headers"))
    compare_ids(pipeline, Survey(workers.map))
    return readers, indexed


def _read_shard(options: StorageSettings, reader: Reader, number: int) -> None:
    """Read a shard's rows and drop them: reading is what stores its index."""
    with options.in_force():
        reader.rows(number, Context(Account(skips_errors=True)))


def _index_tar(options: StorageSettings, location: str) -> IndexedTar:
    try:
        with options.in_force():
            index = index_tar(location)
    except TarError as error:
        return IndexedTar(location, damage=str(error))
    return IndexedTar(location, len(index.summary["names"]) if index else None)
