"""Manifests whose rows name loose audio files, or point into others. Their shards are blocks of rows."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from asrdata.errors import DataError
from asrdata.formats.nemo.pointers import KEY, Follower, pointed_versions
from asrdata.formats.nemo.rows import RowReader, read_manifest
from asrdata.formats.shared.peek import head_of
from asrdata.model.compact import held_fields
from asrdata.model.component import FILES
from asrdata.model.sample import RowBlock
from asrdata.model.source import Fault, Layout, Row
from asrdata.stages.select import is_marked
from asrdata.storage.blob import Blob, FileBlob
from asrdata.storage.files import per_file, require_files
from asrdata.storage.line_index import row_blocks_of_all
from asrdata.storage.lines import Block, LineTooLong, read_rows
from asrdata.storage.locations import beside, is_local, relative_folders
from asrdata.storage.sources import RemoteFile, locate
from asrdata.validation import Text

_ARRAY = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*[{\]]")


@dataclass(frozen=True)
class ManifestBlock(RowBlock):
    block: Block
    id_prefix: str


def manifest_blocks(manifests: Sequence[str], check: Callable[[str], None] | None = None) -> list[ManifestBlock]:
    """The shards of some manifests, which takes one quick pass over them. `check` may refuse one before that."""
    require_files("manifest", manifests)
    shards, first, prefixes = [], 0, relative_folders(manifests)
    for (path, prefix), blocks in zip(prefixes.items(), row_blocks_of_all(list(prefixes), check), strict=True):
        for block, rows in blocks:
            shards.append(ManifestBlock(path, range(first, first + rows), block, prefix))
            first += rows
    return shards


@dataclass(frozen=True)
class PlainManifests(Layout):
    shard_files: tuple[str, ...] = field(metadata=FILES)
    text_field: Text = "text"
    lang_field: Text = "lang"

    stored_name = "ReadManifest"
    revision = 1

    @property
    def no_text_note(self) -> str:
        return f"row without {self.text_field!r}"

    def shards(self) -> list[ManifestBlock]:
        return manifest_blocks(self.shard_files, _refuse_array)

    def read(self, shard: ManifestBlock) -> Iterator[Row]:
        reader = RowReader(shard.path, self.text_field, self.lang_field, id_prefix=shard.id_prefix)
        samples = yield from reader.read(read_manifest(shard.path, shard.rows.start - shard.block.row, shard.block))
        folder, follower = beside(shard.path), Follower()
        for sample in samples:
            if sample.origin and (name := sample.origin.member) and not is_marked(fields := held_fields(sample)):
                sample.source = _audio_file(location := locate(folder, name, sample.origin), name)
                if KEY in fields:
                    try:
                        follower.follow(sample, location)
                    except DataError as error:
                        yield Fault(error, sample.origin)
                        continue
            yield sample

    def versions(self) -> list[object]:
        return pointed_versions(self.shard_files) or super().versions()


@per_file
def _refuse_array(manifest: str) -> None:
    try:
        start = b"".join(line[:100] for _, _, line in itertools.islice(read_rows(manifest, again=True), 2))
    except LineTooLong:
        if not _ARRAY.match(start := head_of(manifest)):
            raise
    if _ARRAY.match(start):
        raise DataError(
            f"{manifest} is a JSON array, but a NeMo manifest has one JSON object on each line. "
            f"Read it with ad.table({manifest!r})"
        )


def _audio_file(location: str, as_written: str) -> Blob:
    """A row's audio. As in NeMo, a file that is not beside its manifest is looked for in the working directory."""
    return FileBlob(location, as_written) if is_local(location) else RemoteFile(location)
