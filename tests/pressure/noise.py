"""All that a noisy caller does. Each misdeed cleans up after itself, but only when its time is up."""

import asyncio
import gzip
import socket
from collections import Counter
from contextlib import AsyncExitStack, suppress

import aiohttp
import grpc
import orjson

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc_bridge import codec
from tests.pressure.stage import unread
from tests.support.calls import request
from tests.support.pressure import SERVICE, channel, sized

MB = 1_000_000
HEADERS = {"content-type": "application/json", "a2a-version": "1.0"}
# What a noisy caller may be told. Any other error is the server's fault, and is counted by its words.
_FAIR = (e.ResourceExhaustedError, e.TaskNotFoundError, e.TaskNotCancelableError, e.UnsupportedOperationError)
FAIR_OUTCOMES = {"answered", "stalled", "abandoned", *(kind.__name__ for kind in _FAIR)}


def json_call(operation, asked):
    return orjson.dumps({"jsonrpc": "2.0", "id": 1, "method": operation.name, "params": codec.encode(asked)})


def http_call(body):
    headers = HEADERS | {"host": "localhost", "content-length": len(body)}
    return "".join(["POST / HTTP/1.1\r\n", *(f"{k}: {v}\r\n" for k, v in headers.items()), "\r\n"]).encode() + body


class Misdeed:
    """One bout, on one transport and to one agent. `lasts` is how many seconds it keeps what it has taken."""

    def __init__(self, server, calls, over_grpc, tenant, random, shrink, lasts, outcomes: Counter):
        self._server = server
        self._calls = calls
        self._over_grpc = over_grpc
        self._tenant = tenant
        self._random = random
        self._shrink = shrink
        self._lasts = lasts
        self._outcomes = outcomes
        self._size = random.randint(4 * MB, 10 * MB) // shrink

    def _count(self, most):
        return max(self._random.randint(most // 2, most) // self._shrink, 2)

    async def _try(self, call):
        try:
            reply = await call
        except e.A2AError as error:
            self._outcomes[type(error).__name__ if isinstance(error, _FAIR) else str(error)] += 1
            return None
        self._outcomes["answered"] += 1
        return reply

    async def _many(self, most, call):
        async def one():
            await self._try(call())

        await asyncio.gather(*(one() for _ in range(self._count(most))))

    def _send(self, *parts, **options):
        return self._calls.send(*parts, tenant=self._tenant, **options)

    async def _task(self, stack, words, **options):
        """A task that is canceled at the end. None if it was refused."""
        task = await self._try(self._send(words, **options))
        if task:
            stack.push_async_callback(lambda: self._try(self._calls.cancel(task.id, tenant=self._tenant)))
        return task

    async def _stall(self, stack, most, operation, asked):
        """Makes calls whose replies are never read."""
        for _ in range(self._count(most)):
            if self._over_grpc:
                connection = await stack.enter_async_context(channel(self._server))
                call = connection.unary_stream(SERVICE + operation.name)(asked.SerializeToString())
                stack.callback(call.cancel)
            else:
                await stack.enter_async_context(unread(self._server.url, http_call(json_call(operation, asked))))
            self._outcomes["stalled"] += 1
        await asyncio.sleep(self._lasts)

    async def large_requests(self):
        file = t.Part(raw=self._random.randbytes(self._size))
        await self._many(24, lambda: self._send("sleep:0.2", file, history_length=0))

    async def large_replies(self):
        await self._many(16, lambda: self._send(f"make:{self._size}"))

    async def large_reads(self):
        if task := await self._try(self._send(f"make:{self._size}")):
            await self._many(30, lambda: self._calls.get(task.id, tenant=self._tenant))

    async def refused_calls(self):
        for _ in range(self._count(20)):
            await self._try(self._send("x" * (self._size // 2), task=t.Task(id="none")))
        await self._try(self._send("x" * 17 * MB))

    async def packed_calls(self):
        """A few kilobytes that inflate to millions of empty parts."""
        if self._over_grpc:
            async with channel(self._server, compression=grpc.Compression.Gzip) as connection:
                call = connection.unary_unary(SERVICE + "SendMessage")(sized(2, b"\x2a\x00" * self._size))
                assert await call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        else:
            body = json_call(s.SEND, request("x")).replace(b'"parts":[', b'"parts":[' + b"{}," * (self._size // 2))
            headers = HEADERS | {"content-encoding": "gzip"}
            async with aiohttp.request("POST", self._server.url, data=gzip.compress(body, 1), headers=headers) as reply:
                assert (await reply.json())["error"]["code"] == e.ResourceExhaustedError.code
        self._outcomes["ResourceExhaustedError"] += 1

    async def abandoned_calls(self):
        file = t.Part(raw=bytes(self._size))

        async def abandon():
            with suppress(TimeoutError):
                async with asyncio.timeout(self._random.uniform(0.05, 1) * self._lasts / 4):
                    await self._try(self._send(f"sleep:{self._lasts / 2}", file, history_length=0))
            self._outcomes["abandoned"] += 1

        await asyncio.gather(*(abandon() for _ in range(self._count(16))))

    async def unfinished_requests(self):
        data = memoryview(http_call(json_call(s.SEND, request("x" * self._size, tenant=self._tenant))))

        async def stop_short():
            with suppress(TimeoutError):
                async with asyncio.timeout(self._lasts), unread(self._server.url, data[:-10]):
                    await asyncio.Event().wait()
            self._outcomes["abandoned"] += 1

        await asyncio.gather(*(stop_short() for _ in range(self._count(60))))

    async def stalled_subscribers(self):
        async with AsyncExitStack() as stack:
            if task := await self._task(stack, f"make:{self._size} ask"):
                await self._stall(stack, 60, s.SUBSCRIBE, t.SubscribeToTaskRequest(id=task.id, tenant=self._tenant))

    async def stalled_senders(self):
        words = f"make:{self._size // 2} " * 3
        async with AsyncExitStack() as stack:
            # A gRPC client cannot be kept from reading a single reply.
            operation = s.STREAM if self._over_grpc else self._random.choice((s.SEND, s.STREAM))
            await self._stall(stack, 24, operation, request(words, tenant=self._tenant))

    async def dead_receivers(self):
        async with AsyncExitStack() as stack:
            # It takes connections, and reads nothing.
            port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            task = await self._task(stack, "ask")
            if task is None:
                return
            configs = [
                t.TaskPushNotificationConfig(tenant=self._tenant, task_id=task.id, id=str(number))
                for number in range(self._count(100))
            ]
            service = self._calls.service
            for config in configs:
                config.url = f"http://127.0.0.1:{port}/{config.id}"
                await self._try(service.create_task_push_notification_config(config, self._calls.call()))
            await self._try(self._send(f"make:{self._size} ask", task=task))
            await asyncio.sleep(self._lasts)
            for config in configs:
                asked = t.DeleteTaskPushNotificationConfigRequest(tenant=self._tenant, task_id=task.id, id=config.id)
                await self._try(service.delete_task_push_notification_config(asked, self._calls.call()))

    async def long_turns(self):
        for _ in range(9):
            await self._many(100, lambda: self._send(f"sleep:{self._lasts}", return_immediately=True))


MISDEEDS = [name for name in vars(Misdeed) if not name.startswith("_")]
