"""One caller's turns cannot keep another's from running."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_grpc import Caller, agent
from a2a_grpc import types as t
from a2a_grpc.engine.engine import Engine
from a2a_grpc.engine.running.slots import Slots
from a2a_grpc.errors import ResourceExhaustedError, retry_after
from a2a_grpc.limits import Limits
from a2a_grpc.service import Call
from a2a_grpc.store.memory import MemoryStore
from tests.support.calls import client, eventually, request, running, state
from tests.support.security import ALICE, BOB


class Desk:
    """An agent whose turns run until they are let go, one at a time."""

    def __init__(self):
        self.begun = []
        self._go = asyncio.Semaphore(0)

        @agent()
        async def desk(turn):
            self.begun.append(turn.text)
            if turn.text != "quick":
                await self._go.acquire()

        self.agent = desk

    async def start(self, name, count=1):
        for _ in range(count):
            await self.engine.send_message(request(name, return_immediately=True), Call(caller=Caller(name)))

    async def let_go(self, count):
        for _ in range(count):
            before = len(self.begun)
            self._go.release()
            await eventually(lambda before=before: len(self.begun) > before)


@asynccontextmanager
async def desk_with(**limits):
    desk = Desk()
    desk.engine = Engine(desk.agent, MemoryStore(), Limits(**limits))
    try:
        yield desk
    finally:
        await desk.engine.close()


async def test_a_caller_at_its_limit_is_refused_and_another_is_served(keys):
    desk = Desk()
    options = {"max_turns": 4, "max_turns_per_caller": 2, "max_queued_turns": 6, "api_keys": keys}
    async with (
        running(desk.agent, **options) as server,
        client(server, "grpc", ALICE) as alice,
        client(server, "1.0", BOB) as bob,
    ):
        for _ in range(2 + 3):
            await alice.start("long")
        with pytest.raises(ResourceExhaustedError, match="the limit max_turns_per_caller is 2") as refusal:
            await alice.start("long")
        assert retry_after(refusal.value)
        assert state(await bob.send("quick")) == t.TASK_STATE_COMPLETED
        assert desk.begun == ["long", "long", "quick"]


async def test_queued_callers_are_served_in_rotation():
    async with desk_with(max_turns=1) as desk:
        await desk.start("a", 4)
        await desk.start("b", 2)
        await desk.start("c", 1)
        await desk.let_go(6)
        assert "".join(desk.begun) == "abcabaa"


async def test_by_default_a_lone_caller_has_every_slot_and_the_whole_queue():
    async with desk_with(max_turns=8, max_queued_turns=4) as desk:
        await desk.start("a", 12)
        with pytest.raises(ResourceExhaustedError, match="the limit max_queued_turns is 4"):
            await desk.start("a")
        assert len(desk.begun) == 8


async def test_a_full_queue_stretches_for_a_newcomer_who_is_then_next():
    async with desk_with(max_turns=2, max_queued_turns=4) as desk:
        await desk.start("a", 6)
        await desk.start("b", 2)
        with pytest.raises(ResourceExhaustedError):
            await desk.start("b")
        await desk.let_go(1)
        assert "".join(desk.begun) == "aab"


async def test_by_default_a_caller_in_company_leaves_some_slots_free():
    async with desk_with(max_turns=8) as desk:
        await desk.start("quick")
        await desk.start("a", 20)
        await desk.start("b")
        assert Counter(desk.begun) == {"quick": 1, "a": 6, "b": 1}


@given(
    st.integers(1, 5),
    st.none() | st.integers(1, 5),
    st.integers(0, 5),
    st.lists(st.sampled_from("abc") | st.integers(0, 20), max_size=60),
)
def test_in_any_order_of_arrivals_and_endings_the_limits_hold_and_every_turn_runs(turns, per_caller, queued, steps):
    def is_running(place):
        return place.called is None or place.called.done()

    async def main():
        slots = Slots(Limits(max_turns=turns, max_turns_per_caller=per_caller, max_queued_turns=queued))
        places = []
        for step in steps:
            if isinstance(step, str):
                try:
                    slots.check_room(step)
                except ResourceExhaustedError:
                    assert places
                else:
                    places.append(slots.enter(step))
            elif places:
                slots.leave(places.pop(step % len(places)))
            counts = Counter(place.account for place in places if is_running(place))
            assert counts.total() <= turns
            assert max(counts.values(), default=0) <= (per_caller or turns)
            assert len(places) - counts.total() <= 2 * queued
        while places:
            places.remove(place := next(filter(is_running, places)))
            slots.leave(place)

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(main())


@given(st.lists(st.tuples(st.sampled_from(["enter", "park", "unpark", "leave", "resize"]), st.integers(0, 9))))
def test_however_turns_are_parked_and_limits_change_no_slot_is_lost_or_left_idle(steps):
    async def main():
        most = 2
        slots = Slots(Limits(max_turns=most, max_turns_per_caller=99))
        places = []
        parked = set()

        def running():
            return [place for place in places if place not in parked and (not place.called or place.called.done())]

        for action, number in steps:
            before = len(running())
            if action == "enter":
                places.append(slots.enter("abc"[number % 3]))
            elif action == "resize":
                most = number % 4 + 1
                slots.set_limits(Limits(max_turns=most, max_turns_per_caller=99))
            elif places:
                place = places[number % len(places)]
                getattr(slots, action)(place)
                (parked.add if action == "park" else parked.discard)(place)
                if action == "leave":
                    places.remove(place)
            assert min(most, len(places) - len(parked)) <= len(running()) <= max(most, before)

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(main())
