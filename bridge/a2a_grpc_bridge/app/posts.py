"""One bridged agent's upstream, with what stands in front of it where there is no store."""

from contextvars import Context
from dataclasses import dataclass
from functools import partial

from a2a_grpc.limits import Limits
from a2a_grpc.task.outcome import Outcome
from a2a_grpc_bridge.app.backend import Backend
from a2a_grpc_bridge.app.plan import Plan, Route
from a2a_grpc_bridge.app.rules import has_own_turns, limits_of, table_of
from a2a_grpc_bridge.observe.logs import AGENT
from a2a_grpc_bridge.proxy.aliases import Aliased
from a2a_grpc_bridge.proxy.routing import Counted
from a2a_grpc_bridge.remote.upstream import Upstream
from a2a_grpc_bridge.remote.watching import Pacer


@dataclass(frozen=True, kw_only=True)
class Terms:
    """All that an `Upstream` is made from. If a reload leaves them equal, it stays."""

    route: Route
    limits: Limits
    caller_header: str | None
    pass_credentials: bool
    counts_turns: bool


def terms_of(plan: Plan, name: str) -> Terms:
    settings = plan.settings
    counts_turns = not (settings.store or has_own_turns(settings, name))
    limits = plan.limits if settings.store else limits_of(settings, name, plan.limits)
    read: dict[str, object] = {"turn_timeout": limits.turn_timeout, "max_turns_per_caller": None}
    if counts_turns:
        read |= {"max_turns": limits.max_turns, "max_turns_per_caller": limits.max_turns_per_caller}
    return Terms(
        route=plan.routes[name],
        limits=plan.limits.but(read),
        caller_header=settings.rules_of(name).caller_header,
        pass_credentials=plan.authenticator is None,
        counts_turns=counts_turns,
    )


def _ignore(outcome: Outcome) -> None:
    """With a store, the engine reports the end of each turn."""


class Post:
    def __init__(self, name: str, terms: Terms, backend: Backend, earlier: "Post | None") -> None:
        self.name = name
        self.terms = terms
        self._options = table_of(backend.plan.settings, name)
        self.upstream = Upstream(
            terms.route.target,
            terms.limits,
            credentials=terms.route.credentials,
            forward=self._options.forward_headers,
            pass_credentials=terms.pass_credentials,
            caller_header=terms.caller_header,
            on_card_fetch=partial(backend.metrics.card_fetched, name),
            on_ending=_ignore if backend.engine else backend.turn_ended,
        )
        self.upstream.watcher.on_change = backend.roster.note_change
        if earlier:
            self.upstream.watcher.ready = earlier.upstream.ready  # Or each reload would fail a probe of readiness.
        if earlier and earlier.terms.route.target.url == terms.route.target.url:
            self.upstream.take_over_from(earlier.upstream)
            self._aliased: Aliased = Aliased(self.upstream, earlier._aliased)
            self._sharers: set[Post] = earlier._sharers
        else:
            self._aliased = Aliased(self.upstream)
            self._sharers = set()
        self._sharers.add(self)  # Those that remember the same tasks.
        self.upstream.count_turns(terms.counts_turns)
        self.counted = Counted(self._aliased)

    def watch(self, pacer: Pacer) -> None:
        context = Context()
        context.run(AGENT.set, self.name)
        context.run(self.upstream.watcher.start, self._options.card_refresh, pacer)

    async def retire(self) -> None:
        await self.upstream.retire()
        self._sharers.remove(self)
        if not self._sharers:
            self.upstream.forget_tasks()
            self._aliased.forget_names()
