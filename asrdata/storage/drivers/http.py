"""`http://` and `https://`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from asrdata.storage.drivers.answers import Answer
from asrdata.storage.drivers.base import options_for
from asrdata.storage.drivers.sessions import send
from asrdata.storage.drivers.streaming import StreamingDriver

if TYPE_CHECKING:
    import requests

_READ_BYTES = 1 << 20
_WORTH_DRAINING = 16 << 10


class HttpDriver(StreamingDriver):
    """Reads through `requests`. fsspec's driver would lose a whole block at each failure."""

    @contextmanager
    def _request(self, method: str, span: str | None = None) -> Iterator[Answer]:
        headers = {"Accept-Encoding": "identity", **({"Range": span} if span else {})}
        with self._send(method, headers) as response:
            if response.ok and _is_listing(response):
                raise IsADirectoryError
            raw = response.raw
            body = iter(lambda: raw.read1(_READ_BYTES, decode_content=False), b"")
            yield Answer(response.status_code, response.reason, response.headers, body)
            if raw.length_remaining is not None and raw.length_remaining <= _WORTH_DRAINING:
                raw.drain_conn()  # only a connection that was read to the end can be used again

    def _send(self, method: str, headers: dict[str, str]) -> requests.Response:
        options = options_for(self.url)
        return send(method, self.url, {**options, "headers": {**(options.get("headers") or {}), **headers}})


def _is_listing(response: requests.Response) -> bool:
    return response.url.partition("?")[0].endswith("/") and "text/html" in response.headers.get("content-type", "")
