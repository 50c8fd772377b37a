"""Order, retries and signatures."""

import asyncio
import base64
import logging
import os
import shlex
import subprocess

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from tests.support.calls import chunks, client, collect, eventually, running, state
from tests.support.docs import blocks, commands
from tests.support.processes import BIN, Process, free_port, need
from tests.support.pushing import Push
from tests.support.receiver import HANG, Receiver, word

pytestmark = pytest.mark.slow
SECRET = base64.b64encode(bytes(range(32))).decode()
ECHO = ["submitted", "working", "hi", "completed"]


@pytest.mark.parametrize("store", ["memory", "sqlite:{}/tasks"])
async def test_many_tasks_each_arrive_in_order_through_failures(receiver, hurried, tmp_path, store):
    receiver.answer = lambda path, attempt: 204 if len(receiver.attempts[path]) % 7 else 503
    options = {"webhook_allow": "127.0.0.0/8", "store": store.format(tmp_path)}
    async with running(demo, **options) as server, client(server) as calls:
        await asyncio.gather(*(calls.send("chunks 30", **receiver.config(f"/{n}")) for n in range(20)))
        for n in range(20):
            assert await receiver.story(path=f"/{n}") == ["submitted", "working", *chunks(30), "completed"]
    assert len({attempt.headers["webhook-id"] for n in range(20) for attempt in receiver.attempts[f"/{n}"]}) == 20 * 33


async def test_retries_wait_one_second_and_then_two(calls, receiver):
    receiver.answer = lambda path, attempt: 500 if len(receiver.attempts[path]) < 3 else 200
    await calls.send("hi", **receiver.config())
    assert await receiver.story() == ECHO
    first, second, third = receiver.attempts["/"][:3]
    assert second.at - first.at > 0.99
    assert third.at - second.at > 1.99
    assert len({(attempt.headers["webhook-id"], attempt.body) for attempt in (first, second, third)}) == 1


async def test_an_attempt_that_hangs_times_out_and_is_retried(receiver, hurried):
    receiver.answer = lambda path, attempt: HANG if len(receiver.attempts[path]) == 1 else 200
    async with running(demo, webhook_allow="127.0.0.1", webhook_timeout=1) as server, client(server) as calls:
        await calls.send("hi", **receiver.config())
        assert await receiver.story() == ECHO
    assert receiver.attempts["/"][0].status == HANG


async def test_a_receiver_that_comes_up_late_misses_nothing(calls, caplog):
    caplog.set_level(logging.INFO, "a2a_grpc")
    late = Receiver(free_port())
    await calls.send("hi", **late.config())
    await eventually(lambda: "webhook attempt failed" in caplog.text)
    async with late:
        assert await late.story() == ECHO


async def test_a_dead_receiver_delays_neither_the_task_nor_other_receivers(receiver):
    options = {"webhook_allow": "127.0.0.1", "webhook_timeout": 600}
    async with Receiver() as dead, running(demo, **options) as server, client(server) as calls:
        dead.answer = lambda path, attempt: HANG
        tasks = await asyncio.gather(*(calls.send("ask", **dead.config()) for _ in range(250)))
        await eventually(lambda: len(dead.attempts["/"]) >= 200)
        assert state(await calls.send("hi", task=tasks[0], **receiver.config())) == t.TASK_STATE_COMPLETED
        assert await receiver.story() == ECHO[1:]


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_is_a_failure_and_is_not_followed(calls, receiver, hurried, status):
    receiver.answer = lambda path, attempt: status if len(receiver.attempts[path]) == 1 else 200
    await calls.send("hi", **receiver.config())
    assert await receiver.story() == ECHO
    assert list(receiver.attempts) == ["/"]


async def test_a_cancel_from_another_client_reaches_streams_and_webhooks(server, calls, receiver):
    task = await calls.start("slow", **receiver.config())
    events = calls.subscribe(task.id)
    await anext(events)
    async with client(server, "0.3") as other:
        await Push(other, task.id).create(receiver.url("/old"))
        await other.cancel(task.id)
    assert state((await collect(events))[-1]) == t.TASK_STATE_CANCELED
    assert await receiver.story("canceled") == ["submitted", "working", "canceled"]
    assert await receiver.story("canceled", "/old") == ["canceled"]


async def test_a_crash_of_the_agent_reaches_webhooks(calls, receiver):
    await calls.send("fail", **receiver.config())
    assert await receiver.story("failed") == ["submitted", "working", "failed"]


async def test_replacing_a_config_sends_what_is_owed_to_the_new_address(calls, receiver):
    receiver.answer = lambda path, attempt: 404 if path == "/wrong" else 200
    task = await calls.send("hi", **receiver.config("/wrong", id="x"))
    await eventually(lambda: receiver.attempts["/wrong"])
    await Push(calls, task.id).create(receiver.url(), id="x")
    assert await receiver.story() == ECHO


async def test_a_config_deleted_during_a_retry_and_made_anew_starts_afresh(calls, receiver):
    receiver.answer = lambda path, attempt: 500 if path == "/old" or len(receiver.attempts[path]) < 3 else 200
    task = await calls.send("ask", **receiver.config("/old", id="x"))
    await eventually(lambda: receiver.attempts["/old"])
    await Push(calls, task.id).delete("x")
    await Push(calls, task.id).create(receiver.url(), id="x")
    await calls.send("hi", task=task)
    assert await receiver.story() == ECHO[1:]
    assert [word(attempt) for attempt in receiver.attempts["/"]] == ["working"] * 2 + ECHO[1:]


async def test_an_address_is_called_exactly_as_it_was_given(calls, receiver):
    await calls.send("hi", **receiver.config("/?scope=%2Frun%7e&sig=a%2Bb"))
    await receiver.story()
    assert receiver.taken()[0].target == "/?scope=%2Frun%7e&sig=a%2Bb"


@pytest.mark.parametrize("secret", [SECRET, f"whsec_{SECRET}", f"{SECRET}\n"])
@pytest.mark.parametrize("dialect", ["grpc", "0.3"])
async def test_signatures_verify_with_the_standard_webhooks_library(receiver, secret, dialect):
    async with running(demo, webhook_allow="127.0.0.1", webhook_secret=secret) as server:
        async with client(server, dialect) as calls:
            await calls.send("café ☕", **receiver.config())
        await receiver.story()
    for attempt in receiver.taken():
        assert Webhook(SECRET).verify(attempt.body, dict(attempt.headers)) == attempt.json
        with pytest.raises(WebhookVerificationError):
            Webhook(SECRET).verify(attempt.body + b" ", dict(attempt.headers))


@pytest.mark.parametrize("secret", ["not base64!", "whsec_", "pässword"])
async def test_a_secret_that_cannot_sign_stops_the_start(secret):
    with pytest.raises(e.SetupError, match="webhook_secret: must be base64"):
        async with running(demo, webhook_secret=secret):
            pass


def test_the_example_in_the_docs_prints_verified_events(tmp_path):
    need("curl"), need("openssl")
    http, hook = free_port(), free_port()

    def local(text):
        return text.replace("8000", str(http)).replace("9000", str(hook))

    (tmp_path / "receiver.py").write_text(local(*blocks("docs/webhooks.md", "python")))
    export, receive, serve, send = (local(line).removesuffix(" &") for line in commands("docs/webhooks.md"))
    secret = subprocess.check_output(f"{export}; echo $A2A_GRPC_WEBHOOK_SECRET", shell=True, text=True).strip()
    env = {"A2A_GRPC_WEBHOOK_SECRET": secret, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    ports = {"A2A_GRPC_HTTP": f"127.0.0.1:{http}", "A2A_GRPC_GRPC": "127.0.0.1:0"}
    with Process(shlex.split(receive), env, tmp_path) as receiver, Process(shlex.split(serve), env | ports) as server:
        receiver.wait_for_port(hook)
        server.wait_for_port(http)
        subprocess.run(send, shell=True, check=True, capture_output=True)
        receiver.wait_until(lambda: "TASK_STATE_COMPLETED" in receiver.output)
        assert all(chunk in receiver.output for chunk in chunks(3))
