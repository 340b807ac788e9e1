"""Reading a file or a range in one request, whose answer also tells whether the file has changed."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Generator
from contextlib import AbstractContextManager

from asrdata.storage.drivers.answers import Answer
from asrdata.storage.drivers.base import Driver, Status

_FIRST_BYTE = "bytes=0-0"
_BEYOND_THE_END = 416


class StreamingDriver(Driver):
    """For every store that speaks HTTP. A subclass only has to make the requests."""

    @abstractmethod
    def _request(self, method: str, span: str | None = None) -> AbstractContextManager[Answer]:
        """A HEAD or a GET of the file. `span` is the Range header."""

    def status(self) -> Status:
        with self._request("HEAD") as answer:
            told = answer.code < 300 and (answer.stored_size is not None or answer.encoding)
            if told or answer.retry_after is not None:
                return self._status_in(answer)
        with self._request("GET", _FIRST_BYTE) as answer:  # a signed URL, for one, allows only GET
            if answer.code != _BEYOND_THE_END:
                return self._status_in(answer)
        with self._request("GET") as answer:  # it is empty
            return self._status_in(answer)

    def serves_ranges(self) -> bool:
        with self._request("GET", _FIRST_BYTE) as answer:
            if answer.code != _BEYOND_THE_END:
                answer.raise_if_failed()
            return answer.is_partial and not answer.encoding

    def read(self, start: int, end: int | None) -> Generator[bytes, None, None]:
        span = f"bytes={start}-{'' if end is None else end - 1}" if start or end else None
        with self._request("GET", span) as answer:
            if answer.code == _BEYOND_THE_END:
                self._require_end_before(start)
                return
            is_first, size = self.encoding is None, self._verify(answer)
            if is_first and span and self.encoding:  # the caller meant a range of the content, which this is not
                return
            position = start if answer.first_byte is None else answer.first_byte
            if position > start:
                raise OSError(f"the server answered from byte {position}")
            for chunk in answer.body:
                wanted = chunk[max(start - position, 0) : None if end is None else max(end - position, 0)]
                position += len(chunk)
                if wanted:
                    yield wanted
                if end is not None and position > end:  # at `end` itself, reading on frees the connection
                    break
        if end is not None and position >= end:
            return
        if size is not None and position < size:
            raise ConnectionError(f"the response ended at byte {position:,} of {size:,}")
        closed_cleanly = size is not None or "chunked" in answer.headers.get("transfer-encoding", "")
        if position < start and size is None:
            raise ConnectionError(f"the response ended at byte {position:,}, sooner than an earlier one")
        if position > start and not closed_cleanly:
            yield from self.read(position, end)  # with no length, only asking again tells an end from a cut

    def _verify(self, answer: Answer) -> int | None:
        """Raise unless the answer is of the file that was seen before. Returns its stored size."""
        self._require_unchanged(status := self._status_in(answer))
        assert self._seen
        return answer.stored_size if self.encoding or status.size is not None else self._seen.size

    def _require_end_before(self, start: int) -> None:
        """After a refused range: the file may be that short, or have shrunk, or be encoded."""
        self._require_unchanged(status := self.status())
        if status.size is not None and start < status.size:
            raise OSError(f"the server refused a range from byte {start:,} of {status.size:,}")

    def _status_in(self, answer: Answer) -> Status:
        answer.raise_if_failed()
        self._note_encoding(answer.encoding)
        if not answer.encoding:
            return Status(answer.stored_size, self._version_in(answer))
        return Status(None, self._version_in(answer) or str(answer.stored_size or ""))

    def _note_encoding(self, encoding: str) -> None:
        if self.encoding not in (None, encoding):
            raise self._changed()
        self.encoding = encoding

    def _version_in(self, answer: Answer) -> str:
        return answer.headers.get("etag") or answer.headers.get("last-modified", "")
