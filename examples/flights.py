"""Books a flight, in words or through a typed gRPC service. From this folder: a2a-grpc serve flights:booker"""

from pydantic import BaseModel, Field

from a2a_grpc import Turn, agent

FARES = {"Lisbon": 140, "Oslo": 210, "Tokyo": 890}
MOST_EUROS_UNASKED = 1000


class Order(BaseModel):
    city: str = Field(description="Where to fly.", examples=["Oslo"])
    seats: int = Field(default=1, ge=1, le=9)


class Approval(BaseModel):
    approved: bool


class Booking(BaseModel):
    reference: str
    destination: str
    euros: int


@agent(name="Travel", input_modes=["text/plain"], output_modes=["application/json"])
async def booker(turn: Turn) -> None:
    """Books a seat, and asks where to if you do not say."""
    city = next((city for city in FARES if city.lower() in turn.text.lower()), None)
    if city is None:
        return await turn.require_input(f"Where would you like to fly? We go to {', '.join(FARES)}.")
    await turn.add_artifact(await reserve(turn, Order(city=city)), name="booking")


@booker.skill(tags=["flights"], examples=[Order(city="Oslo", seats=2)])
async def book(turn: Turn, order: Order) -> Booking:
    """Books a flight, and asks first if it is dear."""
    if order.city not in FARES:
        return await turn.reject(f"We go only to {', '.join(FARES)}.")
    if price_of(order) > MOST_EUROS_UNASKED:
        if not turn.answering:
            return await turn.require_input(f"That is {price_of(order)} euros. Go ahead?", schema=Approval)
        if not turn.parse(Approval).approved:
            return await turn.reject("Nothing was booked.")
    return await reserve(turn, order)


def price_of(order: Order) -> int:
    return FARES[order.city] * order.seats


async def reserve(turn: Turn, order: Order) -> Booking:
    await turn.progress(f"Looking for a seat to {order.city}")
    return Booking(reference=turn.task_id[-6:].upper(), destination=order.city, euros=price_of(order))
