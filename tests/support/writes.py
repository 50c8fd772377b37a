"""Short ways to talk to a store in a test."""

from contextlib import asynccontextmanager

from a2a_grpc import types as t
from a2a_grpc.store import open_store
from a2a_grpc.store.base import Webhook, Write

KEY = ("ann", "task")
WORKING, ASKING, DONE = t.TASK_STATE_WORKING, t.TASK_STATE_INPUT_REQUIRED, t.TASK_STATE_COMPLETED


def write(after, *events, key=KEY, context_id="context", state=WORKING, updated=1, **more):
    snapshot = None if state == WORKING else b"snapshot %d" % (after + len(events))
    return Write(key, after, list(events), context_id, state, updated, snapshot, **more)


def hook(id="hook", key=KEY, delivered=0):
    return Webhook(key, id, "1.0", b"config", delivered)


@asynccontextmanager
async def opened(url, health=None):
    store = await open_store(url, health)
    try:
        yield store
    finally:
        await store.close()
