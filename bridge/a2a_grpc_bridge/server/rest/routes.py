"""Matches a verb and a path to an operation, for the HTTP+JSON bindings."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import unquote

from a2a_grpc import errors as e
from a2a_grpc import service as s
from a2a_grpc.limits import Limits
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.server.binding import parse_json
from a2a_grpc_bridge.server.exchange import Exchange

_BOOLEAN_PARAMETERS = frozenset({"includeArtifacts", "include_artifacts"})
_BOOLEANS = {"true": True, "false": False}


class Match(NamedTuple):
    operation: s.AnyOperation
    variables: dict[str, str]
    """Those of the path, with `tenant` if it has one."""

    @property
    def operation_name(self) -> str:
        operation, _ = self  # A type checker would take the attribute for a descriptor's.
        return operation.name

    @property
    def tenant(self) -> str:
        return self.variables.get("tenant", "")


class Routes:
    def __init__(self, rows: Iterable[tuple[str, str, s.AnyOperation]]) -> None:
        """A row is a verb, a path with `{variables}`, and an operation. Any path may follow a tenant."""
        # The longest first, so that `/tasks/{id}` does not swallow `/tasks/{id}:subscribe`.
        ordered = sorted(rows, key=lambda row: -len(row[1]))
        self.fixed = frozenset(path for _, path, _ in ordered if "{" not in path)
        """The paths that have no variables, which a tenant's name must not be taken for."""
        self._by_verb: dict[str, list[tuple[re.Pattern[str], s.AnyOperation]]] = {}
        for prefix in ("", "/{tenant}"):
            for verb, path, operation in ordered:
                pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+?)", prefix + path) + "/?"
                self._by_verb.setdefault(verb, []).append((re.compile(pattern), operation))

    def match(self, verb: str, path: str) -> Match | None:
        for pattern, operation in self._by_verb.get(verb, ()):
            if found := pattern.fullmatch(path):
                return Match(operation, {name: unquote(value) for name, value in found.groupdict().items()})
        return None

    def verbs(self, path: str) -> list[str]:
        return [verb for verb in self._by_verb if self.match(verb, path)]


def fields_of(exchange: Exchange, body: bytearray, limits: Limits) -> codec.Json:
    """What a POST says in its body, or another verb in its query."""
    if exchange.method != "POST":
        query: dict[str, Any] = exchange.query
        for name in query.keys() & _BOOLEAN_PARAMETERS:
            query[name] = _BOOLEANS.get(query[name].lower(), query[name])
        return query
    fields = parse_json(body, limits) if body else {}
    if type(fields) is not dict:
        raise e.InvalidRequestError("the body must be a JSON object")
    return fields
