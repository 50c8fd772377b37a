"""What a reload does to agents, callers and the calls that are open."""

import asyncio
import gc
import logging
import os
from contextlib import AsyncExitStack
from itertools import cycle

import grpc
import pytest

from a2a_grpc import Caller
from a2a_grpc import errors as e
from a2a_grpc import types as t
from tests.support.calls import CURRENT, client, collect, eventually, state, texts
from tests.support.one_port import framed
from tests.support.operating import CARD, SERVING, fetch, health
from tests.support.security import Key, card_of
from tests.support.teams import Files, Holder, holder, key_of, reloadable

either_store = pytest.mark.parametrize("store", [None, "memory"], ids=["storeless", "store"])
RELOADS = int(os.environ.get("RELOADS", 100))
# Between one caller's calls. With 0, the load takes a whole core.
PAUSE = float(os.environ.get("RELOAD_PAUSE", 0.03))


@pytest.fixture
def files(tmp_path, caplog):
    caplog.set_level(logging.INFO, "a2a_grpc")
    return Files(tmp_path)


@pytest.fixture(params=["serve", "bridge"])
async def keyed(request, files):
    """Alice and Bob have keys, and the scope that is needed."""
    options = {
        "store": "memory",
        "api_keys": files.write_keys("alice", "bob"),
        "require_scopes": {"*": "use"},
        "grant_scopes": {"alice": "use", "bob": "use"},
    }
    async with AsyncExitStack() as stack:
        if request.param == "serve":
            held = Holder()
            server = await stack.enter_async_context(reloadable(files, held.agent, **options))
        else:
            held = await stack.enter_async_context(holder())
            server = await stack.enter_async_context(reloadable(files, upstream=held.url, **options))
        server.held = held
        yield server


async def listed(bridge):
    return [item["name"] for item in (await fetch(f"{bridge.url}/.well-known/agents.json")).json["agents"]]


async def opened(stream):
    await anext(stream)
    return stream


REVOCATIONS = {
    "removed": ("bob:key-of-bob", {}, e.UnauthenticatedError),
    "changed": ("bob:key-of-bob\nalice:another", {}, e.UnauthenticatedError),
    "handed on": ("bob:key-of-bob\nbob:key-of-alice", {}, e.UnauthenticatedError),
    "scope lost": (None, {"grant_scopes": {"bob": "use"}}, e.PermissionDeniedError),
    "scope added": (
        None,
        {"require_scopes": {"*": "use more"}, "grant_scopes": {"alice": "use", "bob": "use more"}},
        e.PermissionDeniedError,
    ),
}


@pytest.mark.parametrize("revocation", REVOCATIONS)
async def test_a_revoked_callers_open_calls_end_on_every_transport_and_nobody_elses(keyed, files, revocation):
    keys, changes, refusal = REVOCATIONS[revocation]
    before = dict(files.options)
    async with AsyncExitStack() as stack:
        ending = []
        ways = [*CURRENT, "grpc-0.3", "0.3", "connect", "web"]
        for way in ways:
            alice = await stack.enter_async_context(framed(keyed, way, key_of("alice")))
            task = await alice.start("hold all")
            ending.append(collect(await opened(alice.subscribe(task.id))))
            ending.append(collect(await opened(alice.stream("hold all"))))
            ending.append(asyncio.create_task(alice.send(f"hold {way}")))
        bob = await stack.enter_async_context(client(keyed, headers=key_of("bob")))
        staying = await opened(bob.stream("hold all"))
        await keyed.held.holds(*ways)
        if keys:
            files.keys.write_text(keys)
        await keyed.reload(**changes)
        ends = await asyncio.gather(*ending, return_exceptions=True)
        assert [type(end) for end in ends] == [refusal] * len(ending)
        assert keyed.held.holding == {"all", *ways}
        keyed.held.release("all", *ways)
        assert "released by held" in texts(*await collect(staying))
        files.write_keys("alice", "bob")
        await keyed.reload(**before)

        async def has_finished():
            return state(await alice.get(task.id)) == t.TASK_STATE_COMPLETED

        await eventually(has_finished)


async def test_a_new_key_works_at_once_and_its_holders_other_key_keeps_its_streams(keyed, files):
    async with client(keyed, headers=key_of("alice")) as old, client(keyed, headers={"x-api-key": "next"}) as new:
        stream = await opened(old.stream("hold a"))
        files.keys.write_text("alice:key-of-alice\nalice:next\n")
        await keyed.reload()
        assert len((await new.list()).tasks) == 1
        keyed.held.release("a")
        assert state((await collect(stream))[-1]) == t.TASK_STATE_COMPLETED


async def test_the_last_key_is_revoked_by_commenting_it_out(keyed, files):
    async with client(keyed, headers=key_of("alice")) as alice:
        stream = await opened(alice.stream("hold a"))
        files.keys.write_text("# alice:key-of-alice\n")
        await keyed.reload()
        for refused in (collect(stream), alice.list()):
            with pytest.raises(e.UnauthenticatedError):
                await refused
        keyed.held.release("a")


async def test_a_key_that_is_revoked_while_its_request_arrives_is_refused(keyed, files):
    async def body():
        yield b'{"message": {"messageId": "1", "role": "ROLE_USER", '
        await fetch(f"{keyed.url}/healthz")  # By now the head has been read.
        files.write_keys("bob")
        await keyed.reload()
        yield b'"parts": [{"text": "hello"}]}}'

    headers = key_of("alice") | {"content-type": "application/json"}
    reply = await fetch(f"{keyed.url}/message:send", headers, "POST", data=body())
    assert (reply.status, "revoked" in reply.text) == (401, True)


async def test_tokens_stay_good_while_their_issuer_is_down_until_the_audience_changes(files, issuer):
    held = Holder()
    async with (
        reloadable(files, held.agent, store="memory", **issuer.options) as server,
        client(server, headers=issuer.bearer()) as calls,
    ):
        first = await opened(calls.stream("hold a"))
        second = await opened(calls.stream("hold b"))
        issuer.up = False
        await server.reload(max_rate=1000)
        assert texts(await calls.send("hello")) == ["hello"]
        await server.reload(jwt_max_lifetime=9000)
        held.release("a")
        assert state((await collect(first))[-1]) == t.TASK_STATE_COMPLETED
        await server.reload(jwt_audience="another")
        with pytest.raises(e.UnauthenticatedError, match="revoked"):
            await collect(second)


def by_name(call):
    return Caller(call.headers["x-name"], scheme="api-key") if "x-name" in call.headers else None


async def test_a_hooks_callers_stay_until_the_hook_goes(files):
    held = Holder()
    options = {"authenticate": "tests.app.test_reload:by_name", "api_keys": files.write_keys("bob")}
    async with (
        reloadable(files, held.agent, store="memory", **options) as server,
        client(server, headers={"x-name": "carol"}) as calls,
    ):
        first = await opened(calls.stream("hold a"))
        second = await opened(calls.stream("hold b"))
        await server.reload()
        held.release("a")
        assert state((await collect(first))[-1]) == t.TASK_STATE_COMPLETED
        await server.reload(authenticate=None)
        with pytest.raises(e.UnauthenticatedError):
            await collect(second)


async def test_authentication_can_be_turned_on_but_not_off(files, caplog):
    async with reloadable(files, Holder().agent, store="memory") as server, client(server) as anyone:
        stream = await opened(anyone.stream("hold a"))
        await server.reload(api_keys=files.write_keys("alice"))
        with pytest.raises(e.UnauthenticatedError):
            await collect(stream)
        assert "apiKey" in (await card_of(server))["securitySchemes"]
        await server.reload(api_keys=None)
        assert "turning that off needs a restart" in caplog.text
        with pytest.raises(e.UnauthenticatedError):
            await anyone.send("hello")


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("config", "api_keys = ", "not valid TOML"),
        ("config", "max_rat = 3", "max_rat"),
        ("config", "", "needs a restart|give the agent's URL"),
        ("config", None, "cannot read"),
        ("keys", "bob:key-of-bob\ncarol", "line 2"),
        ("keys", "", "holds no keys"),
        ("keys", None, "cannot read"),
    ],
)
async def test_a_broken_file_changes_nothing_and_is_logged(keyed, files, caplog, file, text, cause):
    files.write(require_scopes={"*": "more"})
    path = getattr(files, file)
    path.unlink()
    if text is not None:
        path.write_text(text)
    await keyed.reload()
    (error,) = [record.getMessage() for record in caplog.records if record.levelname == "ERROR"]
    assert error.startswith("the reload failed, and nothing has changed")
    assert any(words in error for words in cause.split("|"))
    async with client(keyed, headers=key_of("alice")) as alice:
        assert texts(await alice.send("hello")) == ["hello"]


async def test_an_option_that_needs_a_restart_is_named_each_time_and_the_rest_goes_ahead(keyed, files, caplog):
    files.write_keys("bob")
    fixed = {"http": "127.0.0.1:1", "store": f"sqlite:{files.config}.sqlite", "max_parts": 1, "tls_cert": "none.pem"}
    for _ in range(2):
        caplog.clear()
        await keyed.reload(**fixed)
        assert all(f"{name} has changed, which needs a restart" in caplog.text for name in fixed)
    async with client(keyed, headers=key_of("alice")) as alice, client(keyed, headers=key_of("bob")) as bob:
        assert texts(await bob.send("one", "two")) == ["one", "two"]
        with pytest.raises(e.UnauthenticatedError):
            await alice.send("hello")


async def test_the_card_is_signed_with_a_new_key_and_pages_get_a_new_origin(files, tmp_path):
    async with reloadable(files, Holder().agent, store="memory") as server:
        page = {"origin": "https://app.example"}
        assert (await fetch(server.url + CARD, page)).status == 403
        signatures = set()
        for _ in range(2):
            await server.reload(signing_key=Key().files(tmp_path)[0], cors_origins=[page["origin"]])
            signatures.add((await card_of(server, page | {"a2a-version": "1.0"}))["signatures"][0]["signature"])
        assert len(signatures) == 2


async def test_the_audit_log_is_opened_again_even_if_the_reload_fails(keyed, files, tmp_path):
    log = tmp_path / "audit.jsonl"
    await keyed.reload(audit_log=log)
    for rotated in (tmp_path / "audit.1", tmp_path / "audit.2", tmp_path / "audit.3"):
        async with client(keyed, headers=key_of("alice")) as alice:
            await alice.list()
        await eventually(log.read_text)
        log.rename(rotated)
        await keyed.reload()
        assert rotated.read_text().count("ListTasks") == 1
        files.config.write_text("[")


@either_store
async def test_an_added_agent_is_served_and_listed(files, store, caplog):
    async with holder("first") as first, holder("second") as second:
        agents = {"a": {"upstream": first.url}}
        async with reloadable(files, agents=agents, store=store) as bridge, client(bridge) as calls:
            await bridge.reload(agents=agents | {"b": {"upstream": f"grpc://{second.grpc}"}})
            assert texts(await calls.send("name", tenant="b")) == ["second"]
            assert await listed(bridge) == ["a", "b"]
            assert (await fetch(f"{bridge.url}/b{CARD}")).json["name"] == "second"
            assert await health(bridge, "b") == SERVING
            assert "reloaded the configuration; added b\n" in caplog.text


@either_store
@pytest.mark.parametrize("dialect", ["1.0", "0.3", "grpc"])
async def test_a_changed_agents_turns_finish_where_they_began(files, store, dialect):
    async with holder("old") as old, holder("new") as new:
        agents = {"a": {"upstream": f"grpc://{old.grpc}" if dialect == "grpc" else old.url, "dialect": dialect}}
        async with reloadable(files, agents=agents, store=store) as bridge, client(bridge) as calls:
            stream = await opened(calls.stream("hold a", tenant="a"))
            blocking = asyncio.create_task(calls.send("hold b", tenant="a"))
            await old.holds("a", "b")
            await bridge.reload(agents={"a": {"upstream": new.url}})
            assert (await fetch(f"{bridge.url}/a/readyz")).status == 200
            assert texts(await calls.send("name", tenant="a")) == ["new"]
            assert (await fetch(f"{bridge.url}/a{CARD}")).json["name"] == "new"
            old.release("a", "b")
            assert "released by old" in texts(*await collect(stream))
            assert "released by old" in texts(await blocking)


async def test_without_a_store_a_tasks_name_outlives_a_change_of_credentials(files):
    async with holder() as held, reloadable(files, upstream=held.url) as bridge, client(bridge, "0.1") as calls:
        asked = await calls.send("ask")
        await bridge.reload(upstream_headers={"X-API-Key": "rotated"})
        assert texts(await calls.send("Oslo", task=asked)) == ["Oslo"]


@either_store
async def test_a_removed_agent_drains_and_then_is_gone(files, store, caplog):
    async with holder() as held:
        table = {"upstream": held.url}
        async with reloadable(files, agents={"a": table, "b": table}, store=store) as bridge, client(bridge) as calls:
            stream = await opened(calls.stream("hold a", tenant="b"))
            task = await calls.start("hold b", tenant="b")
            subscription = await opened(calls.subscribe(task.id, tenant="b"))
            unwanted = await calls.start("hold c", tenant="b")
            await held.holds("a", "b", "c")
            await bridge.reload(agents={"a": table})
            assert await listed(bridge) == ["a"]
            assert (await fetch(f"{bridge.url}/b{CARD}")).status == 404
            with pytest.raises(e.InvalidParamsError, match=r"agents here: a$"):
                await calls.send("hello", tenant="b")
            assert state(await calls.get(task.id, tenant="b")) == t.TASK_STATE_WORKING
            assert state(await calls.cancel(unwanted.id, tenant="b")) == t.TASK_STATE_CANCELED
            for gate, events in (("a", stream), ("b", subscription)):
                held.release(gate)
                assert state((await collect(events))[-1]) == t.TASK_STATE_COMPLETED
            await eventually(lambda: "the removed agent b has finished" in caplog.text)
            with pytest.raises(e.InvalidParamsError):
                await calls.get(task.id, tenant="b")
            assert 'agent="b"' not in (await fetch(f"{bridge.url}/metrics")).text
            with pytest.raises(grpc.aio.AioRpcError, match="NOT_FOUND"):
                await health(bridge, "b")
            await bridge.reload(agents={"a": table, "b": table})
            assert state(await calls.get(task.id, tenant="b")) == t.TASK_STATE_COMPLETED


@pytest.mark.slow
async def test_a_subscription_to_a_removed_agents_waiting_task_is_ended(files):
    async with holder() as held:
        table = {"upstream": held.url}
        async with (
            reloadable(files, agents={"a": table, "b": table}, store="memory") as bridge,
            client(bridge) as calls,
        ):
            asked = await calls.send("ask", tenant="b")
            subscription = await opened(calls.subscribe(asked.id, tenant="b"))
            await bridge.reload(agents={"a": table})
            with pytest.raises(e.InvalidParamsError, match="must name one of the agents"):
                await collect(subscription)


@either_store
async def test_a_new_limit_counts_the_turns_that_are_running(files, store):
    async with holder() as held:

        def agents(most):
            return {"a": {"upstream": held.url, "max_turns": most, "max_queued_turns": 0}}

        async with reloadable(files, agents=agents(1), store=store) as bridge, client(bridge) as calls:
            await calls.start("hold a", tenant="a")
            await bridge.reload(agents=agents(2))
            await calls.start("hold b", tenant="a")
            with pytest.raises(e.ResourceExhaustedError):
                await calls.start("hello", tenant="a")


async def test_a_replaced_upstreams_sockets_close_without_the_garbage_collector(files):
    async with holder() as held, reloadable(files, upstream=f"grpc://{held.grpc}") as bridge, client(bridge) as calls:
        await calls.send("hello")
        before = usage()["files"]
        gc.disable()
        try:
            for number in range(8):
                await bridge.reload(upstream_headers={"X-Round": number})
                await calls.send("hello")
            await eventually(lambda: len(os.listdir("/dev/fd")) <= before + 2)
        finally:
            gc.enable()


def usage():
    gc.collect()
    return {"tasks": len(asyncio.all_tasks()), "files": len(os.listdir("/dev/fd")), "objects": len(gc.get_objects())}


@pytest.mark.slow
@pytest.mark.timeout(900)
@either_store
async def test_a_hundred_reloads_under_load_lose_no_call_and_no_memory(files, store, tmp_path, caplog):
    caplog.set_level(logging.WARNING, "a2a_grpc")
    # On disk, so that finished tasks are not in memory.
    async with holder(store=f"sqlite:{tmp_path}/agent.sqlite") as held:
        upstreams = cycle([held.url, held.url, f"grpc://{held.grpc}"])

        def changes(number):
            changing = {"upstream": next(upstreams), "upstream_headers": {"X-Round": str(number)}}
            agents = {"steady": {"upstream": held.url}, "changing": changing | {"max_turns": 50 + number}}
            agents[f"passing-{number}"] = {"upstream": held.url}
            keys = {"api_keys": files.write_keys("alice", f"guest{number}")} if store else {}
            return {"agents": agents, "audit_log": tmp_path / "audit.jsonl", **keys}

        url = store and f"sqlite:{tmp_path}/bridge.sqlite"
        async with reloadable(files, store=url, **changes(0)) as bridge, AsyncExitStack() as stack:
            callers = [await stack.enter_async_context(client(bridge, way, key_of("alice"))) for way in CURRENT]

            async def call(calls, done):
                for tenant in cycle(["changing", "steady", "changing"]):
                    assert texts(await calls.send("hello", tenant=tenant)) == ["hello"]
                    assert len(texts(*await collect(calls.stream("chunks 3", tenant=tenant)))) == 3
                    if done.is_set():
                        return
                    await asyncio.sleep(PAUSE)

            async def reload_under_load(first, count):
                done = asyncio.Event()
                long = [await opened(callers[0].stream(f"hold {first}", tenant=n)) for n in ("steady", "changing")]
                async with asyncio.TaskGroup() as load:
                    for calls in callers:
                        load.create_task(call(calls, done))
                    for number in range(first, first + count):
                        await bridge.reload(**changes(number))
                        assert texts(await callers[0].send("hello", tenant=f"passing-{number}")) == ["hello"]
                    done.set()
                held.release(str(first))
                for stream in long:
                    assert state((await collect(stream))[-1]) == t.TASK_STATE_COMPLETED
                await eventually(lambda: not retiring())
                return usage()

            before = await reload_under_load(1, 6)
            after = await reload_under_load(7, RELOADS)
            assert after["tasks"] <= before["tasks"] + 5
            # gRPC closes its sockets on a thread of its own.
            await eventually(lambda: usage()["files"] <= before["files"] + 5)
            assert after["objects"] <= before["objects"] + 1000
    assert not caplog.records


def retiring():
    return [task for task in asyncio.all_tasks() if task.get_coro().__qualname__.startswith("_Bridge")]
