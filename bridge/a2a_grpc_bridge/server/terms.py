"""What the HTTP port asks of every connection, whichever version it speaks."""

import math
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from a2a_grpc.errors import A2AError, ResourceExhaustedError
from a2a_grpc.limits import MAX_METADATA_SIZE, Limits
from a2a_grpc_bridge.server.exchange import Receive, Scope, Send, with_status


@dataclass(frozen=True, kw_only=True)
class Terms:
    app: Callable[[Scope, Receive, Send], Awaitable[None]]
    limits: Limits
    http2: bool = False
    max_connection_age: float | None = None

    def retirement(self) -> float:
        """When a connection made now is too old. As on grpcio's port, a tenth either way keeps them out of step."""
        if self.max_connection_age is None:
            return math.inf
        return time.monotonic() + self.max_connection_age * random.uniform(0.9, 1.1)


def came_too_slowly(timeout: float) -> A2AError:
    return with_status(ResourceExhaustedError.past("request_timeout", timeout, "the request came too slowly"), 408)


def headers_too_large() -> A2AError:
    return with_status(ResourceExhaustedError.past("headers", MAX_METADATA_SIZE, "the headers are too large"), 431)
