"""Conversations whose clips are loose files, or lie in the rows. Their shards are blocks of rows."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field

from asrdata.errors import DataError
from asrdata.formats.conversations.index import GoodRow, location_of
from asrdata.formats.conversations.samples import Manifest, SampleMaker, open_manifests
from asrdata.model.component import FILES
from asrdata.model.conversation import total_seconds
from asrdata.model.sample import Origin, RowBlock, in_blocks
from asrdata.model.source import EarlyFault, Layout, Row
from asrdata.stages.duration import measure
from asrdata.storage.files import require_files
from asrdata.storage.folders import local_size
from asrdata.storage.index import Index
from asrdata.storage.locations import beside
from asrdata.storage.pipe import check_allowed
from asrdata.storage.settings import settings_in_force


@dataclass(frozen=True)
class ConversationBlock(RowBlock):
    manifest: Manifest = field(repr=False)
    number: int


@dataclass(frozen=True)
class LooseConversations(Layout):
    shard_files: tuple[str, ...] = field(metadata=FILES)
    root: str | None = field(metadata=FILES)
    audio_placeholders: tuple[str, ...] | None

    stored_name = "ReadConversations"
    no_text_note = None

    @functools.cached_property
    def _manifests(self) -> list[Manifest]:
        require_files("file of conversations", self.shard_files)
        folders = [self.root or beside(path) for path in self.shard_files]
        return open_manifests(self.shard_files, folders, self.audio_placeholders, self.survey)

    def shards(self) -> list[ConversationBlock]:
        return [
            ConversationBlock(manifest.path, rows, manifest, number)
            for manifest in self._manifests
            for number, rows in enumerate(in_blocks(manifest.rows))
        ]

    def read(self, shard: ConversationBlock) -> Iterator[Row]:
        manifest, maker = shard.manifest, SampleMaker(shard.manifest, settings_in_force())
        if manifest.index.summary["first bad row"]:
            line, reason, cause = manifest.index.summary["first bad row"]
            yield EarlyFault(DataError(cause, reason=reason), Origin(manifest=shard.path, line=line))
        for number, row in zip(shard.rows, manifest.block(shard.number), strict=True):
            if not isinstance(row, GoodRow):
                yield maker.remark(row)
                continue
            if row.watched:
                _bring_up_to_date(row, manifest)
            yield maker.sample(row, number)

    def row_indexes(self) -> list[Index]:
        return [manifest.index for manifest in self._manifests]

    def versions(self) -> list[object]:
        return [(index.path.name, index.signature) for index in self.row_indexes()]


def _bring_up_to_date(row: GoodRow, manifest: Manifest) -> None:
    """Measure the audio that has changed since it was indexed, and refuse a command that is not allowed."""
    for place, name, offset, size in row.watched:
        if size is None:
            check_allowed(name, Origin(manifest=manifest.path, line=row.line))
        elif size != local_size(location := location_of(manifest.folder, name)):
            row.seconds = (*row.seconds[:place], measure(location, offset)[0], *row.seconds[place + 1 :])
            row.duration = total_seconds(row.seconds)
