"""The ASGI app that `asgi_app` gives, to run under another server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Self

from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.app.assembly import Assembly
from a2a_grpc_bridge.server.asgi import HttpApp
from a2a_grpc_bridge.server.exchange import Receive, Scope, Send


class Application:
    """An ASGI app. It opens at the first request if need be; `async with` or a lifespan also closes it."""

    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self._opening = asyncio.Lock()
        self._opened: AsyncExitStack | None = None
        self._http: HttpApp | None = None
        """It outlives closing, to answer the calls that come while turns finish."""

    async def __aenter__(self) -> Self:
        async with self._opening, AsyncExitStack() as stack:
            if self._opened is None:
                self._assembly.open_audit(stack)
                self._http = (await self._assembly.open(stack)).http
                self._opened = stack.pop_all()
                self._assembly.announce()
        return self

    async def __aexit__(self, *_: object) -> None:
        opened = self._opened
        self._opened = None
        if opened:
            await opened.aclose()

    @asynccontextmanager
    async def lifespan(self, _: object = None) -> AsyncIterator[None]:
        """The `lifespan` for a Starlette or FastAPI app that mounts this one; they do not pass theirs on."""
        async with self:
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            if self._http is None:
                await self.__aenter__()
            assert self._http
            await self._http(scope, receive, send)
        elif scope["type"] == "lifespan":
            await self._follow_lifespan(receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _follow_lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        try:
            await self.__aenter__()
        except SetupError as error:
            await send({"type": "lifespan.startup.failed", "message": str(error)})
            return
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self.__aexit__()
        await send({"type": "lifespan.shutdown.complete"})
