"""Making samples of the rows of an index. Their turns are decoded only when they are read."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec

from asrdata.errors import DataError
from asrdata.formats.conversations.forms import Clip
from asrdata.formats.conversations.index import MARKED, GoodRow, LeftOut, location_of, open_indexes, rows_of
from asrdata.formats.conversations.repeats import open_repeats, repeats_in
from asrdata.model.compact import CompactValue, compact
from asrdata.model.conversation import LazyTurns, Script, turns_of
from asrdata.model.ids import numbered
from asrdata.model.sample import Origin, Sample, Turn
from asrdata.model.source import Counted, Fault, Remark, Survey
from asrdata.storage.addresses import StoredBytes
from asrdata.storage.blob import Blob, FileBlob
from asrdata.storage.index import Index
from asrdata.storage.locations import is_local, relative_names
from asrdata.storage.settings import StorageSettings
from asrdata.storage.sources import RemoteFile

_decode = msgspec.msgpack.Decoder(tuple[Script, list[Clip]]).decode


@dataclass(frozen=True)
class Manifest:
    """One file of a corpus, with its index."""

    path: str
    folder: str
    """Where its relative paths start."""
    name: str
    """For the ids of the rows that have none."""
    number: int
    rows: range
    """The numbers of its rows in the corpus."""
    index: Index
    repeats: Index | None

    def block(self, number: int) -> list[GoodRow | LeftOut]:
        """The rows of a block, with the ids that came before numbered."""
        rows = rows_of(self.index, number)
        if repeats := repeats_in(self.repeats, self.number, number):
            for row in rows:
                if isinstance(row, GoodRow) and row.id and row.line in repeats:
                    row.id = numbered(row.id, repeats[row.line])
        return rows

    def decoded(self, turns: bytes | int) -> tuple[Script, list[Clip]]:
        return _decode(turns if isinstance(turns, bytes) else self.index.block(turns))


def open_manifests(
    paths: Sequence[str], folders: Sequence[str | None], placeholders: Sequence[str] | None, survey: Survey
) -> list[Manifest]:
    """Index the files of a corpus. A folder is None for a file whose audio is in a tar."""
    indexes = open_indexes(paths, folders, placeholders, survey)
    repeats, manifests, first, names = open_repeats(indexes), [], 0, Counter[str]()
    for number, (path, name, index) in enumerate(zip(paths, relative_names(paths), indexes, strict=True)):
        names[name] += 1  # URLs may differ only in their queries
        rows = range(first, first := first + index.summary["rows"])
        manifests.append(
            Manifest(path, folders[number] or "", numbered(name, names[name]), number, rows, index, repeats)
        )
    return manifests


@dataclass(frozen=True)
class SampleMaker:
    """Makes the samples of one shard."""

    manifest: Manifest
    settings: StorageSettings | None
    """The pipeline's, since turns may be read after it has delivered them."""
    tar: str | None = None

    def sample(self, row: GoodRow, number: int, members: Sequence[Blob | None] = ()) -> Sample:
        """The sample of the row with that number in the corpus. `members` are the sources of its clips in a tar."""
        manifest = self.manifest
        name, origin = row.id or f"{manifest.name}:{row.line}", Origin(self.tar, None, manifest.path, row.line, number)
        sample = Sample(name, None, row.language, None, row.duration, None, row.fields, origin)
        sample.turns = _IndexedTurns(row.digest, row.seconds, self, row.turns, name, origin, members)
        if row.large is None:
            return sample
        for key, block in row.large.items():
            sample.fields[key] = CompactValue(functools.partial(manifest.index.block, block))
        return compact(sample)

    def remark(self, row: LeftOut) -> Remark:
        if row.reason == MARKED:
            return Counted(MARKED, 1, are_rows=True)
        return Fault(DataError(row.cause, reason=row.reason), Origin(self.tar, None, self.manifest.path, row.line))

    def source(self, clip: Clip) -> Blob:
        if clip.content is not None:
            return StoredBytes.of(self.manifest.index, *clip.content)
        location = location_of(self.manifest.folder, clip.name)
        return FileBlob(location) if is_local(location) else RemoteFile(location, self.settings)


class _IndexedTurns(LazyTurns):
    maker: SampleMaker
    encoded: bytes | int
    name: str
    origin: Origin
    members: Sequence[Blob | None]

    def load(self) -> Iterator[Turn]:
        script, clips = self.maker.manifest.decoded(self.encoded)
        samples = []
        for number, (clip, duration, member) in enumerate(itertools.zip_longest(clips, self.seconds, self.members), 1):
            name, origin = f"{self.name}/{number}", msgspec.structs.replace(self.origin, member=clip.name or None)
            source = member or self.maker.source(clip)
            samples.append(Sample(name, clip.text, None, clip.offset, duration, None, clip.fields, origin, source))
        return turns_of(script, samples)
