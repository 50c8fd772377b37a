"""What every language's client must do, tried through its project's examples.

A language's test module has a subclass of each scenario, and the fixtures `example` and `skill_example`: a function
from the program's arguments to its command line.
"""

import pytest

from tests.stubs.stage import END, FILE_SIZE, LaterBooking, LaterOrder, staged

COMPLETED = ["status TASK_STATE_COMPLETED", "error TASK_NOT_FOUND"]
# For what the way to the agent makes no difference to.
DIRECT = pytest.mark.parametrize("stage", ["direct"], indirect=True)


def said(word, lines):
    return [line.removeprefix(f"{word} ") for line in lines if line.startswith(f"{word} ")]


class _Staged:
    @pytest.fixture(params=["direct", "bridged"])
    async def stage(self, request, authority, keys):
        async with staged(request.param, authority, keys) as stage:
            yield stage


class ClientScenario(_Staged):
    async def test_a_5_mb_file_arrives_by_the_cards_url_with_tls_and_a_key(self, stage, example):
        lines = await stage.run(example, "file")
        assert said("file", lines) == [str(FILE_SIZE)]
        assert lines[-2:] == COMPLETED

    async def test_a_question_is_answered_and_the_first_turns_chunks_are_not_repeated(self, stage, example):
        lines = await stage.run(example, "half", "second half")
        assert said("question", lines) == ["and the rest?"]
        assert said("chunk", lines) == ["first half", "second half"]
        assert len(set(said("task", lines))) == 1
        assert lines[-2:] == COMPLETED

    async def test_a_task_is_rejoined_as_it_runs_and_once_it_has_finished_with_each_chunk_once(self, stage, example):
        stage.puppet.write("a", "b")
        async with stage.start(example, "drip") as program:
            await program.prints("chunk b")
            stage.cutter.cut()
            stage.puppet.write("b", "c")
            await program.prints("chunk c")
            stage.puppet.write("d")
            await program.prints("chunk d")
            stage.cutter.cut(stay_down=True)
            stage.puppet.write("e", "f", END)
            await stage.puppet.ended.wait()
            stage.cutter.down = False
            lines = await program.finish()
        assert "".join(said("chunk", lines)) == "abbcdef"
        assert len(said("task", lines)) == len(stage.puppet.runs) == 1
        assert lines[-2:] == COMPLETED

    async def test_a_send_that_breaks_before_its_first_event_runs_once(self, stage, example):
        stage.puppet.write("a")
        async with stage.start(example, "unheard") as program:
            await stage.puppet.begun.wait()
            stage.cutter.cut()
            stage.cutter.muted = False
            await program.prints("chunk a")
            stage.puppet.write("b", END)
            lines = await program.finish()
        assert said("chunk", lines) == ["a", "b"]
        assert len(stage.puppet.runs) == 1
        assert lines[-2:] == COMPLETED

    @DIRECT
    async def test_a_second_process_with_the_same_idempotency_key_gets_the_first_task(self, stage, example):
        first = await stage.run(example, "once", A2A_IDEMPOTENCY_KEY="order-7")
        second = await stage.run(example, "twice", A2A_IDEMPOTENCY_KEY="order-7")
        assert said("task", second) == said("task", first)
        assert said("chunk", second) == ["once"]
        assert second[-2:] == COMPLETED

    @DIRECT
    async def test_a_wrong_key_is_a_typed_error(self, stage, example):
        assert await stage.run(example, "hello", code=1, A2A_API_KEY="wrong") == ["error UNAUTHENTICATED"]

    @DIRECT
    async def test_an_agent_whose_certificate_nobody_vouches_for_is_not_called(self, stage, example):
        del stage.env["A2A_CA"]
        assert await stage.run(example, "hello", code=1) == ["error UNAVAILABLE"]
        assert not stage.puppet.runs


def check_booked(lines):
    (result,) = said("result", lines)
    assert "Oslo-2" in result
    assert "420" in result


class SkillScenario(_Staged):
    """For a project that was made with `--agent-card`, from `stage.card_file`."""

    async def test_a_skills_question_is_a_typed_error_and_its_answer_leads_to_the_result(self, stage, skill_example):
        stage.puppet.plan = "ask"
        lines = await stage.run(skill_example, "yes")
        assert said("question", lines) == ["Go ahead?"]
        check_booked(lines)

    @DIRECT
    async def test_a_skill_that_fails_is_a_typed_error(self, stage, skill_example):
        stage.puppet.plan = "fail"
        assert await stage.run(skill_example, code=1) == ["failed TASK_STATE_FAILED"]

    @pytest.mark.parametrize(("stage", "plan"), [("direct", "unheard"), ("bridged", "drip")], indirect=["stage"])
    async def test_a_skill_whose_connection_is_cut_runs_once_and_gives_its_result(self, stage, plan, skill_example):
        stage.puppet.plan = plan
        async with stage.start(skill_example) as program:
            await stage.puppet.begun.wait()
            stage.cutter.cut(stay_down=True)
            stage.cutter.muted = False
            stage.puppet.write("a", END)
            await stage.puppet.ended.wait()
            stage.cutter.down = False
            check_booked(await program.finish())
        assert len(stage.puppet.runs) == 1

    async def test_the_stubs_outlive_fields_that_come_go_and_move(self, authority, keys, skill_example):
        async with staged("direct", authority, keys, LaterOrder, LaterBooking) as stage:
            check_booked(await stage.run(skill_example))
        assert stage.puppet.orders == [LaterOrder(city="Oslo", seats=2)]
