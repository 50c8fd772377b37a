"""However an agent gives its result, a typed caller gets all of it or an error."""

import pytest

from a2a_grpc import types as t
from a2a_grpc.values import fill_part
from tests.support.calls import running
from tests.support.typed import agent_with, card_of, failure, output_type, record, reflected

BOOKING = record("code", code="string", euros="integer")
OUTPUTS = {
    "booking": BOOKING,
    "loose": record(code="string", euros="integer"),
    "strict": BOOKING | {"additionalProperties": False},
    "open": BOOKING | {"additionalProperties": True},
    "maybe": {"anyOf": [BOOKING, {"type": "null"}]},
    "perhaps": {"type": ["integer", "null"]},
    "list": {"type": "array", "items": BOOKING},
    "text": {"type": "string"},
    "count": {"type": "integer"},
}
WHOLE = {"code": "A", "euros": "5"}
script = []


def labelled(skill, content):
    part = t.Part(media_type=output_type(skill))
    fill_part(part, content)
    return part


async def follow_script(turn):
    """A list is an artifact's chunks, and a tuple the last word."""
    for step in script:
        if isinstance(step, tuple):
            await turn.reply(*step)
            continue
        async with turn.artifact() as artifact:
            for chunk in step:
                await artifact.write(chunk)


@pytest.fixture(scope="module")
async def caller():
    card = card_of({id: (record(), schema) for id, schema in OUTPUTS.items()})
    async with running(agent_with(card, follow_script)) as server, reflected(server) as caller:
        yield caller


@pytest.mark.parametrize(
    ("skill", "steps", "result"),
    [
        ("booking", [[{"code": "A", "euros": 5}]], WHOLE),
        ("booking", [['{"code": "A",', ' "euros": 5}']], WHOLE),
        ("booking", [['{"code": "A",'], [' "euros": 5}']], WHOLE),
        ("booking", [["Thinking."], ['{"code": "A", "euros": 5}']], WHOLE),
        ("booking", [['Here:\n```json\n{"code": "A", "euros": 5}\n```']], WHOLE),
        ("booking", [('{"code": "A", "euros": 5}',)], WHOLE),
        ("booking", [["Notes."], ({"code": "A", "euros": 5},)], WHOLE),
        ("booking", [[t.Part(raw=b'{"code": "A", "euros": 5}', media_type="application/json")]], WHOLE),
        ("booking", [[labelled("booking", '{"code": "A",'), ' "euros": 5}']], WHOLE),
        ("booking", [[{"tool": "search", "code": 1}], [{"code": "A", "euros": 5}]], WHOLE),
        ("booking", [[labelled("booking", {"code": "A", "euros": 5})], [{"code": "B"}]], WHOLE),
        ("booking", [[labelled("booking", {"code": "B"})], [labelled("booking", {"code": "A", "euros": 5})]], WHOLE),
        ("booking", [[{"code": "A", "euros": 2**62 + 1}]], {"code": "A", "euros": str(2**62 + 1)}),
        ("booking", [[{"code": "A", "euros": None, "gained": 1}]], {"code": "A"}),
        ("loose", [[{"code": "A"}, {"euros": 5}]], WHOLE),
        ("loose", [[labelled("loose", {"code": "A"}), labelled("loose", {"euros": 5})]], WHOLE),
        ("loose", [], {}),
        ("maybe", [], {}),
        ("maybe", [[labelled("maybe", None)], ("Looking.",)], {}),
        ("perhaps", [], {}),
        ("perhaps", [[labelled("perhaps", None)]], {}),
        ("open", [[{"code": "A", "more": [1]}]], {"code": "A", "additionalProperties": {"more": [1]}}),
        ("list", [[[{"code": "A"}], {"code": "B"}]], {"value": [{"code": "A"}, {"code": "B"}]}),
        ("text", [["a", "b"]], {"value": "ab"}),
        ("text", [["42"]], {"value": "42"}),
        ("text", [['Run:\n```\n"ls"\n```']], {"value": 'Run:\n```\n"ls"\n```'}),
        ("text", [[labelled("text", "42")]], {"value": "42"}),
        ("count", [["42"]], {"value": "42"}),
    ],
)
async def test_a_result_is_found_wherever_the_agent_put_it(caller, skill, steps, result):
    script[:] = steps
    method = f"travel.v1.Travel/{skill.title()}"
    assert await caller.call(method) == result
    assert (await caller.stream(f"{method}Stream"))[-1] == {"result": result}


@pytest.mark.parametrize(
    ("skill", "steps", "cause", "answer"),
    [
        ("booking", [[{"code": 1}]], "result.code: must be a string", '{"code": 1}'),
        ("booking", [[{"code": "A", "euros": 1.5}]], "result.euros: must be an integer", "1.5"),
        ("booking", [[{"euros": 5}]], "result.code: is required", "euros"),
        ("booking", [], "result: is missing", ""),
        ("booking", [[labelled("booking", {})], [{"code": "B"}]], "result.code: is required", "B"),
        ("booking", [[{"code": "A"}], [{"code": "B"}]], "is not one value, but 2", "B"),
        ("loose", [["Sorry, no seats."]], "result: is not JSON", "Sorry, no seats."),
        ("loose", [("Sorry, no seats.",)], "result: is not JSON", "Sorry, no seats."),
        ("loose", [[{"error": "no seats"}]], "result.error: is not in the schema", "no seats"),
        ("strict", [[{"code": "A", "more": 1}]], "result.more: is not in the schema", "more"),
        ("list", [[[{"code": "A"}, {}]]], "[1].code: is required", "A"),
    ],
)
async def test_a_result_that_does_not_fit_is_an_error_that_shows_it(caller, skill, steps, cause, answer):
    script[:] = steps
    failed = await failure(caller.call(f"travel.v1.Travel/{skill.title()}"))
    assert (failed.code, failed.reason) == ("INTERNAL", "INVALID_AGENT_RESPONSE")
    assert cause in failed.message
    assert answer in failed.metadata["answer"]
    assert failed.metadata.get("taskId") == failed.headers.get("a2a-task-id")


async def test_an_artifact_that_is_replaced_by_a_longer_one_gives_only_what_is_new():
    async def retell(turn):
        for text in ("He", "Hello", "Bye"):
            await turn.emit(t.TaskArtifactUpdateEvent(artifact=t.Artifact(artifact_id="a", parts=[t.Part(text=text)])))

    async with running(agent_with(card_of({"say": (record(), None)}), retell)) as server, reflected(server) as caller:
        *events, last = await caller.stream("travel.v1.Travel/SayStream")
    assert [event["progress"]["chunk"] for event in events if "chunk" in event["progress"]] == ["He", "llo", "Bye"]
    assert last == {"result": {"text": "Bye"}}
