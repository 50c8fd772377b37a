"""A server behind loopback proxies that can cut its connections."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from tests.support.calls import running


class Cutter:
    def __init__(self):
        self.down = False
        """New connections are closed at once."""
        self.budget = None
        """How many bytes a connection may bring back before it is cut."""
        self.muted = False
        """Requests arrive, and replies are lost."""
        self.cuts = 0
        self._writers = set()
        self._stack = AsyncExitStack()

    async def front(self, port):
        """Opens a proxy to the port that `port()` will give, and returns its `host:port`."""

        async def handle(reader, writer):
            if self.down:
                return writer.transport.abort()
            with suppress(OSError, asyncio.CancelledError):
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port())
                self._writers |= {writer, far_writer}
                await asyncio.gather(self._pump(reader, far_writer, False), self._pump(far_reader, writer, True))
                self._writers -= {writer, far_writer}
            return writer.close()

        server = await asyncio.start_server(handle, "127.0.0.1", 0)
        self._stack.callback(server.close)
        return f"127.0.0.1:{server.sockets[0].getsockname()[1]}"

    async def _pump(self, reader, writer, back):
        passed = 0
        with suppress(OSError):
            while data := await reader.read(65536):
                if back and self.budget is not None and (passed := passed + len(data)) > self.budget:
                    writer.write(data[: len(data) // 2])
                    self.cuts += 1
                    break
                if not (back and self.muted):
                    writer.write(data)
        writer.close()

    def cut(self, stay_down=False):
        self.down = stay_down
        for writer in self._writers:
            writer.transport.abort()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        self.cut(stay_down=True)
        await self._stack.aclose()


@asynccontextmanager
async def behind_cutter(agent, **options):
    """Yields a `Cutter`, whose `url` leads to the agent on every transport, and whose `server` is the way round it."""
    async with Cutter() as cutter:
        cutter.url = "http://" + await cutter.front(lambda: int(cutter.server.url.rpartition(":")[2]))
        grpc = await cutter.front(lambda: int(cutter.server.grpc.rpartition(":")[2]))
        async with running(agent, public_url=cutter.url, public_grpc=grpc, **options) as cutter.server:
            yield cutter
