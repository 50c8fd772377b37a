"""Where our own headers come from: fixed ones, and a function that may fetch a token."""

from collections.abc import Awaitable, Callable, Mapping
from inspect import isawaitable
from typing import Protocol, runtime_checkable

Credentials = Callable[[], Mapping[str, str] | Awaitable[Mapping[str, str]]]
"""Returns the headers for one call, on any transport."""


@runtime_checkable
class Renewable(Protocol):
    """Credentials that can be fetched again."""

    def drop(self, refused: Mapping[str, str]) -> None: ...


def joined(headers: Mapping[str, str], credentials: Credentials | None) -> Credentials:
    async def all_headers() -> Mapping[str, str]:
        fresh = credentials() if credentials else {}
        if isawaitable(fresh):
            fresh = await fresh
        return {**headers, **fresh}

    return _Renewing(all_headers, credentials) if isinstance(credentials, Renewable) else all_headers


class _Renewing:
    """Keeps the credentials' way to drop a token that the agent has refused."""

    def __init__(self, all_headers: Credentials, credentials: Renewable) -> None:
        self._all_headers = all_headers
        self.drop = credentials.drop

    def __call__(self) -> Mapping[str, str] | Awaitable[Mapping[str, str]]:
        return self._all_headers()
