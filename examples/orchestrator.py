"""Plans a trip by having flights.py book each leg. Killed and started again, it books none twice.

From this folder:

    a2a-grpc serve flights:booker
    a2a-grpc serve orchestrator:planner --grpc 127.0.0.1:50052 --http 127.0.0.1:8001
    a2a-grpc send -a 127.0.0.1:8001 --skill plan --data '{"cities": ["Oslo", "Lisbon"]}'
"""

import os
from contextlib import AbstractAsyncContextManager

from pydantic import BaseModel

from a2a_grpc import Turn, agent
from a2a_grpc_bridge import Client, connect


class Trip(BaseModel):
    cities: list[str]


class Booking(BaseModel):
    reference: str
    euros: int


class Plan(BaseModel):
    bookings: list[Booking] = []


def flights() -> AbstractAsyncContextManager[Client]:
    return connect(os.environ.get("FLIGHTS_URL", "http://127.0.0.1:8000"))


@agent(name="Planner", lifespan=flights, resume=True)
async def planner(turn: Turn) -> None:
    """Passes a wish in words on to the flights agent, and its questions back."""
    result = await turn.delegate(turn.resources, turn.text, task_id=turn.saved or "")
    if result.waiting:
        await turn.save(result.task_id)
        await turn.require_input(result.status_text)
    elif result.state != "completed":
        await turn.fail(result.status_text)


@planner.skill
async def plan(turn: Turn, trip: Trip) -> Plan:
    """Books a seat to each city in turn."""
    so_far = Plan.model_validate(turn.saved or {})
    for city in trip.cities[len(so_far.bookings) :]:
        result = await turn.delegate(turn.resources, {"city": city}, skill="book")
        if result.state != "completed":
            return await turn.fail(f"{city}: {result.status_text}")
        so_far.bookings.append(result.parse(Booking))
        await turn.save(so_far)
    return so_far
