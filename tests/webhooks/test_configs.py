"""The four push operations, and what each generation is then sent."""

import subprocess

import aiohttp
import pytest

from a2a_grpc import errors as e
from a2a_grpc.demo import demo
from a2a_grpc.limits import MAX_WEBHOOKS
from tests.support.calls import CURRENT, OLDER, chunks, client, running
from tests.support.peers import OFFLINE, python_with
from tests.support.pushing import Push

BEARER = {"scheme": "Bearer", "credentials": "open-sesame"}
ALL = CURRENT + OLDER


@pytest.mark.parametrize("dialect", [dialect for dialect in ALL if dialect != "0.1"])
async def test_configs_are_created_read_listed_and_deleted(server, receiver, dialect):
    async with client(server, dialect) as calls:
        task = await calls.send("ask")
        push = Push(calls, task.id)
        kept = await push.create(receiver.url("/kept"), id="a/b c", token="t", authentication=BEARER)
        gone = await push.create(receiver.url("/gone"), id="z")
        assert (kept.id, kept.task_id, kept.url, kept.token) == ("a/b c", task.id, receiver.url("/kept"), "t")
        assert kept.authentication.credentials == "open-sesame"
        assert await push.get("a/b c") == kept
        assert list((await push.list()).configs) == [kept, gone]
        await push.delete("z")
        await push.delete("z")
        assert list((await push.list()).configs) == [kept]
        with pytest.raises(e.TaskNotFoundError):
            await push.get("z")
        await calls.send("that", task=task)
    assert (await receiver.story(path="/kept"))[0] == "working"
    assert not receiver.attempts["/gone"]


@pytest.mark.parametrize("dialect", OLDER)
async def test_an_older_caller_reads_a_config_without_an_id_by_its_task(server, receiver, dialect):
    async with client(server, dialect) as calls:
        task = await calls.send("ask")
        push = Push(calls, task.id)
        await push.create(receiver.url("/first"))
        await push.create(receiver.url(), token="t")
        config = await push.get(task.id)
        assert (config.url, config.token) == (receiver.url(), "t")
        await calls.send("that", task=task)
    assert await receiver.story() == ["working", "completed"]
    assert not receiver.attempts["/first"]


def operations(push, url, dialect):
    every = [lambda: push.create(url), lambda: push.get("x"), push.list, lambda: push.delete("x")]
    return every[:2] if dialect == "0.1" else every


@pytest.mark.parametrize("dialect", ALL)
async def test_push_calls_on_an_unknown_task_are_not_found(server, receiver, dialect):
    async with client(server, dialect) as calls:
        for operation in operations(Push(calls, "nothing"), receiver.url(), dialect):
            with pytest.raises(e.TaskNotFoundError):
                await operation()


@pytest.mark.parametrize("dialect", ALL)
async def test_without_webhooks_the_card_says_so_and_push_calls_are_refused(receiver, dialect):
    async with running(demo, webhooks=False) as server, client(server, dialect) as calls:
        push = Push(calls, (await calls.send("ask")).id)
        for operation in [*operations(push, receiver.url(), dialect), lambda: calls.send("hi", **receiver.config())]:
            with pytest.raises(e.PushNotificationNotSupportedError):
                await operation()
        async with aiohttp.request("GET", f"{server.url}/.well-known/agent-card.json") as response:
            assert not (await response.json())["capabilities"].get("pushNotifications")


@pytest.mark.parametrize("dialect", CURRENT)
async def test_a_current_caller_is_sent_every_event(server, receiver, dialect):
    async with client(server, dialect) as calls:
        task = await calls.send("chunks 3", **receiver.config())
    assert await receiver.story() == ["submitted", "working", *chunks(3), "completed"]
    first, *updates = receiver.taken()
    assert first.json["task"]["id"] == task.id
    assert first.headers["content-type"] == "application/a2a+json"
    assert {body["taskId"] for update in updates for body in update.json.values()} == {task.id}
    assert updates[-1].json["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"


@pytest.mark.parametrize("dialect", OLDER)
async def test_an_older_caller_is_sent_the_whole_task_at_each_status(server, receiver, dialect):
    async with client(server, dialect) as calls:
        task = await calls.send("chunks 3", **receiver.config())
    assert await receiver.story() == ["submitted", "working", "completed"]
    last = receiver.taken()[-1]
    assert last.headers["content-type"] == "application/json"
    assert (last.json["id"], last.json["status"]["state"]) == (task.id, "completed")
    parts = last.json["artifacts"][0]["parts"]
    assert [part["text"] for part in parts] == chunks(3)
    if dialect == "0.1":
        assert (last.json["taskId"], last.json["sessionId"], parts[0]["type"]) == (task.id, task.context_id, "text")
    else:
        assert (last.json["kind"], parts[0]["kind"], "type" in parts[0]) == ("task", "text", False)


OLD_READER = "from a2a.types import Task; read = Task.model_validate_json"
NEW_READER = """
from a2a.types import StreamResponse
from google.protobuf.json_format import Parse
read = lambda body: Parse(body, StreamResponse())
"""


@pytest.mark.parametrize(
    ("dialect", "sdk", "reader"),
    [("0.2", "sdk02", OLD_READER), ("0.3", "sdk03", OLD_READER), ("1.0", "sdk1", NEW_READER)],
    ids=["0.2", "0.3", "1.0"],
)
async def test_the_official_sdk_of_each_generation_reads_its_payloads(server, receiver, dialect, sdk, reader):
    async with client(server, dialect) as calls:
        await calls.send("chunks 2", task=await calls.send("ask", **receiver.config()))
    count = len(await receiver.story())
    command = [python_with(sdk), "-P", "-c", f"{reader}\nprint(len([read(line) for line in open(0)]))"]
    bodies = b"\n".join(attempt.body for attempt in receiver.taken())
    assert int(subprocess.check_output(command, input=bodies, env=OFFLINE)) == count


@pytest.mark.parametrize("dialect", ["grpc", "0.3"])
async def test_a_bridge_without_a_store_leaves_webhooks_to_its_agent(server, receiver, dialect):
    async with running(server.url) as bridge, client(bridge, dialect) as calls:
        task = await calls.send("ask")
        push = Push(calls, task.id)
        kept, _ = await push.create(receiver.url(), id="kept"), await push.create(receiver.url("/gone"), id="gone")
        await push.delete("gone")
        assert list((await push.list()).configs) == [await push.get("kept")] == [kept]
        await calls.send("that", task=task)
    assert await receiver.story() == ["working", "that", "completed"]


async def test_each_webhook_of_a_task_keeps_its_own_generation(server, calls, receiver):
    task = await calls.send("ask", **receiver.config("/new"))
    async with client(server, "0.3") as old:
        await Push(old, task.id).create(receiver.url("/old"))
    await calls.send("that", task=task)
    assert (await receiver.story(path="/new"))[2:] == ["input-required", "working", "that", "completed"]
    assert await receiver.story(path="/old") == ["working", "completed"]


@pytest.mark.parametrize("dialect", ALL)
async def test_credentials_and_token_are_on_every_delivery(server, receiver, dialect):
    async with client(server, dialect) as calls:
        await calls.send("hi", **receiver.config(token="tok", authentication=BEARER))
    await receiver.story()
    names = "authorization", "x-a2a-notification-token", "a2a-notification-token", "cookie", "webhook-signature"
    sent = {tuple(map(attempt.headers.get, names)) for attempt in receiver.attempts["/"]}
    assert sent == {("Bearer open-sesame", "tok", "tok", None, None)}


@pytest.mark.parametrize("dialect", ["grpc", "0.3"])
async def test_the_same_config_on_every_turn_is_one_webhook(server, receiver, dialect):
    async with client(server, dialect) as calls:
        task = await calls.send("ask", **receiver.config())
        await calls.send("ask", task=task, **receiver.config())
        await calls.send("that", task=task, **receiver.config())
        assert len((await Push(calls, task.id).list()).configs) == 1
    assert (await receiver.story()).count("input-required") == 2


async def test_a_config_in_an_answer_gets_what_follows_it(calls, receiver):
    await calls.send("that", task=await calls.send("ask"), **receiver.config())
    assert await receiver.story() == ["working", "that", "completed"]


async def test_configs_are_paged_and_their_number_is_limited(calls, receiver):
    push = Push(calls, (await calls.send("hi")).id)
    ids = sorted([(await push.create(receiver.url())).id for _ in range(MAX_WEBHOOKS)])
    with pytest.raises(e.ResourceExhaustedError, match="too many webhooks"):
        await push.create(receiver.url())
    await push.create(receiver.url("/replaced"), id=ids[0])
    first = await push.list(page_size=60)
    second = await push.list(page_size=60, page_token=first.next_page_token)
    assert [config.id for config in (*first.configs, *second.configs)] == ids
    assert (len(first.configs), second.next_page_token) == (60, "")


async def test_another_caller_cannot_reach_a_tasks_configs(receiver, tmp_path):
    (tmp_path / "keys").write_text(f"ann:{'a' * 32}\nbob:{'b' * 32}\n")
    async with (
        running(demo, webhook_allow="127.0.0.1", api_keys=tmp_path / "keys") as server,
        client(server, headers={"x-api-key": "a" * 32}) as ann,
        client(server, headers={"x-api-key": "b" * 32}) as bob,
    ):
        task = await ann.send("ask", **receiver.config(id="x"))
        for operation in operations(Push(bob, task.id), receiver.url(), "grpc"):
            with pytest.raises(e.TaskNotFoundError):
                await operation()
        assert (await Push(ann, task.id).get("x")).url == receiver.url()


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"url": ""}, "url: is required"),
        ({"url": "127.0.0.1/hook"}, "url: must be an http"),
        ({"url": "ftp://127.0.0.1/"}, "url: must be an http"),
        ({"url": "http://"}, "url: must be an http"),
        ({"url": "http://127.0.0.1:99999/"}, "url: must be an http"),
        ({"url": "{} "}, "no spaces"),
        ({"url": "{}\n"}, "no spaces"),
        ({"url": "{}" + "x" * 8000}, "url: is too long"),
        ({"url": "http://me:secret@127.0.0.1/"}, "url: cannot hold credentials"),
        ({"url": "{}", "token": "a\r\nb: c"}, "token: goes into a header"),
        ({"url": "{}", "authentication": {"credentials": "x"}}, "scheme: is required"),
    ],
)
async def test_a_bad_config_is_refused_by_name_and_begins_no_task(calls, receiver, fields, problem):
    with pytest.raises(e.InvalidParamsError, match=problem):
        await calls.send("hi", task_push_notification_config=fields | {"url": fields["url"].format(receiver.url())})
    assert not (await calls.list()).tasks
