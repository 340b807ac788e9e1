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
from typing import Any, cast

import msgspec
from cytoolz import partition_all

from asrdata.engine.chain import Corpus, Links, first
from asrdata.engine.identity.slots import rows_slot
from asrdata.engine.options import Options
from asrdata.engine.plan.reading import Reader
from asrdata.engine.plan.records import VERSION, Home, OutOfReach, changed_field, from_record, to_record
from asrdata.errors import ConfigError, encodable
from asrdata.model.account import Account
from asrdata.model.component import Scope, Trait
from asrdata.model.context import Context
from asrdata.model.report import Report
from asrdata.model.sample import Sample, place
from asrdata.model.source import Survey
from asrdata.randomness import permuted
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
        super().__init__(Corpus(corpus.source, stored.links + corpus.links[end:], name=corpus.name), later, survey)
        self.shuffles_alone = first(corpus.links, Scope.SHUFFLE) is not None
        self.reads_ahead = False
        self._options = cast("Options", settings())
        self.index = rows_slot(stored, self.source, (self._options.on_error, VERSION)).open(self._build)
        self._homes = [Home(*home) for home in self.index.summary["homes"]]
        self.size: int = max(self.index.summary["ends"], default=0)

    def rows(self, number: int, context: Context, ahead: object = None) -> list[Any]:
        check_unchanged([self.shards[number].path, *self._shared_files])
        ends, pieces = self.index.summary["ends"], len(self.numbers)
        places = range(self.size * number // pieces, self.size * (number + 1) // pieces)
        rows = permuted(places, self.size, "catalog", context.seed, context.epoch, context.pass_number)
        homes = [self._homes[bisect.bisect_right(ends, row)] for row in rows]
        shard, piece, _ = self.piece(number)
        if not piece and (losses := self.index.summary["losses"].get(str(shard))):  # it accounts for one shard
            report = Report.from_dict(losses["report"]) + Report(_failures=losses["failures"])
            context.account.add(Account(report=report, errors=losses["errors"], warnings=losses["warnings"]))
        records = itertools.chain.from_iterable(map(self.index.blocks, partition_all(_DECODED_ROWS, rows)))
        return list(map(from_record, records, homes))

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

    def _list(self, number: int) -> tuple[Home, list[bytes], dict[str, Any] | None]:
        account = self._options.account(plans_for_nodes=True)
        with self._options.in_force():
            if self.source.reads_tars:
                with suppress(TarError):  # for reading to report
                    index_tar(self.shards[number].path)
            samples = super().rows(number, Context(account, window=(number, 0)))
            home = Home.of(samples[0]) if samples else Home()
            records = list(map(functools.partial(_record, home=home), samples))
        errors, warnings = (list(map(encodable, texts[:_MESSAGES])) for texts in (account.errors, account.warnings))
        losses = {
            "report": account.report.as_dict(),
            "failures": account.report._failures,
            "errors": errors,
            "warnings": warnings,
        }
        return home, records, losses if account.report != Report() else None


def _record(sample: Sample, home: Home) -> bytes:
    try:
        record = msgspec.msgpack.encode(to_record(sample, home))
    except OutOfReach:
        raise ConfigError(
            f"{_SHUFFLE} needs audio files or uncompressed tars that can be read in any order, and cannot return to "
            f"{place(sample)}. Raise the option window_rows instead"
        ) from None
    except (UnicodeError, OverflowError, TypeError) as error:
        raise ConfigError(f"{_SHUFFLE} cannot store {place(sample)}: {error}") from None
    if (name := changed_field(sample, record)) is not None:
        raise ConfigError(f"{_SHUFFLE} cannot store {place(sample)}: its field {name!r} is {sample.fields[name]!r:.80}")
    return record
