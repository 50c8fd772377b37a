"""The search for a way to write one request that the agent has refused."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc_bridge.remote.bindings.base import Endpoint
from a2a_grpc_bridge.remote.forms.form import Form
from a2a_grpc_bridge.remote.forms.refusals import MISSING, Refusal, judge
from a2a_grpc_bridge.remote.forms.rewrites import REWRITES, WITH_CONTEXT, Rewrite
from a2a_grpc_bridge.remote.http.peer import NotSentError

_QUOTED_LENGTH = 200


@dataclass(frozen=True, slots=True)
class Way:
    form: Form
    rewrite: Rewrite | None = None


@dataclass(frozen=True, kw_only=True)
class Known:
    """What earlier calls have shown."""

    works: bool
    """The first way has taken such a request."""
    takes_files: bool
    context_id: str
    """Of the task that the request is about."""


class Search:
    """Gives the next way to try, for as long as each refusal shows that nothing ran. No way is given twice."""

    def __init__(self, operation: s.AnyOperation, request: Any, forms: Sequence[Form], known: Known) -> None:
        self._operation = operation
        self._request = request
        self._forms = forms
        self._known = known
        self._tried: list[Way] = []
        self._reached: Endpoint | None = None
        """Where the agent may have read the request. It serves the same work elsewhere, so we stay there."""
        self._answered: list[Endpoint] = []
        self._cause: e.A2AError | None = None
        self._first_words = ""
        self.exhausted = False
        """Every form lacks the operation."""

    def after(self, way: Way, error: e.A2AError) -> Way:
        """The next way. If there is none, raises the error that says most."""
        is_first = not self._tried
        self._tried.append(way)
        if is_first:
            self._first_words = error.message[:_QUOTED_LENGTH]
        refusal = judge(error, way.form, self._operation)
        if isinstance(error, NotSentError) and not is_first:
            refusal = Refusal.NO_ROUTE
        if refusal not in MISSING:
            self._cause = self._cause or error
        following = None if refusal in MISSING else self._rewritten(way, error, refusal)
        if following:
            self._reached = way.form.endpoint
            return following
        if refusal is Refusal.OTHER:
            was_hunch = way.rewrite is WITH_CONTEXT and isinstance(self._cause, e.TaskNotFoundError)
            raise self._cause if was_hunch and self._cause else error
        if refusal is Refusal.SHAPE or (refusal is Refusal.ENVELOPE and self._is_proven(way)):
            raise self._cause or error
        if refusal is Refusal.ENVELOPE:
            self._reached = way.form.endpoint
        if refusal is Refusal.NO_METHOD:
            self._answered.append(way.form.endpoint)
        form = self._other_form()
        if form:
            return Way(form)
        self.exhausted = self._cause is None
        raise self._cause or self._missing(error)

    def _is_proven(self, way: Way) -> bool:
        return self._known.works and way.form == self._tried[0].form

    def _rewritten(self, way: Way, error: e.A2AError, refusal: Refusal) -> Way | None:
        plain = Way(way.form)
        if way.rewrite is WITH_CONTEXT and refusal is not Refusal.OTHER and plain not in self._tried:
            return plain  # It needs the context for one operation, and refuses it for another.
        for rewrite in REWRITES:
            candidate = Way(way.form, rewrite)
            fits = candidate not in self._tried and rewrite.fits(way.form.dialect, self._operation, self._request)
            if fits and self._may_help(rewrite, way, error, refusal):
                return candidate
        return None

    def _may_help(self, rewrite: Rewrite, way: Way, error: e.A2AError, refusal: Refusal) -> bool:
        if rewrite is WITH_CONTEXT:
            # A read or a cancel is safe to ask again, whatever became of it.
            unfound = isinstance(error, e.TaskNotFoundError) and not error.typed and not self._is_proven(way)
            return bool(self._known.context_id) and (unfound or rewrite.is_called_for(error))
        is_needless = self._is_proven(way) and (self._known.takes_files or not rewrite.for_files)
        return refusal is not Refusal.OTHER and not is_needless and rewrite.is_called_for(error)

    def _other_form(self) -> Form | None:
        routes = {way.form.route(self._operation) for way in self._tried}
        for form in self._forms:
            if form.wire.name_of(self._operation) is None or form.route(self._operation) in routes:
                continue
            if self._reached not in (None, form.endpoint):
                continue
            # An endpoint that answers for all its methods has no URLs for them below it.
            if form.endpoint.separator and any(
                at.url == form.endpoint.url and not at.separator for at in self._answered
            ):
                continue
            return form
        return None

    def _missing(self, last: e.A2AError) -> e.A2AError:
        if isinstance(last, e.VersionNotSupportedError):
            return last
        name = self._tried[0].form.wire.name_of(self._operation)
        others = dict.fromkeys(way.form.wire.name_of(self._operation) for way in self._tried)
        del others[name]
        also = f" (nor {', '.join(map(str, others))})" if others else ""
        return e.MethodNotFoundError(f"the agent has no method {name}{also}: {self._first_words}")
