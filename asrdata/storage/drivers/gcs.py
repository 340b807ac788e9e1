"""`gs://`."""

from __future__ import annotations

import json
from contextlib import AbstractContextManager
from urllib.parse import quote

from asrdata.storage.drivers.answers import Answer
from asrdata.storage.drivers.base import Status
from asrdata.storage.drivers.encodings import encoding_in
from asrdata.storage.drivers.event_loop import Body, streamed
from asrdata.storage.drivers.filesystems import open_url
from asrdata.storage.drivers.streaming import StreamingDriver

_BEYOND_ANY_OBJECT = 1 << 50


class GcsDriver(StreamingDriver):
    """Makes its own requests in gcsfs's session, since `cat_file` neither streams nor shows the answer's headers."""

    def __init__(self, url: str, expected: Status | None = None) -> None:
        super().__init__(url, expected)
        self._files, self._path = open_url(url)
        self._bucket, self._key, self._generation = self._files.split_path(self._path)

    def status(self) -> Status:
        url = f"{self._files.base}b/{self._bucket}/o/{quote(self._key, safe='')}"
        query = f"?generation={self._generation}" if self._generation else ""
        with streamed(self._files.loop, self._get(url + query, {"Accept-Encoding": "identity"})) as answer:
            answer.raise_if_failed()
            about = json.loads(b"".join(answer.body))
        self._note_encoding(encoding_in(about.get("contentEncoding", "")))
        return Status(None if self.encoding else int(about["size"]), about.get("etag") or about.get("generation", ""))

    def _request(self, method: str, span: str | None = None) -> AbstractContextManager[Answer]:
        span = span or "bytes=0-"
        headers = {
            "Range": f"{span}{_BEYOND_ANY_OBJECT}" if span.endswith("-") else span,
            "Accept-Encoding": "gzip",  # or else an encoded object is decoded for us, and the range is ignored
        }
        return streamed(self._files.loop, self._get(self._files.url(self._path), headers))

    def _verify(self, answer: Answer) -> int | None:
        """A download's ETag need not be spelt as in the object's metadata. Where they differ, the metadata decides."""
        status = self._status_in(answer)
        if not status.version or (self._seen and self._seen.version != status.version):
            status = self.status()
        self._require_unchanged(status)
        return status.size if answer.stored_size is None else answer.stored_size

    def _version_in(self, answer: Answer) -> str:
        return answer.headers.get("etag", "").strip('"')

    async def _get(self, url: str, headers: dict[str, str]) -> tuple[Answer, Body]:
        from aiohttp import ClientTimeout

        if not self._key:
            raise IsADirectoryError
        session = await self._files._set_session()
        response = await session.get(
            url,
            params=self._files._get_params({}),
            headers=self._files._get_headers(headers),
            auto_decompress=False,
            timeout=ClientTimeout(),  # each read has its own limit, and a stream has none
        )
        return Answer(response.status, response.reason, response.headers), Body(response.content.read, response.close)
