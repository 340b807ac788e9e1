"""Some members of a tar that cannot seek. They are known by their bytes, and read when the first is wanted."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from contextlib import suppress
from typing import Any

from asrdata.errors import StorageError
from asrdata.storage.blob import Blob, BytesBlob
from asrdata.storage.locations import nominal_path
from asrdata.storage.replies import Replies, forgetting
from asrdata.storage.settings import settings
from asrdata.storage.stream import blob_chunks
from asrdata.storage.tar import read_members
from asrdata.storage.tar_format import TarError


def whole_checksum(audio: Blob) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for chunk in blob_chunks(audio):
        digest.update(chunk)
    return digest.hexdigest()


def changed(location: str) -> StorageError:
    return StorageError(
        f"{nominal_path(location)} has been replaced or changed since this row was exported: "
        "restore that file, or export again",
        reason="changed file",
    )


class StreamedTar:
    def __init__(self, location: str) -> None:
        self.location = location
        self.wanted = defaultdict[int, set[str]](set)
        """The checksums of the members to keep, by their size."""
        self._settings, self._replies = settings(), Replies()

    def member(self, checksum: str) -> Blob:
        """The first thread to ask reads the tar, and the others wait."""
        with self._settings.in_force(), forgetting():
            if (found := self._replies.once("members", self._hold).get(checksum)) is None:
                raise changed(self.location)
        return found

    def _hold(self) -> dict[str, Blob]:
        held = {}
        with suppress(TarError):  # only the rows whose members come after the damage fail
            for _, content in read_members(self.location, whole=True):
                if content.size in self.wanted and (checksum := whole_checksum(content)) in self.wanted[content.size]:
                    held[checksum] = content
        return held


class StreamedMember(Blob):
    def __init__(self, tar: StreamedTar, size: int, checksum: str) -> None:
        self.tar, self._size, self.checksum = tar, size, checksum
        tar.wanted[size].add(checksum)

    @property
    def size(self) -> int:
        return self._size

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        return self.tar.member(self.checksum).read(start, size)

    def for_reading(self, *, whole: bool) -> Blob:
        return self.tar.member(self.checksum).for_reading(whole=whole)

    def __reduce__(self) -> tuple[Any, ...]:
        return BytesBlob, (self.read(),)
