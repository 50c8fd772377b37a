"""Runs an `AgentExecutor` written for a2a-sdk, unchanged, on whichever of 0.3 and 1.x is installed."""

import inspect
from typing import Any

from a2a_grpc.engine.agent import Agent
from a2a_grpc.errors import SetupError


def from_executor(executor: Any, name: str) -> Agent:
    """The executor's class names it, so `name` is not needed."""
    try:
        from a2a import types
    except ModuleNotFoundError:
        raise SetupError("an executor with `execute` and `cancel` needs a2a-sdk, which is not installed") from None
    from a2a_grpc_bridge.adapters.a2a_sdk.running import make_agent

    if hasattr(types.Task, "DESCRIPTOR"):
        from a2a_grpc_bridge.adapters.a2a_sdk.v1 import SDK
    else:
        from a2a_grpc_bridge.adapters.a2a_sdk.v03 import SDK
    if inspect.isclass(executor):
        try:
            executor = executor()
        except Exception as error:
            raise SetupError(f"{executor.__name__}() failed: {error}; serve an instance instead") from error
    return make_agent(executor, SDK)
