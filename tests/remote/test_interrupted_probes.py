"""A balancer with a dead replica behind it loses some requests, among them probes."""

import itertools
from contextlib import suppress

import pytest

from a2a_grpc import agent
from a2a_grpc.errors import UnavailableError
from a2a_grpc_bridge import connect
from tests.support.calls import running
from tests.support.cutter import Cutter


class Balancer(Cutter):
    def __init__(self):
        super().__init__()
        self.losses = []
        """Whether each of the next requests is lost, with its connection."""

    async def _pump(self, reader, writer, back):
        with suppress(OSError):
            while data := await reader.read(65536):
                if data.startswith((b"GET ", b"POST ")) and self.losses and self.losses.pop(0):
                    break
                writer.write(data)
        writer.close()


@pytest.mark.parametrize("transport", ["JSONRPC", "HTTP+JSON"])
async def test_a_client_stays_with_its_path_and_dialect_whichever_requests_are_lost(transport):
    heard = set()

    @agent()
    async def listener(turn):
        heard.add((turn.request.tenant, turn.call.version))

    async with Balancer() as cutter:
        url = "http://" + await cutter.front(lambda: int(server.url.rpartition(":")[2]))
        async with running(listener, public_url=url) as server, connect(url, transports=transport, reconnect=0) as ours:
            for pattern in itertools.product([False, True], repeat=4):
                cutter.cut(stay_down=True)
                with pytest.raises(UnavailableError):
                    await ours.send("down")
                cutter.down = False
                cutter.losses[:] = pattern
                with suppress(UnavailableError):
                    await ours.send("coming back")
                cutter.losses.clear()
                assert (await ours.send("back")).state == "completed"
    assert heard == {("", "1.0")}


@pytest.mark.parametrize("transport", ["JSONRPC", "HTTP+JSON"])
@pytest.mark.parametrize("lost", [1, 2, 3])
async def test_a_first_connection_takes_no_guess_for_probes_that_were_lost(transport, lost):
    heard = set()

    @agent()
    async def listener(turn):
        heard.add((turn.request.tenant, turn.call.version))

    async with Balancer() as cutter:
        url = "http://" + await cutter.front(lambda: int(server.url.rpartition(":")[2]))
        async with running(listener, public_url=url) as server:
            cutter.losses[:] = [False] + [True] * lost  # The card gets through.
            async with connect(url, transports=transport) as ours:
                cutter.losses.clear()
                await ours.send("hello")
    assert heard == {("", "1.0")}
