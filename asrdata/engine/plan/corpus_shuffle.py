"""Shuffling across a whole corpus.

The catalog is an index of every sample that the read stages give, with the address of its audio. In each epoch its
rows are permuted and cut into as many pieces as there are shards, and the pieces stand in for the shards.
So windows, lanes, mixing and resuming work as they always do.
"""

from __future__ import annotations

import bisect
import functools
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

import msgspec

from asrdata.engine.chain import Corpus, Links
from asrdata.engine.identity.fingerprint import describe
from asrdata.engine.memory import SampleBlocks
from asrdata.engine.options import Options
from asrdata.engine.plan.reading import Reader
from asrdata.engine.running import run_links
from asrdata.errors import ConfigError, encodable
from asrdata.jobs.workers import Workers
from asrdata.model.context import Context
from asrdata.model.report import Report
from asrdata.model.sample import LazySample, Origin, Sample, place
from asrdata.model.stage import Scope
from asrdata.randomness import permuted
from asrdata.stages.shuffle import Shuffle
from asrdata.storage.addresses import address_of, blob_at
from asrdata.storage.blob import Blob, Slice
from asrdata.storage.index import Slot, Store, cheap_versions
from asrdata.storage.locations import is_local
from asrdata.storage.settings import settings
from asrdata.storage.tar import index_tar, tar_version
from asrdata.storage.tar_format import TarError

_SHUFFLE = 'Shuffle(reach="corpus")'
_MESSAGES = 5
"""How many of a shard's errors keep their message."""


class _Home(NamedTuple):
    """What the samples of a shard mostly share, and is stored once."""

    shard: str | None = None
    manifest: str | None = None
    file: Any = None
    """The address of the file that their audio is a part of."""


def open_reader(corpus: Corpus, later: Links, workers: Workers | None = None) -> Reader:
    reaches = any(isinstance(stage, Shuffle) and stage.reach == "corpus" for stage, _ in corpus.links + later)
    return (CorpusShuffle if reaches and not corpus.pin else Reader)(corpus, later, workers)


class CorpusShuffle(Reader):
    def __init__(self, corpus: Corpus, later: Links, workers: Workers | None = None) -> None:
        super().__init__(corpus, later, workers)
        split = max((n for n, link in enumerate(self.links, 1) if link.stage.scope is Scope.READ), default=0)
        self._stored = tuple(link for link in self.links[:split] if link.stage.scope is not Scope.SHUFFLE)
        self._later = self.links[split:]
        if isinstance(corpus.list_shards, SampleBlocks):
            raise ConfigError(f"{_SHUFFLE} indexes files. For samples in memory, raise the option window_rows instead")
        if own := [key for stage, key in self._stored if any(stage.callables)]:
            raise ConfigError(f"{_SHUFFLE} stores what is read, which it cannot do for your own stage {own[0]}")
        self._options = cast("Options", settings())
        files = [corpus.files, *(stage.files for stage, _ in self._stored)]
        key = "catalog", [describe(stage) for stage, _ in self._stored], self._options.on_error, files
        places = [*(shard.path for shard in self.survey.shards[:1]), *(file for each in files for file in each)]
        tars = list(filter(is_local, corpus.files)) if self.reads_tars else []
        slot = Slot(key, places, lambda: [*map(cheap_versions, files), *map(tar_version, tars), self.versions()])
        self.index = slot.open(self._build)
        self._homes = [_Home(*home) for home in self.index.summary["homes"]]
        self.rows: int = max(self.index.summary["ends"], default=0)

    def read(self, number: int, context: Context) -> list[Any]:
        ends, pieces = self.index.summary["ends"], len(self.numbers)
        places = range(self.rows * number // pieces, self.rows * (number + 1) // pieces)
        rows = permuted(places, self.rows, "catalog", context.seed, context.epoch, context.pass_number)
        homes = [self._homes[bisect.bisect_right(ends, row)] for row in rows]
        with context.active():
            samples = list(map(_sample, self.index.blocks(rows), homes))
        if losses := self.index.summary["losses"].get(str(number)):  # each piece accounts for one shard
            context.report += Report.from_dict(losses["report"])
            context.failures += losses["failures"]
            context.errors += losses["errors"]
            context.warnings += losses["warnings"]
        with self._on_shard(number, context):
            return run_links(self._later, samples, context)

    def _build(self, store: Store, work: Path) -> dict[str, Any]:
        if self.survey.rows:
            self.survey.rows.count()  # for an `AttachLines` that may come later
        summary: dict[str, Any] = {"ends": [], "homes": [], "losses": {}}
        count = 0
        for number, (home, records, losses) in enumerate(self.survey.workers.map(self._list, self.numbers, "indexing")):
            for record in records:
                count = store(msgspec.Raw(record)) + 1
            summary["ends"].append(count)
            summary["homes"].append(home)
            summary["losses"] |= {str(number): losses} if losses else {}
        return summary

    def _list(self, number: int) -> tuple[_Home, list[bytes], dict[str, Any] | None]:
        context = Context(skip_errors=self._options.on_error == "skip", storage=self._options, plans_for_nodes=True)
        with context.active():
            if self.reads_tars:
                with suppress(TarError):  # for reading to report
                    index_tar(self.survey.shards[number].path)
            samples = self._read_shard(self._stored, number, context)
            home = _home(samples[0]) if samples else _Home()
            records = list(map(functools.partial(_record, home=home), samples))
        errors, warnings = (list(map(encodable, texts[:_MESSAGES])) for texts in (context.errors, context.warnings))
        losses = {
            "report": context.report.as_dict(),
            "failures": context.failures,
            "errors": errors,
            "warnings": warnings,
        }
        return home, records, losses if context.report != Report() else None


def _home(sample: Sample) -> _Home:
    origin = sample.origin or Origin()
    return _Home(
        origin.shard, origin.manifest, address_of(sample.source.whole) if isinstance(sample.source, Slice) else None
    )


def _record(sample: Sample, home: _Home) -> bytes:
    source, origin, own = sample.source, sample.origin or Origin(), _home(sample)
    part = (source.start, source.length) if isinstance(source, Slice) else None
    address = None if part or source is None else address_of(source)
    if isinstance(sample, LazySample) or sample._tensors() or (source and not (own.file or address)):
        raise ConfigError(
            f"{_SHUFFLE} needs audio files or uncompressed tars that can be read in any order, and cannot return to "
            f"{place(sample)}. Raise the option window_rows instead"
        )
    values = sample.id, sample.text, sample.language, sample.offset, sample.duration, sample.sample_rate, sample.fields
    try:
        record = msgspec.msgpack.encode(
            (values, origin.member, origin.line, origin.row, part, address, None if own == home else own)
        )
    except (UnicodeError, OverflowError, TypeError) as error:
        raise ConfigError(f"{_SHUFFLE} cannot store {place(sample)}: {error}") from None
    for name, stored in msgspec.msgpack.decode(record)[0][-1].items():
        if stored != (value := sample.fields[name]) and repr(stored) != repr(value):
            raise ConfigError(f"{_SHUFFLE} cannot store {place(sample)}: its field {name!r} is {value!r:.80}")
    return record


def _sample(record: list[Any], home: _Home) -> Sample:
    values, member, line, row, part, address, own = record
    shard, manifest, file = own or home
    source: Blob | None = Slice(blob_at(file), *part) if part else address and blob_at(address)
    return Sample(*values, Origin(shard, member, manifest, line, row), source)  # type: ignore[call-arg]
