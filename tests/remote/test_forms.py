"""A probe is a hint: an agent is reached in whichever form it takes, and no send runs twice on the way."""

import asyncio
import random
import uuid
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from a2a_grpc import Call
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc_bridge.remote.forms import contexts
from tests.support.calls import Calls, client, collect, running, texts
from tests.support.picky import BASE, FORMS, UNKNOWN_METHOD, Picky, discovering, listening
from tests.support.scripted import ERROR_INFO, Refusal, old_task, scripted

FILE = t.Part(raw=b"\xff\x00", media_type="image/png", filename="a.png")
DONE = old_task("completed", "done")
# None of these shows that nothing ran.
FAILURES = [
    (500, "Internal Server Error"),
    (200, {"error": {"code": -32603, "message": "a tool said: Method not found"}}),
    (200, {"error": {"code": -32602, "message": "there is no flight on that date"}}),
    (200, {"error": {"code": -32005, "message": "image/png is not supported"}}),
    (200, {"error": {"code": -32004, "message": "not supported"}}),
    (400, {"detail": "the model refused"}),
    (422, {"message": "there is no flight on that date"}),
    (200, {"jsonrpc": "2.0", "result": {"kind": "usage"}}),
]


@asynccontextmanager
async def found_at(url, **target):
    async with discovering(url, **target) as discovery:
        found = await discovery.find(Call())
        calls = Calls(found.client)
        calls.found, calls.discovery = found, discovery
        yield calls


@asynccontextmanager
async def reached(agent, **target):
    async with listening(agent.handle) as origin, found_at(origin + BASE, **target) as calls:
        yield calls


def any_agent(chance):
    generation, layout = chance.choice(FORMS)
    agent = Picky(
        generation,
        layout,
        has=(*chance.choice([["send"], ["stream"], ["send", "stream"]]), *chance.choice([[], ["get", "cancel"]])),
        unknown_method=chance.choice([manner for manner in UNKNOWN_METHOD if manner != "as a crash"]),
        needs_context=chance.random() < 0.3,
        old_files=generation == "1.0" and chance.random() < 0.5,
    )
    agent.card["url"] = chance.choice([BASE, BASE, "/wrong", "http://inner.invalid:9/", None])
    agent.card["protocolVersion"] = chance.choice([None, "0.1.0", "0.2.5", "0.3.0", "1.0", "7"])
    agent.card["preferredTransport"] = chance.choice([None, "JSONRPC", "HTTP+JSON"])
    return agent


async def deliver(agent, calls, *parts):
    if "send" in agent.has:
        return await calls.send(*parts)
    return (await collect(calls.stream(*parts)))[0].task


@pytest.mark.parametrize("seed", range(6))
async def test_an_agent_that_takes_exactly_one_form_is_reached_whatever_its_card_says(seed):
    chance = random.Random(seed)
    for agent in (any_agent(chance) for _ in range(25)):
        async with reached(agent) as calls:
            assert agent.ran == [], agent
            for count in (1, 2):
                asked = len(agent.requests)
                task = await deliver(agent, calls, "hi", FILE)
                assert (texts(task), task.artifacts[0].parts[1].raw, len(agent.ran)) == (["hi"], FILE.raw, count), agent
            assert len(agent.requests) == asked + 1, f"what worked was not remembered: {agent}"
            assert calls.found.confirmed
            if "get" in agent.has:
                assert await calls.get(task.id) == await calls.cancel(task.id) == task, agent
            else:
                with pytest.raises((e.MethodNotFoundError, e.InvalidRequestError)):
                    await calls.get(task.id)


@pytest.mark.parametrize("seed", range(4))
async def test_a_send_that_has_run_is_never_sent_again_however_it_fails(seed):
    chance = random.Random(seed)
    for agent in (any_agent(chance) for _ in range(25)):
        agent.failure = chance.choice(FAILURES)
        async with reached(agent) as calls:
            with pytest.raises(e.A2AError):
                await deliver(agent, calls, "pay", FILE)
        assert len(agent.ran) == 1, agent


@pytest.mark.parametrize("code", [-32600, -32602, -32005, -32603])
async def test_an_agent_that_serves_every_generation_runs_a_send_that_it_refuses_once(code):
    def refuse(params):
        raise Refusal({"code": code, "message": "not today", "data": {"request": params}})

    async with scripted("1.0") as agent, found_at(agent.url) as calls:
        agent.methods |= dict.fromkeys(("SendMessage", "message/send", "tasks/send"), refuse)
        with pytest.raises(e.A2AError, match="not today"):
            await calls.send("pay", FILE)
    assert len(agent.calls("SendMessage", "message/send", "tasks/send")) == 1


async def test_a_refusal_after_the_stream_has_begun_is_not_tried_in_another_form():
    async with scripted("0.3") as agent, found_at(agent.url) as calls:
        sent = []
        lines = 'data: {"result": {"kind": "usage"}}\n\ndata: {"error": {"code": -32601}}\n\n'
        agent.gate = lambda r: sent.append(r) or web.Response(text=lines, content_type="text/event-stream")
        with pytest.raises(e.MethodNotFoundError):
            await collect(calls.stream("pay"))
    assert len(sent) == 1


async def test_without_a_version_the_oldest_dialect_is_not_assumed():
    async with scripted("0.3") as agent:
        del agent.card["protocolVersion"]
        agent.methods["message/send"] = lambda params: DONE
        async with running(agent.url) as bridge, client(bridge) as calls:
            assert texts(await calls.send("hi")) == ["done"]
    assert agent.calls("tasks/send") == []


@pytest.mark.parametrize("evidence", ["a field of its card", "its webhook method"])
async def test_the_oldest_dialect_is_chosen_on_evidence(evidence):
    async with scripted("0.3") as agent:
        del agent.card["protocolVersion"]
        if evidence == "a field of its card":
            agent.card["authentication"] = {"schemes": []}
        else:
            agent.methods["tasks/pushNotification/get"] = agent.methods["tasks/get"]
        async with found_at(agent.url) as calls:
            assert (calls.found.dialect, calls.found.habits.names_tasks) == ("0.1", True)


async def test_a_wrong_guess_that_crashes_an_agent_costs_one_call():
    agent = Picky("0.1", unknown_method="as a crash")
    async with reached(agent) as calls:
        with pytest.raises(e.InternalError):
            await calls.send("hi")
        assert (texts(await calls.send("hi")), len(agent.ran)) == (["hi"], 1)


async def test_what_is_known_of_an_agent_follows_the_form_that_it_took_and_outlasts_a_new_look():
    agent = Picky("0.1")
    async with reached(agent) as calls:
        found = calls.found
        assert (found.dialect, found.habits.names_tasks) == ("0.2", False)
        await calls.send("hi")
        assert (found.dialect, found.generation.version, found.habits.names_tasks) == ("0.1", "0.1", True)
        looks = await asyncio.gather(*(calls.discovery.find(Call()) for _ in range(3)))
        assert {(again.client, again.dialect) for again in looks} == {(found.client, "0.1")}
        agent.generation = "1.0"
        replaced = await calls.discovery.find(Call())
        assert (replaced.dialect, replaced.client is found.client) == ("1.0", False)


async def test_a_look_without_credentials_forgets_nothing():
    async with scripted("0.3") as agent, discovering(agent.url) as discovery:
        agent.card["protocolVersion"] = "1.0"
        agent.gate = lambda r: web.Response(status=401) if r.method == "POST" and "x-key" not in r.headers else None
        assert not (await discovery.find(Call())).confirmed
        found = await discovery.find(Call(headers={"x-key": "k"}))
        again = await discovery.find(Call())
    assert (again.client, again.confirmed, again.dialect) == (found.client, True, "0.3")


async def test_a_session_that_we_made_up_is_not_answered_with_someone_elses_task():
    async with scripted("0.3") as agent, found_at(agent.url) as calls:
        agent.methods["tasks/send"] = lambda params: DONE
        with pytest.raises(e.InvalidAgentResponseError, match="another context"):
            await calls.send("hi")


async def test_each_operation_keeps_the_generation_that_it_works_in():
    async with scripted("0.3") as agent, found_at(agent.url) as calls:
        agent.methods["SendMessage"] = lambda params: DONE
        agent.tasks["t1"] = DONE
        for _ in range(2):
            agent.seen.clear()
            assert await calls.get((await calls.send("hi")).id)
    assert [call.method for call in agent.seen] == ["SendMessage", "tasks/get"]


async def test_a_missing_method_is_named_and_is_not_searched_for_on_every_call():
    agent = Picky(has=("send",))
    agent.card["protocolVersion"] = "0.3.0"
    async with reached(agent) as calls:
        assert (calls.found.confirmed, calls.found.habits.reads) == (False, False)
        task = await calls.send("hi")
        for _ in range(2):
            asked = len(agent.requests)
            with pytest.raises(e.MethodNotFoundError, match=r"no method tasks/get"):
                await calls.get(task.id)
        assert len(agent.requests) == asked + 1
        with pytest.raises(e.MethodNotFoundError, match=r"no method message/stream"):
            await collect(calls.stream("hi"))


@pytest.mark.parametrize("claim", ["0.2.0", "0.3.0", None])
async def test_a_send_has_every_field_that_a_schema_of_02_required(claim):
    async with scripted("0.3") as agent:
        agent.card["protocolVersion"] = claim
        agent.methods["message/send"] = lambda params: DONE
        async with found_at(agent.url) as calls:
            await calls.send("hi")
    (call,) = agent.calls("message/send")
    assert call.params["configuration"] == {"blocking": True, "acceptedOutputModes": []}
    assert call.params["message"].keys() >= {"kind", "messageId", "parts", "role"}


@pytest.mark.parametrize(
    ("version", "method", "takes", "words"),
    [
        ("1.0", "SendMessage", lambda m: "file" in m["parts"][0], "Invalid params"),
        ("1.0", "SendMessage", lambda m: "raw" not in m["parts"][0], "unknown field `raw`"),
        ("1.0", "SendMessage", lambda m: m["role"] == "user", "role: must be user or agent"),
        ("0.3", "message/send", lambda m: "type" in m["parts"][0], "validation error: no tag for discriminator 'type'"),
    ],
    ids=["either file", "only the old file", "the old message", "the old tag"],
)
async def test_a_message_is_spelled_again_as_the_agents_refusal_asks(version, method, takes, words):
    ran = []

    def send(params):
        if not takes(params["message"]):
            raise Refusal({"code": -32602, "message": words})
        ran.append(params["message"]["parts"][0]["file"])
        return DONE

    async with scripted(version) as agent, found_at(agent.url) as calls:
        agent.methods[method] = send
        await calls.send(FILE)
        agent.seen.clear()
        await calls.send(FILE)
        assert len(list(calls.found.habits.noticed)) >= 1
    assert (ran, len(agent.seen)) == ([{"bytes": "/wA=", "mimeType": "image/png", "name": "a.png"}] * 2, 1)


async def test_a_correct_agents_refusal_of_a_file_is_passed_on_as_it_is():
    def refuse(params):
        raise Refusal(
            {"code": -32602, "message": "Unsupported part type", "data": [ERROR_INFO | {"reason": "INVALID_PARAMS"}]}
        )

    async with scripted("1.0") as agent, found_at(agent.url) as calls:
        agent.methods["SendMessage"] = refuse
        with pytest.raises(e.InvalidParamsError):
            await calls.send(FILE)
    assert len(agent.calls("SendMessage")) == 1


async def test_once_a_file_has_got_through_a_refused_one_is_not_sent_in_another_shape():
    agent = Picky("1.0")
    async with reached(agent) as calls:
        await calls.send(FILE)
        agent.failure = (200, {"error": {"code": -32005, "message": "Unsupported part type"}})
        with pytest.raises(e.ContentTypeNotSupportedError):
            await calls.send(FILE)
    assert len(agent.ran) == 2


async def test_an_agent_that_is_replaced_by_one_with_fewer_methods_is_found_afresh():
    agent = Picky()
    async with reached(agent) as calls:
        agent.layout, agent.has = "rest", ("send",)
        found = await calls.discovery.find(Call())
        assert (texts(await Calls(found.client).send("hi")), found.dialect) == (["hi"], "http+json-0.3")


async def test_each_request_has_its_own_uuid_as_its_id():
    agent = Picky()
    async with reached(agent) as calls:
        await calls.get((await calls.send("hi")).id)
    assert len({uuid.UUID(body["id"]) for _, body in agent.requests}) == len(agent.requests)


async def test_a_context_is_sent_to_an_agent_that_without_it_only_says_not_found():
    def get(params):
        if params.get("contextId") != "c1":
            raise Refusal({"code": -32001, "message": "no such task"})
        return DONE

    async with scripted("0.3") as agent:
        agent.methods |= {"message/send": lambda params: DONE, "tasks/get": get}
        async with found_at(agent.url) as calls:
            task = await calls.send("hi")
            assert await calls.get(task.id) == task


async def test_an_agent_that_refuses_unknown_fields_still_says_not_found_and_is_then_read_plainly():
    agent = Picky()
    async with reached(agent) as calls:
        gone, kept = await calls.send("one"), await calls.send("two")
        del agent.tasks[gone.id]
        with pytest.raises(e.TaskNotFoundError):
            await calls.get(gone.id)
        assert await calls.get(kept.id) == kept
    assert agent.requests[-1][1]["params"] == {"id": kept.id}


async def test_contexts_are_kept_for_the_latest_tasks_and_can_be_given_back(monkeypatch):
    monkeypatch.setattr(contexts, "KEPT_CONTEXTS", 2)
    async with reached(Picky(needs_context=True)) as calls:
        oldest, *_, newest = [await calls.send("hi") for _ in range(3)]
        assert await calls.get(newest.id) == newest
        with pytest.raises(e.TaskNotFoundError, match="none is remembered"):
            await calls.get(oldest.id)
        calls.found.remember_context(oldest.id, oldest.context_id)
        assert await calls.get(oldest.id) == oldest


async def test_an_address_that_names_the_stream_is_not_probed():
    agent = Picky(layout=":")
    agent.card["url"] = f"{BASE}/v1/message:stream"
    async with reached(agent) as calls:
        assert (calls.found.confirmed, texts(await calls.send("hi"))) == (True, ["hi"])
    assert f"{BASE}/v1/message:stream" not in dict(agent.requests)


@pytest.mark.parametrize("named", [BASE, f"{BASE}/v1", None])
@pytest.mark.parametrize("given", ["", "/v1/card"])
async def test_http_json_03_is_found_by_its_card_at_v1_and_is_never_taken_for_10(named, given):
    agent = Picky(layout="rest")
    agent.card |= {"url": named, "preferredTransport": "HTTP+JSON"}

    async def front(request):
        if request.path == f"{BASE}/v1/card":
            return web.json_response(agent.card)
        if not request.path.startswith(f"{BASE}/v1/"):
            error = {"code": 404, "status": "NOT_FOUND", "message": "Requested entity was not found."}
            return web.json_response({"error": error}, status=404)
        return await agent.handle(request)

    async with listening(front) as origin, found_at(origin + BASE + given) as calls:
        assert (calls.found.dialect, calls.found.confirmed) == ("http+json-0.3", True)
        assert texts(await calls.send("hi")) == ["hi"]
        with pytest.raises(e.TaskNotFoundError):
            await calls.get("nobody")
    assert agent.ran[0]["content"] == [{"text": "hi"}]
