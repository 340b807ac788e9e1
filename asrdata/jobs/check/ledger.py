"""What has to be remembered of every row, on disk, so that memory does not grow with the corpus."""

from __future__ import annotations

import functools
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from asrdata.jobs.check.shards import GoodSample
from asrdata.jobs.outputs import temporary_folder
from asrdata.model.account import Finding
from asrdata.model.sample import Origin
from asrdata.storage.atomic import TMPDIR_ADVICE, write_errors
from asrdata.storage.index import scratch_database

_SIGNED = 1 << 63
_DUPLICATES = """
    SELECT first, later.rowid FROM (SELECT audio, min(rowid) AS first FROM good GROUP BY audio HAVING count(*) > 1)
    CROSS JOIN good AS later USING (audio) WHERE later.rowid > first ORDER BY later.rowid
"""


class Ledger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._numbers: dict[str | None, int] = {}
        """A number for each path of a shard or manifest, to store in its place."""
        database.execute("CREATE TABLE good (audio, text, job, id, shard, member, manifest, line)")
        database.execute("CREATE TABLE faults (manifest, line, kind, PRIMARY KEY (manifest, line, kind)) WITHOUT ROWID")

    def add_good(self, job: int, samples: Iterable[GoodSample]) -> None:
        rows = (
            (audio - _SIGNED, text % (1 << 31), job, _bytes(name), *self._columns(name, origin or Origin()))
            for name, origin, audio, text in samples
        )
        self._database.executemany("INSERT INTO good VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def add_fault(self, fault: Finding) -> None:
        if (origin := fault.origin) and origin.line is not None:
            row = self._number(origin.manifest), origin.line, _bytes(fault.kind)
            self._database.execute("INSERT OR IGNORE INTO faults VALUES (?, ?, ?)", row)

    def faults_in(self, manifest: str) -> Iterator[tuple[int, str]]:
        """The line and the kind of each fault in a manifest, in order."""
        query = "SELECT line, kind FROM faults WHERE manifest = ? ORDER BY line, kind"
        return ((line, _text(kind)) for line, kind in self._database.execute(query, (self._number(manifest),)))

    def duplicates(self) -> Iterator[tuple[int, Finding]]:
        """Each sample with the audio of an earlier one, and its job. A row that is only read twice does not count."""
        self._database.execute("CREATE INDEX by_audio ON good (audio)")
        paths = list(self._numbers)
        for numbers in self._database.execute(_DUPLICATES):
            (_, first_id, first, first_text), (job, sample_id, origin, text) = (self._row(n, paths) for n in numbers)
            if (first_id, first) != (sample_id, origin):
                where, other = str(first) or f"sample {first_id!r}", "" if text == first_text else ", with another text"
                yield job, Finding.at(origin, "duplicate", f"the audio of {where}{other}")._replace(sample_id=sample_id)

    def spread(self, count: int) -> list[tuple[int, str]]:
        """The job and the id of some good samples, from all over the corpus. Call `duplicates` first."""
        total = self._database.execute("SELECT max(rowid) FROM good").fetchone()[0] or 0
        query = "SELECT min(rowid) FROM good WHERE audio = (SELECT audio FROM good WHERE rowid = ?)"
        wanted = [1 + total * (2 * n + 1) // (2 * count) for n in range(count if total else 0)]
        firsts = {self._database.execute(query, (number,)).fetchone()[0] for number in wanted}
        return [self._row(number, list(self._numbers))[:2] for number in sorted(firsts)]

    def _columns(self, sample_id: str, origin: Origin) -> tuple[object, ...]:
        """An origin as four columns. To save room, 1 stands for a member whose name is the sample's id."""
        member = 1 if origin.member == sample_id else origin.member and _bytes(origin.member)
        return self._number(origin.shard), member, self._number(origin.manifest), origin.line

    def _row(self, number: int, paths: list[str | None]) -> tuple[int, str, Origin, int]:
        found = self._database.execute("SELECT * FROM good WHERE rowid = ?", (number,))
        _, text, job, sample_id, shard, member, manifest, line = found.fetchone()
        member = member and _text(sample_id if member == 1 else member)
        return job, _text(sample_id), Origin(paths[shard], member, paths[manifest], line), text

    def _number(self, path: str | None) -> int:
        return self._numbers.setdefault(path, len(self._numbers))


@contextmanager
def open_ledger() -> Iterator[Ledger]:
    with temporary_folder() as folder, ExitStack() as stack:
        reworded = functools.partial(write_errors, f"the list of rows in {folder}", TMPDIR_ADVICE)
        with reworded():
            ledger = Ledger(stack.enter_context(scratch_database(folder / "ledger")))
        try:
            yield ledger
            stack.close()
        except sqlite3.Error:  # not an OSError, which here may come from printing the result
            with reworded():
                raise


def _bytes(text: str) -> bytes:
    """Text as bytes, since SQLite refuses the surrogates that stand for a name's undecodable bytes."""
    return str(text).encode(errors="surrogatepass")


def _text(packed: bytes) -> str:
    return packed.decode(errors="surrogatepass")
