"""Streaming an answer from a client that runs on fsspec's event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from asrdata.storage.drivers.answers import Answer
from asrdata.storage.settings import settings

_T = TypeVar("_T")
_READ_BYTES = 1 << 20


class Body(NamedTuple):
    read: Callable[[int], Awaitable[bytes]]
    close: Callable[[], object]


def run(loop: asyncio.AbstractEventLoop, call: Coroutine[Any, Any, _T]) -> _T:
    """Wait for the result, for no longer than `timeout_seconds`."""
    return asyncio.run_coroutine_threadsafe(asyncio.wait_for(call, settings().timeout_seconds), loop).result()


@contextmanager
def streamed(loop: asyncio.AbstractEventLoop, request: Awaitable[tuple[Answer, Body | None]]) -> Iterator[Answer]:
    """The answer, with its body as chunks. A small one takes a single call into the loop."""
    reader = _Reader()
    try:
        answer, first = run(loop, reader.start(request))
        answer.body = reader.chunks(loop, first)
        yield answer
    finally:
        if reader.body:
            loop.call_soon_threadsafe(reader.body.close)


class _Reader:
    def __init__(self) -> None:
        self.body: Body | None = None
        """None once it has been read to its end."""
        self._failure: Exception | None = None

    async def start(self, request: Awaitable[tuple[Answer, Body | None]]) -> tuple[Answer, bytes]:
        answer, self.body = await request
        return answer, await self._next()

    def chunks(self, loop: asyncio.AbstractEventLoop, first: bytes) -> Iterator[bytes]:
        yield first
        while self.body:
            if self._failure:
                raise self._failure
            yield run(loop, self._next())

    async def _next(self) -> bytes:
        """What arrived before a failure is given out first, so that the next attempt can go on from there."""
        parts, room = [], _READ_BYTES
        try:
            while self.body and room > 0:
                parts.append(part := await self.body.read(room))
                room -= len(part)
                if not part:
                    self.body.close()
                    self.body = None
        except Exception as error:
            self._failure = error
        return b"".join(parts)
