"""A turn that passes its own message to a child, and returns the child's result."""

import pytest
from pydantic import BaseModel

from a2a_grpc import agent
from a2a_grpc_bridge import connect
from tests.support.calls import running


class Order(BaseModel):
    city: str


@agent(name="Child")
async def child(turn):
    await turn.add_artifact(f"heard {turn.text}")
    if turn.text == "ask":
        await turn.require_input("Which?")
    if turn.text == "fail":
        await turn.fail("No luck.")


@child.skill
async def shout(turn, order: Order) -> Order:
    return Order(city=order.city.upper())


@pytest.fixture(params=[False, True], ids=["plain", "resumable"])
async def parent(request):
    async with running(child) as behind:

        @agent(lifespan=lambda: connect(behind.url), resume=request.param)
        async def front(turn):
            return await turn.delegate(turn.resources, turn.message)

        @front.skill
        async def book(turn, order: Order) -> Order:
            return await turn.delegate(turn.resources, order, skill="shout")

        async with running(front) as server, connect(server.url) as remote:
            yield remote


@pytest.mark.parametrize(
    ("text", "state", "reason"),
    [
        ("hello", "completed", ""),
        ("fail", "failed", "The delegated task is failed. No luck."),
        ("ask", "failed", "The delegated task is input-required. Which?"),
    ],
)
async def test_a_task_that_is_handed_over_completes_only_if_its_child_does(parent, text, state, reason):
    result = await parent.send(text)
    assert (result.state, result.status_text, result.text) == (state, reason, f"heard {text}")


async def test_a_skill_that_is_handed_over_has_its_childs_output(parent):
    result = await parent.send(Order(city="Oslo"), skill="book")
    assert (result.state, result.parse(Order)) == ("completed", Order(city="OSLO"))
