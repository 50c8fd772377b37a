"""Runs a turn that answers a question, and asks again if the answer will not do."""

from collections.abc import Awaitable, Callable

from a2a_grpc.engine.running.run import Ending
from a2a_grpc.engine.turn import Turn, run_of
from a2a_grpc.models import Mismatch
from a2a_grpc.skills import questions
from a2a_grpc.task.events import agent_message


async def take_answer(turn: Turn, executor: Callable[[Turn], Awaitable[object]]) -> object:
    asked = turn.answering
    assert asked
    run = run_of(turn)
    complaints = await questions.complaints(asked, turn.message, run.notes)
    if not complaints:
        try:
            return await executor(turn)
        except Mismatch as mismatch:
            complaints = questions.complaints_of(mismatch)
    run.reply = None
    run.ending = Ending(asked.state, agent_message(*questions.asked_again(asked, complaints)))
    return None
