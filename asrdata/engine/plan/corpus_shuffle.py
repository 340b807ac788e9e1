"""Shuffling across a whole corpus.

An index holds every sample that the source gives, with the address of its audio. In each epoch its
rows are permuted and cut into as many pieces as there are shards, and the pieces stand in for the shards.
So windows, lanes, mixing and resuming work as they always do.
"""

from __future__ import annotations

import bisect
import functools
import itertools
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

import msgspec
from cytoolz import partition_all

from asrdata.audio.transform import Transform
from asrdata.engine.chain import Corpus, Links, first
from asrdata.engine.identity.slots import rows_slot
from asrdata.engine.options import Options
from asrdata.engine.plan.reading import Reader
from asrdata.errors import ConfigError, encodable
from asrdata.model.account import Account
from asrdata.model.compact import compact
from asrdata.model.component import Scope, Trait
from asrdata.model.context import Context
from asrdata.model.report import Report
from asrdata.model.sample import LazySample, Origin, Sample, place
from asrdata.model.source import Survey
from asrdata.randomness import permuted
from asrdata.stages.edits import transform_of, with_transform
from asrdata.storage.addresses import address_of, blob_at
from asrdata.storage.blob import Blob, Slice
from asrdata.storage.index import Store
from asrdata.storage.settings import settings
from asrdata.storage.tar import index_tar
from asrdata.storage.tar_format import TarError
from asrdata.storage.watched import check_unchanged

_SHUFFLE = 'Shuffle(reach="corpus")'
_MESSAGES = 5
"""How many of a shard's errors keep their message."""
_DECODED_ROWS = 500
"""How many rows are decoded before their large fields are compacted."""


class _Home(NamedTuple):
    """What the samples of a shard mostly share, and is stored once."""

    shard: str | None = None
    manifest: str | None = None
    file: Any = None
    """The address of the file that their audio is a part of."""


def open_reader(corpus: Corpus, later: Links, survey: Survey | None = None) -> Reader:
    across = any(Trait.SHUFFLES_CORPUS in link.stage.traits for link in corpus.links + later)
    return (CorpusShuffle if across and not corpus.pin else Reader)(corpus, later, survey)


class CorpusShuffle(Reader):
    def __init__(self, corpus: Corpus, later: Links, survey: Survey | None = None) -> None:
        end = max((n for n, link in enumerate(corpus.links, 1) if link.stage.scope is Scope.READ), default=0)
        stored = Corpus(
            corpus.source, tuple(link for link in corpus.links[:end] if link.stage.scope is not Scope.SHUFFLE)
        )
        if Trait.IN_MEMORY in corpus.source.traits:
            raise ConfigError(f"{_SHUFFLE} indexes files. For samples in memory, raise the option window_rows instead")
        if own := [key for stage, key in stored.links if any(stage.callables)]:
            raise ConfigError(
                f"{_SHUFFLE} stores what is read, which it cannot do for your own stage {own[0]}. "
                "It can for a reader that is written as an asrdata.Source"
            )
        super().__init__(Corpus(corpus.source, stored.links + corpus.links[end:]), later, survey)
        self.shuffles_alone = first(corpus.links, Scope.SHUFFLE) is not None
        self.reads_ahead = False
        self._options = cast("Options", settings())
        self.index = rows_slot(stored, self.source, self._options.on_error).open(self._build)
        self._homes = [_Home(*home) for home in self.index.summary["homes"]]
        self.size: int = max(self.index.summary["ends"], default=0)

    def rows(self, number: int, context: Context, ahead: object = None) -> list[Any]:
        check_unchanged([self.shards[number].path, *self._shared_files])
        ends, pieces = self.index.summary["ends"], len(self.numbers)
        places = range(self.size * number // pieces, self.size * (number + 1) // pieces)
        rows = permuted(places, self.size, "catalog", context.seed, context.epoch, context.pass_number)
        homes = [self._homes[bisect.bisect_right(ends, row)] for row in rows]
        if losses := self.index.summary["losses"].get(str(number)):  # each piece accounts for one shard
            report = Report.from_dict(losses["report"]) + Report(_failures=losses["failures"])
            context.account.add(Account(report=report, errors=losses["errors"], warnings=losses["warnings"]))
        records = itertools.chain.from_iterable(map(self.index.blocks, partition_all(_DECODED_ROWS, rows)))
        return list(map(_sample, records, homes))

    def _build(self, store: Store, work: Path) -> dict[str, Any]:
        if not self.source.counts_by_reading:
            self.source.count_rows()  # for an `AttachLines` that may come later
        summary: dict[str, Any] = {"ends": [], "homes": [], "losses": {}}
        count = 0
        for number, (home, records, losses) in enumerate(self.source.survey.map(self._list, self.numbers, "indexing")):
            for record in records:
                count = store(msgspec.Raw(record)) + 1
            summary["ends"].append(count)
            summary["homes"].append(home)
            summary["losses"] |= {str(number): losses} if losses else {}
        return summary

    def _list(self, number: int) -> tuple[_Home, list[bytes], dict[str, Any] | None]:
        account = self._options.account(plans_for_nodes=True)
        with self._options.in_force():
            if self.source.reads_tars:
                with suppress(TarError):  # for reading to report
                    index_tar(self.shards[number].path)
            samples = super().rows(number, Context(account, window=(number, 0)))
            home = _home(samples[0]) if samples else _Home()
            records = list(map(functools.partial(_record, home=home), samples))
        errors, warnings = (list(map(encodable, texts[:_MESSAGES])) for texts in (account.errors, account.warnings))
        losses = {
            "report": account.report.as_dict(),
            "failures": account.report._failures,
            "errors": errors,
            "warnings": warnings,
        }
        return home, records, losses if account.report != Report() else None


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
    fields = sample._own_fields()
    values = sample.id, sample.text, sample.language, sample.offset, sample.duration, sample.sample_rate, fields
    transforms = [transform] if (transform := transform_of(sample)) else []
    try:
        record = msgspec.msgpack.encode(
            (values, origin.member, origin.line, origin.row, part, address, None if own == home else own, *transforms)
        )
    except (UnicodeError, OverflowError, TypeError) as error:
        raise ConfigError(f"{_SHUFFLE} cannot store {place(sample)}: {error}") from None
    for name, stored in msgspec.msgpack.decode(record)[0][-1].items():
        if stored != (value := fields[name]) and repr(stored) != repr(value):
            raise ConfigError(f"{_SHUFFLE} cannot store {place(sample)}: its field {name!r} is {value!r:.80}")
    return record


def _sample(record: list[Any], home: _Home) -> Sample:
    values, member, line, row, part, address, own, *transforms = record
    shard, manifest, file = own or home
    source: Blob | None = Slice(blob_at(file), *part) if part else address and blob_at(address)
    sample = Sample(*values, Origin(shard, member, manifest, line, row), source)  # type: ignore[call-arg]
    if transforms:
        with_transform(sample, Transform(*transforms[0]))
    return compact(sample) if sample.fields else sample
