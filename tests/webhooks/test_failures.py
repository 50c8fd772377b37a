"""Receivers that are away, slow or unwilling, and what they cost everyone else."""

import asyncio
import base64
import logging
import time
from contextlib import asynccontextmanager
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st
from standardwebhooks import Webhook

from a2a_grpc import agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc.engine.outbox import Outbox, Retries, Verdict, dispatcher, lanes
from a2a_grpc.limits import MAX_WEBHOOKS, MIB
from a2a_grpc_bridge.webhooks import Webhooks
from a2a_grpc_bridge.webhooks.answers import judge
from tests.support.calls import chunks, client, eventually, running
from tests.support.pushing import Push
from tests.support.receiver import HANG, Receiver, word

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hurried")]
ECHO = ["submitted", "working", "hi", "completed"]
every_store = pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])


@asynccontextmanager
async def calling(served=demo, dialect="grpc", **options):
    async with running(served, webhook_allow="127.0.0.1", **options) as server, client(server, dialect) as calls:
        yield calls


def attempts(receiver):
    return sum(map(len, receiver.attempts.values()))


@given(st.floats(0, 1e7))
def test_a_delay_is_never_much_longer_than_the_outage_so_far_or_ten_minutes(failing_for):
    assert 1 <= Retries(86_400).delay(failing_for) <= min(1.25 * (failing_for + 1), 600)


async def test_an_event_is_retried_for_as_long_as_it_takes_and_none_is_dropped(calls, receiver, caplog):
    caplog.set_level(logging.DEBUG, "a2a_grpc")
    receiver.answer = lambda path, attempt: 500 if len(receiver.attempts[path]) < 9 else 200
    await calls.send("hi", **receiver.config("/hush-path", token="hush-token"))
    assert await receiver.story(path="/hush-path") == ECHO
    assert [word(attempt) for attempt in receiver.attempts["/hush-path"]] == ["submitted"] * 8 + ECHO
    assert (caplog.text.count("attempt failed"), caplog.text.count("takes deliveries again")) == (1, 1)
    assert "hush" not in caplog.text


@every_store
@pytest.mark.parametrize(("status", "retry_for"), [(500, 0.2), (410, 600)])
async def test_a_parked_webhook_loses_nothing_and_carries_on_when_registered_again(
    receiver, new_store, caplog, kind, status, retry_for
):
    receiver.answer = lambda path, attempt: status
    async with calling(store=new_store(kind), webhook_retry_for=retry_for) as calls:
        task = await calls.send("ask", **receiver.config(id="x"))
        await eventually(lambda: "webhooks parked: 1" in caplog.text)
        tried = attempts(receiver)
        assert status != 410 or tried == 1
        receiver.answer = lambda path, attempt: 200
        await calls.send("hi", task=task, **receiver.config("/other"))
        await receiver.story(path="/other")
        assert len(receiver.attempts["/"]) == tried
        await Push(calls, task.id).create(receiver.url(), id="x")
        assert await receiver.story() == ["submitted", "working", "input-required", *ECHO[1:]]


@pytest.mark.parametrize("status", [429, 503])
async def test_retry_after_holds_back_every_webhook_of_that_host(calls, receiver, caplog, status):
    receiver.headers["retry-after"] = "1"
    receiver.answer = lambda path, attempt: status if attempts(receiver) == 1 else 200
    await calls.send("hi", **receiver.config())
    await eventually(lambda: "attempt failed" in caplog.text)
    await calls.send("hi", **receiver.config("/other"))
    assert await receiver.story() == await receiver.story(path="/other") == ECHO
    refused = receiver.attempts["/"][0]
    assert min(receiver.taken(path)[0].at for path in ("/", "/other")) - refused.at > 0.99


@pytest.mark.parametrize(
    ("status", "header", "verdict", "seconds"),
    [
        (204, "5", Verdict.TAKEN, 0),
        (404, None, Verdict.REFUSED, 0),
        (502, None, Verdict.THROTTLED, 0),
        (504, None, Verdict.THROTTLED, 0),
        (429, "9" * 400, Verdict.THROTTLED, 3600),
        *[(500, odd, Verdict.REFUSED, 0) for odd in ("soon", "-1", "nan", "²", "Sun, 06 Nov 1994 08:49:37 GMT")],
    ],
)
def test_an_answer_is_judged_by_its_status_and_a_bounded_retry_after(status, header, verdict, seconds):
    attempt = judge(status, header)
    assert (attempt.verdict, attempt.retry_after) == (verdict, seconds)


def test_retry_after_may_be_a_date():
    assert 900 < judge(503, formatdate(time.time() + 1000, usegmt=True)).retry_after <= 1000


@pytest.mark.parametrize("between", [" ", ",", ", ", "\n"])
async def test_while_a_secret_is_rotated_either_one_verifies(receiver, between):
    secrets = ["whsec_" + base64.b64encode(bytes([byte]) * 32).decode() for byte in (1, 2)]
    async with calling(webhook_secret=between.join(secrets)) as calls:
        await calls.send("hi", **receiver.config())
        await receiver.story()
    for secret in secrets:
        for attempt in receiver.taken():
            assert Webhook(secret).verify(attempt.body, dict(attempt.headers)) == attempt.json


@every_store
async def test_a_host_that_is_down_gets_one_probe_at_a_time_and_everything_once_it_is_back(
    receiver, new_store, caplog, kind
):
    paths = [f"/{n}" for n in range(60)]
    receiver.answer = lambda path, attempt: 500
    async with calling(store=new_store(kind)) as calls:
        await asyncio.gather(*(calls.send("hi", **receiver.config(path)) for path in paths))
        await eventually(lambda: attempts(receiver) >= len(paths) + 3)
        # Each by itself would have had its retries by now.
        assert sum(len(receiver.attempts[path]) > 1 for path in paths) < 30
        assert caplog.text.count("attempt failed") == 1
        receiver.answer = lambda path, attempt: 200
        for path in paths:
            assert await receiver.story(path=path) == ECHO


async def test_dead_addresses_do_not_keep_a_host_from_its_living_ones(calls, receiver):
    def answer(path, attempt):
        if path == "/alive":
            return 200 if len(receiver.attempts[path]) > 2 else 500
        return 404

    receiver.answer = answer
    for n in range(3):
        await calls.send("hi", **receiver.config(f"/dead{n}"))
    await calls.send("hi", **receiver.config("/alive"))
    assert await receiver.story(path="/alive") == ECHO


@every_store
async def test_webhooks_beyond_a_lanes_width_wait_in_the_store_for_their_turn(receiver, new_store, monkeypatch, kind):
    monkeypatch.setattr(lanes.Receiver, "width", 2)
    monkeypatch.setattr(lanes.Lane, "width", 3)
    async with Receiver() as other, calling(store=new_store(kind)) as calls:
        hooks = [(each, f"/{n}") for n in range(12) for each in (receiver, other)]
        await asyncio.gather(*(calls.send("chunks 3", **each.config(path)) for each, path in hooks))
        for each, path in hooks:
            assert await each.story(path=path) == ["submitted", "working", *chunks(3), "completed"]


@pytest.mark.parametrize("size", [1, MIB], ids=["connections", "bytes"])
async def test_one_callers_hanging_receiver_holds_up_no_other_caller_of_the_same_host(
    receiver, tmp_path, monkeypatch, size
):
    monkeypatch.setattr(lanes.Receiver, "width", 8)
    monkeypatch.setattr(dispatcher, "WEBHOOK_BYTES", 48 * MIB)
    (tmp_path / "keys").write_text(f"ann:{'a' * 32}\nbob:{'b' * 32}\n")
    receiver.answer = lambda path, attempt: HANG if path == "/ann" else 200
    async with (
        running(demo, webhook_allow="127.0.0.1", webhook_timeout=600, api_keys=tmp_path / "keys") as server,
        client(server, headers={"x-api-key": "a" * 32}) as ann,
        client(server, headers={"x-api-key": "b" * 32}) as bob,
    ):
        for n in range(12):
            await ann.send("x" * size, tenant=f"t{n}", **receiver.config("/ann"))
        await bob.send("x" * size, **receiver.config("/bob"))
        assert len(await receiver.story(path="/bob")) == 4
        assert 0 < len(receiver.attempts["/ann"]) <= (8 if size == 1 else 5)


@agent(name="Busy")
async def busy(turn):
    """Reports much progress, asks, and then ends."""
    for step in range(500):
        await turn.progress(f"step {step}")
    if turn.text == "ask":
        await turn.require_input("which?")


@every_store
async def test_overtaken_progress_is_merged_for_whole_tasks_and_no_change_of_state_is(receiver, new_store, kind):
    async with calling(busy, "0.3", store=new_store(kind)) as calls:
        await calls.send("that", task=await calls.send("ask", **receiver.config()))
        story = await receiver.story()
    changes = [state for before, state in zip([None, *story], story, strict=False) if state != before]
    assert changes == ["submitted", "working", "input-required", "working", "completed"]
    assert len(story) < 100
    assert len(receiver.taken()[-1].json["history"]) == 1003


async def test_progress_that_nothing_overtakes_is_delivered_though_chunks_follow_it(receiver):
    @agent(name="Steady")
    async def steady(turn):
        """Never ends."""
        await turn.progress("first")
        await turn.progress("latest")
        await demo.executor(turn)
        await asyncio.sleep(600)

    async with calling(steady, "0.3") as calls:
        await calls.start("chunks 1000", **receiver.config())
        await eventually(lambda: any("latest" in str(attempt.json["status"]) for attempt in receiver.taken()))


@every_store
@pytest.mark.parametrize("dialect", ["grpc", "0.3"])
async def test_a_large_file_is_delivered_whole(receiver, new_store, kind, dialect):
    data = bytes(range(256)) * 10_000
    async with calling(demo, dialect, store=new_store(kind)) as calls:
        await calls.send(t.Part(raw=data), **receiver.config())
        await eventually(lambda: any(b"completed" in attempt.body.lower() for attempt in receiver.taken()))
    carrier = receiver.taken()[-2 if dialect == "grpc" else -1]
    assert base64.b64encode(data) in carrier.body


@every_store
async def test_webhooks_created_at_once_cannot_pass_their_limit(receiver, new_store, kind):
    async with calling(store=new_store(kind)) as calls:
        push = Push(calls, (await calls.send("hi")).id)
        creates = [push.create(receiver.url()) for _ in range(MAX_WEBHOOKS + 2)]
        results = await asyncio.gather(*creates, return_exceptions=True)
        assert sum(isinstance(result, e.ResourceExhaustedError) for result in results) == 2
        assert len((await push.list()).configs) == MAX_WEBHOOKS


@every_store
async def test_a_webhook_inside_an_answer_cannot_pass_the_limit_either(receiver, new_store, kind, monkeypatch):
    check_room = Outbox.check_room
    async with calling(store=new_store(kind)) as calls:
        task = await calls.send("ask")
        push = Push(calls, task.id)
        await asyncio.gather(*(push.create(receiver.url()) for _ in range(MAX_WEBHOOKS - 1)))

        async def overtaken(outbox, webhook):
            await check_room(outbox, webhook)
            await push.create(receiver.url(), id="last")

        with monkeypatch.context() as patch:
            patch.setattr(Outbox, "check_room", overtaken)
            with pytest.raises(e.ResourceExhaustedError):
                await calls.send("hi", task=task, **receiver.config(id="one too many"))
        assert len((await push.list()).configs) == MAX_WEBHOOKS
        assert await calls.get(task.id) == task
        await calls.send("hi", task=task, **receiver.config("/last", id="last"))
        assert await receiver.story(path="/last") == ECHO[1:]


@every_store
async def test_a_delivery_knows_its_tasks_agent(receiver, new_store, kind, monkeypatch):
    deliver = Webhooks.deliver
    named = set()

    def watched(notifier, delivery):
        named.add(delivery.agent)
        return deliver(notifier, delivery)

    monkeypatch.setattr(Webhooks, "deliver", watched)
    async with running(demo) as upstream:
        agents = {"flights": {"upstream": upstream.url}}
        async with calling(None, agents=agents, store=new_store(kind)) as calls:
            await calls.send("hi", tenant="flights", **receiver.config())
            await receiver.story()
    assert named == {"flights"}
