"""The budget for bytes in flight, against its contract."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_grpc import budget as module
from a2a_grpc import limits
from a2a_grpc.budget import SMALL, Budget, Stage
from a2a_grpc.errors import ResourceExhaustedError, retry_after
from a2a_grpc.limits import MIB, Limits
from a2a_grpc_bridge.settings import Settings


def greedy(budget, account, size=MIB):
    holds = []
    while (hold := budget.hold(account)).take(size):
        holds.append(hold)
    return holds


async def settled():
    for _ in range(5):
        await asyncio.sleep(0)


def test_a_server_has_one_budget_whose_default_follows_the_size_limits_and_the_container(monkeypatch):
    monkeypatch.setattr(limits, "allowed_bytes", lambda: 2**40)
    settings = Settings()
    assert settings.limits.budget is settings.limits.budget
    assert Settings(max_buffered_bytes="8MiB").limits.budget.size == 8 * MIB
    assert Limits(max_message_size=1000 * MIB).budget.size > 4000 * MIB
    assert Limits(max_task_size=800 * MIB).budget.size >= 3200 * MIB
    monkeypatch.setattr(limits, "allowed_bytes", lambda: 1000 * MIB)
    assert Limits().budget.size == 250 * MIB
    assert Limits(max_buffered_bytes=900 * MIB).budget.size == 900 * MIB


def test_a_caller_gets_half_of_what_others_leave_and_small_things_always_pass():
    budget = Budget(64 * MIB)
    assert [len(greedy(budget, name)) for name in "abc"] == [33, 17, 8]
    assert budget.hold("a").take(SMALL - 1)


def test_a_value_larger_than_the_budget_passes_alone_and_keeps_no_other_caller_waiting():
    budget = Budget(8 * MIB)
    assert budget.hold("a").take(100 * MIB)
    assert not budget.hold("a").take(MIB)
    assert budget.hold("b").take(100 * MIB)
    assert not budget.hold("c").take(MIB)


def test_a_request_that_fills_the_budget_can_be_run_and_answered_but_keeps_the_next_one_waiting():
    budget = Budget(8 * MIB)
    request, *later = (budget.hold("a", stage) for stage in Stage)
    assert all(hold.take(100 * MIB) for hold in (request, *later))
    request.release()
    assert not request.take(MIB)


async def test_holds_that_grow_side_by_side_all_finish():
    budget = Budget(8 * MIB)

    async def grow():
        with budget.hold("a") as hold:
            for _ in range(20):
                await hold.reserve(MIB)
                assert budget.held <= 24 * MIB
                await asyncio.sleep(0)

    await asyncio.gather(*(grow() for _ in range(10)))
    assert budget.held == 0


async def test_waiting_callers_are_served_in_rotation():
    budget = Budget(2 * MIB)
    blockers = [*greedy(budget, "x"), *greedy(budget, "y")]
    served = []

    async def wait(account):
        with budget.hold(account) as hold:
            await hold.reserve(MIB)
            served.append(account)
            await asyncio.sleep(0)

    waiting = asyncio.gather(*map(wait, "aaabbb"))
    await settled()
    for hold in blockers:
        if hold.account == "x":
            hold.release()
    await waiting
    assert "".join(served) == "ababab"


async def test_a_wait_ends_in_a_refusal_with_a_time_to_retry(monkeypatch):
    monkeypatch.setattr(module, "WAIT_SECONDS", 0.01)
    budget = Budget(8 * MIB)
    greedy(budget, "a")
    with pytest.raises(ResourceExhaustedError, match="the limit max_buffered_bytes is 8388608") as refusal:
        await budget.hold("a").reserve(MIB)
    assert retry_after(refusal.value) == 1


async def test_only_so_many_bytes_that_exist_may_wait():
    budget = Budget(16 * MIB)
    greedy(budget, "a")
    waits = [asyncio.create_task(budget.hold("a").reserve(MIB, in_memory=MIB)) for _ in range(5)]
    await settled()
    assert [wait.done() and wait.exception() is not None for wait in waits] == [False, False, True, True, True]
    for wait in waits:
        wait.cancel()


async def test_a_turn_that_waits_for_room_does_not_get_its_reader_refused():
    budget = Budget(16 * MIB)
    greedy(budget, "a")
    assert budget.hold("a", Stage.TASK).take(MIB)
    waits = [
        asyncio.create_task(budget.hold("a", stage).reserve(2 * MIB, in_memory=2 * MIB))
        for stage in (Stage.TASK, Stage.REPLY, Stage.REPLY)
    ]
    await settled()
    assert [wait.done() and wait.exception() is not None for wait in waits] == [False, False, True]
    for wait in waits:
        wait.cancel()


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 12), st.integers(0, 6), st.booleans()), max_size=30))
def test_any_mix_of_work_ends_stays_in_bounds_and_leaves_nothing_held(jobs):
    budget = Budget(16 * MIB)

    async def work(account, size, rounds):
        with budget.hold(account) as hold:
            await hold.reserve(size * MIB)
            assert budget.held <= budget.size + 3 * 12 * MIB
            for _ in range(rounds):
                await asyncio.sleep(0)

    async def main():
        tasks = [asyncio.create_task(work(*job[:3])) for job in jobs]
        for task, (*_, abandoned) in zip(tasks, jobs, strict=True):
            await asyncio.sleep(0)
            if abandoned:
                task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        assert not [outcome for outcome in outcomes if isinstance(outcome, Exception)]

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(main())
    assert budget.held == 0
