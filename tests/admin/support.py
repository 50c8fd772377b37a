"""Servers that have operators, and short ways to call their service."""

import sqlite3
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import grpc
import pytest

from a2a_grpc.transport.status import from_status
from a2a_grpc.types import admin as a
from tests.support.calls import client, running

SERVICE = "a2agrpc.admin.v1.AdminService"
METHODS = [method.name for method in a.DESCRIPTOR.services_by_name["AdminService"].methods]
KEYS = {"ann": "a" * 32, "bob": "b" * 32, "olga": "o" * 32}
every_store = pytest.mark.parametrize("kind", ["memory", "sqlite", pytest.param("postgres", marks=pytest.mark.slow)])


def headers_of(name):
    return {"x-api-key": KEYS[name]} if name else {}


def with_operators(folder):
    """The options of a server whose operator is olga."""
    keys = folder / "keys.txt"
    keys.write_text("".join(f"{name}:{key}\n" for name, key in KEYS.items()))
    return {"api_keys": keys, "grant_scopes": {"olga": "ops"}, "admin_scope": "ops", "webhook_allow": "127.0.0.1"}


class Operator:
    """`await operator.ListTasks(page_size=1)` calls a method over gRPC."""

    def __init__(self, channel, headers):
        self._channel = channel
        self._metadata = tuple(headers.items())

    def __getattr__(self, method):
        async def call(**fields):
            request = getattr(a, f"{method}Request")(**fields).SerializeToString()
            try:
                reply = await self._channel.unary_unary(f"/{SERVICE}/{method}")(request, metadata=self._metadata)
            except grpc.aio.AioRpcError as failure:
                raise from_status(failure) from None
            return getattr(a, f"{method}Response").FromString(reply)

        return call

    async def every(self, method, field, **fields):
        """The rows of all pages."""
        rows, token = [], ""
        while True:
            page = await getattr(self, method)(page_token=token, **fields)
            rows += getattr(page, field)
            token = page.next_page_token
            if not token:
                return rows

    async def ids(self, **fields):
        return [task.id for task in await self.every("ListTasks", "tasks", **fields)]

    async def timeline(self, id, **fields):
        return await self.every("ListTaskEvents", "events", task={"id": id}, **fields)

    async def parked(self, **fields):
        return await self.every("ListParkedWebhooks", "webhooks", **fields)


@asynccontextmanager
async def operating(server, headers=None):
    async with grpc.aio.insecure_channel(server.grpc) as channel:
        yield Operator(channel, headers_of("olga") if headers is None else headers)


@asynccontextmanager
async def site(served, folder, **options):
    """A server, with clients for its two callers and its operator."""
    async with (
        running(served, **with_operators(folder) | options) as server,
        client(server, headers=headers_of("ann")) as ann,
        client(server, headers=headers_of("bob")) as bob,
        operating(server) as olga,
    ):
        yield SimpleNamespace(server=server, ann=ann, bob=bob, olga=olga)


def restore(request, url, script):
    """Loads a dump into an empty place."""
    if url.startswith("sqlite:"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:"))) as db:
            db.executescript(script)
    else:
        request.getfixturevalue("postgres").sql(url, script)
    return url
