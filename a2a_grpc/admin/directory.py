"""From the names that an operator knows to the owners under which a store keeps tasks."""

from collections.abc import Callable, Iterable
from itertools import product
from typing import NamedTuple

from a2a_grpc.engine.intake import key_of
from a2a_grpc.errors import InvalidParamsError, TaskNotFoundError
from a2a_grpc.service import Call, Caller
from a2a_grpc.store.base import REPLIES, without_replies
from a2a_grpc.store.overview import Overview, Summary
from a2a_grpc.types import admin as a

Names = Callable[[], Iterable[str]]
_OWNERS_NAMED = 5
"""In the error about an id that several have."""


def with_replies(owner: str) -> set[str]:
    """An owner's plain replies are stored apart from its tasks."""
    return {without_replies(owner), without_replies(owner) + REPLIES}


def _owner_of(tenant: str, caller: Caller) -> str:
    owner, _ = key_of(tenant, Call(caller=caller), "")
    return owner


class Owners(NamedTuple):
    """A caller's owners, each with the scheme that it stands for."""

    possible: dict[str, str]
    known: dict[str, str]
    """Those under which the store has something."""


class Directory:
    def __init__(self, overview: Overview, agents: Names, schemes: Names) -> None:
        """`agents` and `schemes` give those that the server has now. They help to find the tasks that have no names."""
        self._overview = overview
        self._agents = agents
        self._schemes = schemes

    async def task(self, selector: a.TaskSelector, field: str = "task") -> Summary:
        if not selector.id:
            raise InvalidParamsError.at(f"{field}.id", "is required")
        if selector.HasField("owner"):
            task = await self._overview.task((selector.owner, selector.id))
            found = [task] if task else []
        else:
            found = await self._overview.tasks_with_id(selector.id, _OWNERS_NAMED)
        if not found:
            raise TaskNotFoundError.of(selector.id[:200])
        if len(found) > 1:
            owners = ", ".join(sorted(f"{task.owner!r} ({task.caller_name or 'no name'})" for task in found))
            raise InvalidParamsError.at(f"{field}.owner", f"is needed, as several have a task with this id: {owners}")
        return found[0]

    async def owners(self, selector: a.CallerSelector, asker: Caller, field: str = "caller") -> Owners:
        if not selector.name:
            raise InvalidParamsError.at(f"{field}.name", "is required")
        samples = await self._overview.samples_of(selector.name)
        if selector.HasField("scheme"):
            schemes = {selector.scheme}
        else:
            # A hook's word for its scheme shows only in its callers, and the operator may be one of them.
            schemes = {"", asker.scheme, *self._schemes(), *(sample.caller_scheme or "" for sample in samples)}
        tenants = {"", *self._agents(), *selector.tenants, *(sample.tenant or "" for sample in samples)}
        possible = {
            owner: scheme
            for tenant, scheme in product(tenants, schemes)
            for owner in with_replies(_owner_of(tenant, Caller(selector.name, scheme=scheme)))
        }
        known = await self._overview.known_among(possible)
        return Owners(possible, {owner: possible[owner] for owner in known})
