"""Adds the operators' service to a server that has `admin_scope`."""

import asyncio
import logging
from contextlib import AsyncExitStack
from functools import partial

from a2a_grpc.admin.directory import Directory
from a2a_grpc.admin.methods import SERVICE, Checks, procedures
from a2a_grpc.admin.service import Admin
from a2a_grpc.errors import A2AError
from a2a_grpc.guard import Guarded
from a2a_grpc.store.overview import Overview
from a2a_grpc.transport.methods import Methods
from a2a_grpc_bridge.app.backend import Backend
from a2a_grpc_bridge.observe.calls import Observed

logger = logging.getLogger("a2a_grpc")
_INDEX_PATIENCE = 10
"""Seconds for which the start waits for the indexes. After that they are built while it serves."""


async def serve_operators(
    methods: Methods, backend: Backend, guarded: Guarded, observed: Observed, stack: AsyncExitStack
) -> None:
    settings = backend.plan.settings
    engine = backend.engine
    if settings.admin_scope is None or engine is None:
        return
    overview = engine.store.overview()
    building = asyncio.create_task(_build_indexes(overview))
    stack.callback(building.cancel)
    await asyncio.wait([building], timeout=_INDEX_PATIENCE)
    directory = Directory(overview, lambda: backend.roster.reachable, partial(_schemes, backend))
    admin = Admin(engine, overview, directory)
    checks = Checks(
        scope=settings.admin_scope, identify=guarded.identify, counted=guarded.counted, recorded=observed.action
    )
    methods.add(SERVICE, procedures(admin, checks))


def _schemes(backend: Backend) -> list[str]:
    return ["api-key", "certificate", backend.plan.settings.jwt_issuer or ""]


async def _build_indexes(overview: Overview) -> None:
    try:
        await overview.prepare()
    except A2AError as error:
        logger.warning("the operators' indexes could not be built, so their lists may be slow: %s", error)
