"""Books a flight. From this folder: a2a-grpc serve flights:booker"""

from pydantic import BaseModel

from a2a_grpc import Turn, agent

FARES = {"Lisbon": 140, "Oslo": 210, "Tokyo": 890}


class Booking(BaseModel):
    reference: str
    destination: str
    euros: int


@agent(name="Flight booker", input_modes=["text/plain"], output_modes=["application/json"])
async def booker(turn: Turn) -> None:
    """Books a flight, and asks where to if you do not say."""
    destination = next((city for city in FARES if city.lower() in turn.text.lower()), None)
    if destination is None:
        return await turn.require_input(f"Where would you like to fly? We go to {', '.join(FARES)}.")
    await turn.progress(f"Looking for a seat to {destination}")
    booking = Booking(reference=turn.task_id[-6:].upper(), destination=destination, euros=FARES[destination])
    await turn.add_artifact(booking, name="booking")
