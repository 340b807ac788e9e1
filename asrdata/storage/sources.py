"""A sample's undecoded audio, from whatever names it."""

from __future__ import annotations

import os
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from asrdata.storage.blob import Blob, BytesBlob, FileBlob
from asrdata.storage.buffer import hold
from asrdata.storage.cache import CachedFile
from asrdata.storage.locations import is_http, is_local, is_pipe
from asrdata.storage.pipe import check_allowed
from asrdata.storage.ranges import Ranges
from asrdata.storage.remote import status
from asrdata.storage.replies import replies
from asrdata.storage.settings import StorageSettings, settings, settings_in_force
from asrdata.storage.stream import raw_chunks


def as_blob(source: Blob | bytes | str | os.PathLike[str]) -> Blob:
    if isinstance(source, Blob):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        return BytesBlob(bytes(source))
    location = os.fspath(source)
    return FileBlob(location) if is_local(location) else RemoteFile(location)


def locate(folder: str, name: str, where: object) -> str:
    """A path from a row. `folder` is what `beside` gives for its file."""
    if name[0] in "/~":
        return os.path.expanduser(name)
    if not is_local(name):
        check_allowed(name, where)
        return name
    return folder + (quote(name, errors="surrogateescape") if folder.startswith("http") and is_http(folder) else name)


def find_file(folder: str, name: str, where: object) -> str:
    """As `locate`, but a local file that is not there is looked for from the working directory, then from above."""
    location = locate(folder, name, where)
    if not is_local(location) or os.path.exists(location):
        return location
    others = (name, *(str(above / name) for above in Path(folder).absolute().parents))
    return next(filter(os.path.exists, others), location)


@dataclass(slots=True)
class RemoteFile(Blob):
    """A URL or a command's output. It remembers its pipeline's settings, to be readable after delivery."""

    location: str
    made_under: StorageSettings | None = field(default_factory=settings_in_force, repr=False, compare=False)

    @property
    def is_remote(self) -> bool:
        return not is_pipe(self.location)

    @property
    def size(self) -> int:
        return self.for_reading(whole=False).size

    def read(self, start: int = 0, size: int | None = None) -> bytes:
        return self.for_reading(whole=not start and size is None).read(start, size)

    def for_reading(self, *, whole: bool) -> Blob:
        with (self.made_under or settings()).in_force():
            check_allowed(self.location, "a sample's source")
            return replies().once((self.location, whole), self._whole if whole else self._seekable)

    def _seekable(self) -> Blob:
        if settings().cache_dir:  # a long recording, most likely, with more segments to come
            return CachedFile(self.location)
        if not is_pipe(self.location) and (found := status(self.location)).size:
            return Ranges(self.location, found)
        return self._whole()

    def _whole(self) -> Blob:
        with closing(raw_chunks(self.location)) as chunks:
            return hold(chunks)
