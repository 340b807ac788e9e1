"""Manifests whose rows name loose audio files. Their shards are blocks of rows."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from asrdata.checks import check_text
from asrdata.context import KnownRows, Survey
from asrdata.sample import Sample, Shard
from asrdata.stage import Scope, Stage
from asrdata.stages.nemo.rows import RowReader, id_prefixes
from asrdata.storage.blob import FileBlob
from asrdata.storage.files import per_file, require_files
from asrdata.storage.lines import Block, read_rows

BLOCK_ROWS = 1000


@dataclass(frozen=True)
class ManifestBlock(Shard):
    block: Block
    rows: range
    """The numbers of its rows in the corpus."""
    id_prefix: str


@dataclass(frozen=True)
class ManifestBlocks:
    """Lists the shards of a plain corpus, which takes one quick pass over its manifests."""

    manifests: tuple[str, ...]

    def __call__(self) -> list[Shard]:
        require_files("manifest", self.manifests)
        shards: list[Shard] = []
        first = 0
        for path, prefix in id_prefixes(self.manifests).items():
            for block, rows in _blocks(path):
                shards.append(ManifestBlock(path, block, range(first, first + rows), prefix))
                first += rows
        return shards


@dataclass(frozen=True)
class ReadManifest(Stage):
    text_field: str = "text"
    lang_field: str = "lang"

    scope = Scope.READ

    def __post_init__(self) -> None:
        check_text("text_field", self.text_field)
        check_text("lang_field", self.lang_field)

    def prepare(self, survey: Survey) -> None:
        survey.rows = KnownRows(sum(len(s.rows) for s in survey.shards if isinstance(s, ManifestBlock)))

    def __call__(self, items: Iterable[ManifestBlock]) -> Iterator[Sample]:
        for shard in items:
            reader = RowReader(shard.path, self.text_field, self.lang_field, id_prefix=shard.id_prefix)
            folder = os.path.join(os.path.dirname(shard.path), "")
            lines = enumerate(read_rows(shard.path, shard.block), shard.rows.start)
            for sample in reader.samples((row, number, line) for row, (number, _, line) in lines):
                if sample.origin and (name := sample.origin.member):
                    sample.source = _audio_file(folder, name)
                yield sample


def _audio_file(folder: str, name: str) -> FileBlob:
    """Beside the manifest or, as NeMo does when it is not there, in the working directory."""
    if name[0] in "/~":
        return FileBlob(os.path.expanduser(name))
    return FileBlob(folder + name, fallback=name)


@per_file
def _blocks(path: str) -> list[tuple[Block, int]]:
    """Each block, with the number of its rows."""
    blocks: list[tuple[Block, int]] = []
    rows = read_rows(path)
    while lines := list(itertools.islice(rows, BLOCK_ROWS)):
        (number, start, _), (_, last_start, last) = lines[0], lines[-1]
        blocks.append((Block(start, last_start + len(last), number, len(blocks) * BLOCK_ROWS), len(lines)))
    return blocks
