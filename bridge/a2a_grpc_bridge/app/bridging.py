"""Puts a bridge together, with or without a store, and adds, changes and removes its agents while it runs."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any

from a2a_grpc import service as s
from a2a_grpc.engine.rules import Rules as TaskRules
from a2a_grpc.guard import Guarded
from a2a_grpc.open_calls import OpenCall
from a2a_grpc_bridge.app import rules
from a2a_grpc_bridge.app.backend import Backend
from a2a_grpc_bridge.app.posts import Post, terms_of
from a2a_grpc_bridge.proxy.relay import Relay
from a2a_grpc_bridge.proxy.routing import ByCredentials, Routed
from a2a_grpc_bridge.proxy.turns import OwnTurns
from a2a_grpc_bridge.remote.watching import Pacer
from a2a_grpc_bridge.roster import LONE, Member

logger = logging.getLogger("a2a_grpc")
_PAUSE = 0.05
_LEAST_TIME_TO_READ = 1.0
"""For the readers of a removed agent's last turn to take its last events, however short the grace."""


async def _until(condition: Callable[[], object], seconds: float | None = None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(_PAUSE)


async def _outlast(calls: list[OpenCall], guarded: Guarded, seconds: float) -> None:
    def have_ended() -> bool:
        while calls and not guarded.is_open(calls[-1]):
            calls.pop()
        return not calls

    await _until(have_ended, seconds)


class _Bridge:
    def __init__(self, backend: Backend) -> None:
        self.services: dict[str, s.A2AService] = {}
        """For each reachable agent, where there is no store."""
        self._backend = backend
        self._roster = backend.roster
        self._pacer = Pacer()
        self._posts: dict[str, Post] = {}
        """Of the reachable agents."""
        self._open_posts: set[Post] = set()
        """Those, and the ones that have been replaced but are still in use."""
        self._own_turns: dict[str, OwnTurns] = {}
        self._task_rules: dict[str, TaskRules] = {}
        self._leaving: dict[str, asyncio.Task[None]] = {}
        self._retiring: set[asyncio.Task[None]] = set()

    def staff(self, guarded: Guarded) -> None:
        plan = self._backend.plan
        removed = [member for member in self._roster.values() if member.name not in plan.routes]
        self._roster.replace([self._member(name, guarded) for name in plan.routes])
        for member in removed:
            self._leaving[member.name] = self._in_background(self._see_off(member, guarded))
        engine = self._backend.engine
        if engine:
            leaving = {name: kept for name, kept in self._task_rules.items() if name in self._leaving}
            present = {name: rules.engine_rules(plan.settings, name, plan.limits) for name in plan.settings.agents}
            self._task_rules = leaving | present
            engine.set_rules(rules.engine_rules(plan.settings, LONE, plan.limits), self._task_rules)

    def _member(self, name: str, guarded: Guarded) -> Member:
        plan = self._backend.plan
        if name in self._leaving:
            self._leaving.pop(name).cancel()
        post = self._post(name, guarded)
        if not self._backend.engine:
            self.services[name] = self._limited(post)
        return Member(
            name=name,
            card=post.upstream.card,
            upstream=post.upstream,
            options=rules.table_of(plan.settings, name),
            rules=rules.rules_of(plan.settings, name, plan.limits),
            listed_for=rules.scopes_to_be_told(plan.settings, name),
        )

    def _post(self, name: str, guarded: Guarded) -> Post:
        terms = terms_of(self._backend.plan, name)
        earlier = self._posts.get(name)
        if earlier and earlier.terms == terms:
            return earlier
        post = Post(name, terms, self._backend, earlier)
        post.watch(self._pacer)
        self._posts[name] = post
        self._open_posts.add(post)
        if earlier:
            earlier.upstream.watcher.stop()
            self._in_background(self._retire(earlier, guarded))
        return post

    def _limited(self, post: Post) -> s.A2AService:
        plan = self._backend.plan
        name = post.name
        if not rules.has_own_turns(plan.settings, name):
            self._stop_limiting(name)
            return post.counted
        limits = rules.storeless_turns(plan.settings, name, plan.limits)
        if name not in self._own_turns:
            self._own_turns[name] = OwnTurns(post.counted, limits)
        turns = self._own_turns[name]
        turns.service = post.counted
        turns.set_limits(limits)
        return turns

    def _stop_limiting(self, name: str) -> None:
        if name in self._own_turns:
            self._own_turns.pop(name).stop_following()

    def _in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._retiring.add(task)
        task.add_done_callback(self._retiring.discard)
        return task

    async def _see_off(self, member: Member, guarded: Guarded) -> None:
        """Lets a removed agent's turns finish, and their readers hear of it. Then ends whatever is still open."""
        name = member.name
        post = self._posts[name]
        engine = self._backend.engine
        turn_timeout = member.rules.limits.turn_timeout
        sends = [opened for opened in guarded.calls_to(name) if s.SEND in opened.steps]
        await _outlast(sends, guarded, turn_timeout)
        if engine:
            await engine.drain(name)
        else:  # Only the agent knows which of the tasks that callers follow are running.
            await post.upstream.errands.flights.outlast()
            await _until(lambda: not post.counted.calls, turn_timeout)
        await _outlast(guarded.calls_to(name), guarded, max(self._backend.plan.settings.grace, _LEAST_TIME_TO_READ))
        del self._leaving[name]
        del self._posts[name]
        self.services.pop(name, None)
        self._stop_limiting(name)
        self._roster.forget(name)
        guarded.review()
        logger.info("the removed agent %s has finished its work", name)
        post.upstream.watcher.stop()
        await self._retire(post, guarded)

    async def _retire(self, post: Post, guarded: Guarded) -> None:
        """Closes an upstream that gets no more calls, once nothing uses it."""
        engine = self._backend.engine
        if engine:
            # A subscription reads the store, and may last for ever.
            calls = [opened for opened in guarded.calls_to(post.name) if s.SUBSCRIBE not in opened.steps]
            await engine.drain(post.name)
            await _outlast(calls, guarded, post.terms.limits.turn_timeout)
        await _until(lambda: not post.counted.calls)
        await post.retire()
        self._open_posts.discard(post)

    async def finish_turns(self, routed: Routed) -> None:
        """Without a store, one grace period covers the sends, and then the turns that no caller is waiting for."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._backend.plan.settings.grace
        routed.refuse_sends()
        await _until(lambda: not any(post.counted.sends for post in self._open_posts), deadline - loop.time())
        routed.refuse_all()
        await self.close(max(deadline - loop.time(), 0))

    async def close(self, grace: float = 0) -> None:
        for task in self._retiring:
            task.cancel()
        for name in list(self._own_turns):
            self._stop_limiting(name)
        posts = list(self._open_posts)
        self._open_posts.clear()
        await asyncio.gather(*(post.upstream.close(grace) for post in posts))


async def open_bridge(backend: Backend, stack: AsyncExitStack) -> None:
    bridge = _Bridge(backend)
    backend.staff = bridge.staff
    store = backend.plan.settings.store
    if store:
        stack.push_async_callback(bridge.close)  # Last, after the engine has given its grace.
        upstreams = backend.roster.upstreams
        engine = await backend.open_engine(Relay.to(upstreams), store, stack)
        backend.service = ByCredentials(engine, upstreams)
    else:
        routed = Routed(bridge.services)
        stack.push_async_callback(bridge.finish_turns, routed)
        backend.service = routed
