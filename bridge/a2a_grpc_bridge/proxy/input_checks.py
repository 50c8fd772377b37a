"""Checks callers' input against the schemas that an operator has given to an agent, which itself knows of none."""

import logging
from collections.abc import Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.errors import invalid_fields
from a2a_grpc.models import path_of
from a2a_grpc.skills.extensions import has_typed_skills, selections, typed_skills
from a2a_grpc.skills.schemas.references import UnusableSchemaError
from a2a_grpc.skills.writing import value_in

if TYPE_CHECKING:
    from a2a_grpc.skills.schemas.checking import Checker

logger = logging.getLogger("a2a_grpc")


class GivenSchemas:
    """Those of one card."""

    def __init__(self, card: t.AgentCard) -> None:
        from a2a_grpc.skills.schemas.checking import input_checker  # Slow to import, and seldom needed.

        self.card = card
        self.problems: list[str] = []
        self._skills = typed_skills(card)
        self._checkers: dict[str, Checker] = {}
        for skill in self._skills:
            try:
                self._checkers[skill.id] = input_checker(skill)
            except UnusableSchemaError as error:  # A served agent's own, which checks it. A file's was refused.
                self.problems.append(f"the input of the skill {skill.id[:100]!r} is not checked: {error}")

    async def check(self, message: t.Message) -> None:
        from a2a_grpc.skills.schemas.checking import check_all

        jobs = {
            index: (self._checkers[skill.id], value_in(message.parts[index], f"message.parts[{index}]"))
            for index, skill in selections(message.parts, self._skills)
            if skill.id in self._checkers
        }
        problems = [
            (path_of(("message", "parts", index, "data", *violation.steps)), violation.message)
            for index, violations in zip(jobs, await check_all(list(jobs.values())), strict=True)
            for violation in violations
        ]
        if problems:
            raise invalid_fields(problems)


class InputChecks(s.Interceptor):
    def __init__(self, service: s.A2AService) -> None:
        super().__init__(service, ())
        self._schemas: dict[str, GivenSchemas] = {}

    def update(self, cards: Mapping[str, t.AgentCard]) -> None:
        """Takes the cards that operators have given, by their agents' names."""
        known = self._schemas
        self._schemas = {}
        for name, card in cards.items():
            if name in known and known[name].card is card:
                self._schemas[name] = known[name]
            elif has_typed_skills(card):
                self._schemas[name] = GivenSchemas(card)
                for problem in self._schemas[name].problems:
                    logger.warning("%s: %s", name or repr(card.name[:100]), problem)
        self.intercept(s.SENDS if self._schemas else ())

    def unary(self, operation: s.AnyOperation, request: Any, call: s.Call) -> Any:
        if call.agent not in self._schemas:
            return operation.on(self._service, request, call)
        checked = self._stream if operation.streaming else self._send
        return checked(self._schemas[call.agent], request, call)

    stream = unary

    async def _send(self, schemas: GivenSchemas, request: t.SendMessageRequest, call: s.Call) -> t.SendMessageResponse:
        await schemas.check(request.message)
        return await self._service.send_message(request, call)

    async def _stream(self, schemas: GivenSchemas, request: t.SendMessageRequest, call: s.Call) -> s.Stream:
        await schemas.check(request.message)
        async with aclosing(self._service.send_streaming_message(request, call)) as events:
            async for event in events:
                yield event
