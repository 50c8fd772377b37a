"""`connect_blocking`: the same client, run on a thread of its own, for code with no event loop."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from functools import cache, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from a2a_grpc_bridge.client.connect import Client, Stream, connect
from a2a_grpc_bridge.client.results import Result, Update

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")


@cache
def _loop() -> asyncio.AbstractEventLoop:
    # One for the process, since grpcio's loops compete for its events.
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="a2a-grpc", daemon=True).start()
    return loop


def _wait(awaitable: Awaitable[T]) -> T:
    async def run() -> T:
        return await awaitable

    future = asyncio.run_coroutine_threadsafe(run(), _loop())
    try:
        return future.result()
    finally:
        future.cancel()  # For when Ctrl-C ends the wait.


def _iterate(items: AsyncIterator[T]) -> Iterator[T]:
    while (item := _wait(anext(items, None))) is not None:
        yield item


class BlockingStream:
    """A `Stream` without `await`."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[Update]:
        return _iterate(self._stream)

    @property
    def current(self) -> Result:
        return self._stream.current

    def result(self) -> Result:
        return _wait(self._stream.result())

    def close(self) -> None:
        _wait(self._stream.aclose())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _through(
    method: Callable[Concatenate[Client, P], T], finish: Callable[[T], R]
) -> Callable[Concatenate["BlockingClient", P], R]:
    @wraps(method)
    def blocking(self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return finish(method(self._client, *args, **kwargs))

    return blocking


class BlockingClient:
    """A `Client` without `await`. Threads may share it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.card = client.card
        self.transport = client.transport
        self.version = client.version

    send = _through(Client.send, _wait)
    answer = _through(Client.answer, _wait)
    start = _through(Client.start, _wait)
    get = _through(Client.get, _wait)
    cancel = _through(Client.cancel, _wait)
    extended_card = _through(Client.extended_card, _wait)
    stream = _through(Client.stream, BlockingStream)
    subscribe = _through(Client.subscribe, BlockingStream)
    list = _through(Client.list, _iterate)


def _entering(
    opener: Callable[P, AbstractAsyncContextManager[Client]],
) -> Callable[P, AbstractContextManager[BlockingClient]]:
    @contextmanager
    def connect_blocking(*args: Any, **kwargs: Any) -> Iterator[BlockingClient]:
        """`connect` for a plain `with`. It takes the same arguments."""
        connection = opener(*args, **kwargs)
        client = _wait(connection.__aenter__())
        try:
            yield BlockingClient(client)
        finally:
            _wait(connection.__aexit__(None, None, None))

    return connect_blocking


connect_blocking = _entering(connect)
