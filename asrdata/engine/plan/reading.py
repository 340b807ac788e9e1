"""From shards to windows: a few shards' samples, to be shuffled and batched together."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from cytoolz import groupby

from asrdata.engine.chain import Corpus, Links, first
from asrdata.engine.missing_text import note_missing_text
from asrdata.engine.plan.tracing import OpenShard, without_used_pieces
from asrdata.engine.resume.used import Used
from asrdata.engine.running import run_links
from asrdata.errors import DataError
from asrdata.model.component import Scope
from asrdata.model.context import Context, current
from asrdata.model.sample import Origin, RowBlock, Sample, Shard
from asrdata.model.source import Fault, Layout, Remark, Row, Survey, Wrapper, samples_of
from asrdata.model.stage import Groups
from asrdata.randomness import shuffled
from asrdata.storage.locations import is_local
from asrdata.storage.tasks import THREADS, Task, cancel
from asrdata.storage.watched import check_unchanged, watch

_FEW_FILES = 16
"""A group of so few files, such as one table, is taken to serve all shards, and is looked at with each of them."""


class _GroupsByStage(dict[str, Groups | None]):
    def __reduce__(self) -> tuple[Any, ...]:
        """It is for planning, and does not go along when a worker delivers a sample."""
        return type(self), ()


class Reader:
    """An opened corpus. Its own stages, and the `later` ones, have been prepared for it."""

    def __init__(self, corpus: Corpus, later: Links = (), survey: Survey | None = None) -> None:
        pin, self.name = corpus.pin, corpus.name
        groups = Corpus(
            corpus.source, tuple(each for each in corpus.links if each.stage.scope is Scope.READ)
        ).file_groups
        watch([pin.source.listed[pin.number].path] if pin else itertools.chain(*groups))
        self._shared_files = [file for group in groups if len(group) <= _FEW_FILES for file in group]
        links = tuple(link for link in corpus.links if not pin or link.key not in pin.absorbed)
        source, self.links = _absorbing(pin.source if pin else corpus.source, links)
        attached = frozenset(filter(None, (link.stage.attaches for link in corpus.links + later)))
        survey = dataclasses.replace(survey or Survey(), attached=attached)
        is_open = pin and source is pin.source and attached <= source.survey.attached
        self.source = source if is_open else source.opened(survey)
        self.shards = self.source.listed
        self.numbers = [pin.number] if pin else list(range(len(self.shards)))
        self._pieces: list[tuple[int, int, int]] = []
        self.weight_of: Callable[[Sample], float] | None = None
        """How many of a window's rows one of its samples counts as, if not as one."""
        self.groups = _GroupsByStage()
        """The whole corpus, for each stage that draws on it."""
        self.shuffles_alone = first(corpus.links, Scope.SHUFFLE) is not None
        is_slow = corpus.source.is_stream or not all(is_local(group[0]) for group in groups if group)
        self.reads_ahead = is_slow and self.source.is_thread_safe
        self._label = " + ".join(each.label for each in self.source.components) or "shards"
        for stage, key in corpus.links + later:
            if not pin or key not in pin.prepared:
                stage.prepare(Survey(count_rows=self.source.count_rows))

    def split_shards(self, counts: Sequence[int]) -> None:
        """From now on, each run of a shard's rows counts as a shard. Each reads the whole, which is only metadata."""
        self._pieces = [(number, piece, count) for number, count in enumerate(counts) for piece in range(count)]
        self.shards = [self.shards[number] for number, _, _ in self._pieces]
        self.numbers = list(range(len(self.shards)))

    def piece(self, number: int) -> tuple[int, int, int]:
        """The source's own shard that it is from, which piece of that it is, and of how many."""
        return self._pieces[number] if self._pieces else (number, 0, 1)

    def weigh(self, samples: Sequence[Sample]) -> float:
        return sum(map(self.weight_of, samples)) if self.weight_of else len(samples)

    def read(
        self, number: int, context: Context, ahead: Task[Iterator[Row]] | None = None, opened: OpenShard | None = None
    ) -> list[Any]:
        """A shard's samples, after the corpus's own stages. `opened` notes its rows, and leaves out used ones."""
        window, context.window = context.window, (number, context.pass_number)
        read = max((n for n, link in enumerate(self.links, 1) if link.stage.scope is Scope.READ), default=0)
        rows, links = run_links(self.links[:read], self.rows(number, context, ahead), context), self.links[read:]
        self.mark(rows, context)
        if opened:
            rows = opened.unused(rows)
            links = without_used_pieces(links, [opened], are_last=False)
        for row in rows if self.groups else ():
            if isinstance(row, Sample):
                row._corpus = self.groups
        samples = run_links(links, rows, context)
        self.mark(samples if links else [], context)  # a user's stage may have made new ones
        context.window = window
        return samples

    def mark(self, samples: list[Any], context: Context) -> None:
        """Put the corpus's name and its pass in a mix into the origins."""
        name, passes = self.name, context.pass_number
        for sample in samples if (name is not None or passes) and samples and isinstance(samples[0], Sample) else ():
            if (origin := sample.origin) is None or origin.pass_number != passes or origin.corpus != name:
                sample.origin = msgspec.structs.replace(origin or Origin(), pass_number=passes, corpus=name)

    def rows(self, number: int, context: Context, ahead: Task[Iterator[Row]] | None = None) -> list[Any]:
        """The samples that the source gives for a shard. Its faults are raised, or go to the account."""
        shard, (_, piece, count), context.stage = self.shards[number], self.piece(number), self._label
        if piece:  # the first piece accounts for the whole shard
            context = context.counting_in(context.account.fresh())
        with context.active(), context.account.timed(self._label):
            check_unchanged([shard.path, *self._shared_files])
            samples = samples_of(ahead.result() if ahead else self.source.read(shard), shard.path, context)
            note_missing_text(samples, self.source.no_text_note, context.account)
        return samples[len(samples) * piece // count : len(samples) * (piece + 1) // count]


def _absorbing(source: Layout, links: Links) -> tuple[Layout, Links]:
    """The source that a chain such as `OpenTar > Filter > JoinManifest` spells out, and the stages after it."""
    waiting: Links = ()
    for link in links:
        if over := link.stage.source_over(_Staged(source, waiting) if waiting else source):
            source, waiting = over, ()
        else:
            waiting += (link,)
    return source, waiting


@dataclass(frozen=True)
class _Staged(Wrapper):
    """A source whose samples pass through stages, and whose faults go round them."""

    links: Links

    is_thread_safe = False

    def read(self, shard: Shard) -> list[Row]:
        rows = groupby(lambda row: isinstance(row, Remark), self.inner.read(shard))
        return [*run_links(self.links, rows.get(False, []), dataclasses.replace(current())), *rows.get(True, [])]


class ShardRef(NamedTuple):
    reader: Reader
    number: int


class ShardsAhead:
    """Reads the remote and compressed shards that a lane will plan next, several at once, on other threads.

    A source only yields its faults, so they are raised or counted when the shard has its turn.
    """

    def __init__(self) -> None:
        self._tasks: dict[ShardRef, Task[Iterator[Row]]] = {}
        self._samples, self._shards = 0.0, 0
        self._members: list[ShardsAhead] = []

    def for_member(self) -> ShardsAhead:
        """One for a member of a mix, whose shards have an order and a size of their own."""
        self._members.append(member := ShardsAhead())
        return member

    def is_ready(self) -> bool:
        """Whether all that is expected has been read."""
        return all(task.is_done() for task in self._tasks.values()) and all(each.is_ready() for each in self._members)

    def expect(self, upcoming: Iterable[ShardRef], rows: float) -> None:
        """Start on as many of these shards as will give about that many rows."""
        for ref in itertools.islice(upcoming, THREADS):
            if rows <= 0 or not ref.reader.reads_ahead:
                return
            shard = ref.reader.shards[ref.number]
            if ref not in self._tasks:
                self._tasks[ref] = Task(_read_early, ref.reader.source, shard)
            if self._shards:
                rows -= self._samples / self._shards
            else:
                rows -= len(shard.rows) if isinstance(shard, RowBlock) else rows

    def read(self, ref: ShardRef, context: Context, opened: OpenShard | None = None) -> list[Any]:
        samples = ref.reader.read(ref.number, context, self._tasks.pop(ref, None), opened)
        self._samples, self._shards = self._samples + ref.reader.weigh(samples), self._shards + 1
        return samples

    def __del__(self) -> None:
        cancel(self._tasks.values())


def _read_early(source: Layout, shard: Shard) -> Iterator[Row]:
    """A shard's rows, read now up to the first fault. That may be raised, and then the rest is never wanted."""
    rows, early = iter(source.read(shard)), []
    for row in rows:
        early.append(row)
        if isinstance(row, (Fault, DataError)):
            break

    def all_rows() -> Iterator[Row]:
        with closing(rows) if isinstance(rows, Generator) else nullcontext():
            yield from early
            yield from rows

    return all_rows()


def shard_order(readers: Sequence[Reader], shuffle: bool, *key: object) -> list[ShardRef]:
    """One pass over some corpora. A corpus with a `Shuffle` of its own is shuffled within itself."""
    order: list[ShardRef] = []
    for index, reader in enumerate(readers):
        own = [ShardRef(reader, number) for number in reader.numbers]
        order += shuffled(own, "corpus", index, *key) if reader.shuffles_alone else own
    return shuffled(order, "shards", *key) if shuffle else order


def read_window(
    order: Sequence[ShardRef], start: int, rows: int, context: Context, ahead: ShardsAhead, used: Used
) -> tuple[list[Any], list[OpenShard]]:
    """The samples of whole shards from `start` on, until there are `rows` of them; and those shards.

    A few shards left over at the end are taken along, since they would batch badly on their own.
    """
    samples, shards = list[Any](), list[OpenShard]()
    end, room = start, float(rows)
    while end < len(order) and (room > 0 or len(order) - end < (end - start) / 2):
        ahead.expect(order[end : end + THREADS], room)
        shards.append(OpenShard("", end, used.of_shard("", end)))
        samples += (read := ahead.read(order[end], context, shards[-1]))
        room -= order[end].reader.weigh(read)
        end += 1
    return samples, shards
