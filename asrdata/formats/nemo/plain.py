"""Manifests whose rows name loose audio files. Their shards are blocks of rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from asrdata.formats.nemo.rows import RowReader, is_marked, read_manifest
from asrdata.model.sample import RowBlock, Sample, Shard
from asrdata.model.stage import BlockReader
from asrdata.storage.blob import Blob, FileBlob
from asrdata.storage.files import require_files
from asrdata.storage.line_index import row_blocks
from asrdata.storage.lines import Block
from asrdata.storage.locations import beside, is_local, relative_folders
from asrdata.storage.sources import RemoteFile, locate
from asrdata.validation import check_text


@dataclass(frozen=True)
class ManifestBlock(RowBlock):
    block: Block
    id_prefix: str


@dataclass(frozen=True)
class ManifestBlocks:
    """Lists the shards of a plain corpus, which takes one quick pass over its manifests."""

    manifests: tuple[str, ...]

    def __call__(self) -> list[Shard]:
        require_files("manifest", self.manifests)
        shards: list[Shard] = []
        first = 0
        for path, prefix in relative_folders(self.manifests).items():
            for block, rows in row_blocks(path):
                shards.append(ManifestBlock(path, range(first, first + rows), block, prefix))
                first += rows
        return shards


@dataclass(frozen=True)
class ReadManifest(BlockReader):
    text_field: str = "text"
    lang_field: str = "lang"

    def __post_init__(self) -> None:
        check_text("text_field", self.text_field)
        check_text("lang_field", self.lang_field)

    def __call__(self, items: Iterable[ManifestBlock]) -> Iterator[Sample]:
        for shard in items:
            reader = RowReader(shard.path, self.text_field, self.lang_field, id_prefix=shard.id_prefix)
            folder = beside(shard.path)
            for sample in reader.samples(read_manifest(shard.path, shard.rows.start - shard.block.row, shard.block)):
                if sample.origin and (name := sample.origin.member) and not is_marked(sample.fields):
                    sample.source = _audio_file(locate(folder, name, sample.origin), name)
                yield sample


def _audio_file(location: str, as_written: str) -> Blob:
    """If the file is not beside its manifest, NeMo looks in the working directory."""
    return FileBlob(location, fallback=as_written) if is_local(location) else RemoteFile(location)
