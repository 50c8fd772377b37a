import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519
from pydantic import BaseModel

from a2a_grpc import Caller, agent
from a2a_grpc import errors as e
from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc_bridge import ClientCredentials, connect, connect_blocking
from tests.support.calls import chunks, running
from tests.support.docs import blocks
from tests.support.peers import AGENTS
from tests.support.processes import free_port

TRANSPORTS = ["GRPC", "JSONRPC", "HTTP+JSON"]


class Order(BaseModel):
    seats: int


@agent(name="Mirror")
async def mirror(turn):
    """Says who called, and how."""
    if turn.text == "parse":
        turn.parse(Order)
    if turn.text == "late":
        await turn.progress("thinking")
    await turn.reply(turn.caller.name or "nobody", {"metadata": turn.metadata, "via": turn.call.transport})


@pytest.fixture(params=TRANSPORTS)
async def remote(request, demo_server):
    async with connect(demo_server.url, transports=request.param) as connected:
        assert (connected.transport, connected.version, connected.card.name) == (request.param, "1.0", "Demo")
        yield connected


async def test_grpc_is_preferred_and_another_transport_is_taken_if_it_does_not_answer():
    async with running(demo) as server, connect(server.url) as remote:
        assert remote.transport == "GRPC"
    async with running(demo, public_grpc=f"127.0.0.1:{free_port()}") as server, connect(server.url) as remote:
        assert (remote.transport, (await remote.send("hi")).text) == ("JSONRPC", "hi")


async def test_an_agent_can_be_named_by_its_card_or_its_grpc_address(demo_server):
    for address in (f"{demo_server.url}/.well-known/agent-card.json", f"grpc://{demo_server.grpc}"):
        async with connect(address) as remote:
            assert (await remote.send("hi")).text == "hi"


async def test_plain_values_go_in_and_come_out(remote, tmp_path):
    (path := tmp_path / "café.png").write_bytes(b"\x89PNG")
    data = {"seats": 2, "none": None, "empty": {}}
    result = await remote.send("hi", data, b"\0\xff", path, Order(seats=3), t.Part(url="urn:x"))
    assert (result.state, result.text, repr(result.data["seats"]), result.data) == ("completed", "hi", "2", data)
    files = [(part.raw or part.url, part.filename, part.media_type) for part in result.files]
    assert files == [(b"\0\xff", "", ""), (b"\x89PNG", "café.png", "image/png"), ("urn:x", "", "")]
    assert result.parts[4].data.struct_value["seats"] == 3


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (("a", {"order": [2**53 + 1]}), {}, r"message.parts\[1\].data.order\[0\]: 9007199254740993 cannot be held"),
        (("a",), {"metadata": {"n": 2**53 + 1}}, "metadata.n: "),
        ((range,), {}, r"message.parts\[0\]: a type is not a JSON value"),
        (("\ud800",), {}, "not valid Unicode"),
        ((), {}, "at least one part"),
    ],
)
async def test_what_cannot_be_sent_exactly_is_refused_by_its_path(demo_server, content, options, words):
    async with connect(demo_server.url) as remote:
        with pytest.raises(e.InvalidParamsError, match=words):
            await remote.send(*content, **options)


async def test_a_stream_gives_each_chunk_and_folds_to_the_stored_task(remote):
    stream = remote.stream("chunks 300")
    updates = [update async for update in stream]
    assert "".join(update.text for update in updates) == "".join(chunks(300))
    assert updates[-1].state == "completed"
    result = await stream.result()
    assert result.task == (await remote.get(result.task_id)).task


async def test_a_question_is_answered_on_its_task_and_a_finished_task_in_its_context(remote):
    question = await remote.send("ask")
    assert (question.waiting, question.state, question.status_text) == (True, "input-required", "which?")
    again = await remote.answer(question, "ask")
    done = await remote.answer(again, "red")
    assert (again.waiting, done.task_id, done.text, done.waiting) == (True, question.task_id, "red", False)
    assert done.task == (await remote.get(done.task_id)).task
    later = await remote.answer(done, "more")
    assert (later.context_id, later.text) == (done.context_id, "more")
    assert later.task_id != done.task_id


async def test_listing_fetches_every_page(remote):
    first = await remote.send("ask")
    made = [first, *[await remote.send("hi", context_id=first.context_id) for _ in range(4)]]

    async def ids(**filters):
        return [result.task_id async for result in remote.list(context_id=first.context_id, page_size=2, **filters)]

    assert await ids() == [result.task_id for result in reversed(made)]
    assert await ids(state="input-required") == [first.task_id]
    assert await ids(since=datetime.now(UTC) + timedelta(hours=1)) == []


async def test_a_failed_task_is_a_result_and_a_failed_call_is_a_typed_error(remote):
    failed = await remote.send("fail")
    assert (failed.state, failed.text, bool(failed.status_text)) == ("failed", "", True)
    for kind, call in (
        (e.TaskNotFoundError, remote.get("missing")),
        (e.TaskNotFoundError, remote.subscribe("missing").result()),
        (e.TaskNotFoundError, remote.send("hi", task_id="missing")),
        (e.TaskNotCancelableError, remote.cancel(failed.task_id)),
        (e.UnsupportedOperationError, remote.send("hi", task_id=failed.task_id)),
        (e.UnsupportedOperationError, remote.extended_card()),
    ):
        with pytest.raises(kind):
            await call


async def test_a_task_outlives_a_timeout_and_a_closed_stream(remote):
    started = await remote.start("slow")
    with pytest.raises(e.DeadlineExceededError) as caught:
        await remote.subscribe(started.task_id, timeout=0.2).result()
    assert caught.value.metadata["taskId"] == started.task_id
    async with remote.subscribe(started.task_id) as left:
        await anext(left)
    stream = remote.subscribe(started.task_id)
    assert (await anext(stream)).state in ("submitted", "working")
    assert (await remote.cancel(started.task_id)).state == (await stream.result()).state == "canceled"


async def test_a_subscription_stops_at_a_question_unless_told_to_go_on(remote):
    question = await remote.send("ask")
    assert (await remote.subscribe(question.task_id).result()).waiting
    stream = remote.subscribe(question.task_id, until_finished=True)
    assert (await anext(stream)).status_text == "which?"
    await remote.answer(question, "red")
    assert (await stream.result()).text == "red"
    assert [update.text async for update in remote.subscribe(question.task_id)] == ["red"]


@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_a_plain_reply_reads_like_any_result(transport):
    async with running(mirror) as server, connect(server.url, transports=transport) as remote:
        result = await remote.send("hi", metadata={"k": 1})
        assert (result.task, result.state, result.text, result.data["metadata"]) == (
            None,
            "completed",
            "nobody",
            {"k": 1},
        )
        stream = remote.stream("late")
        assert "".join([update.text async for update in stream]) == stream.current.text == "nobody"
        with pytest.raises(e.InvalidParamsError, match="seats"):
            await remote.send("parse", {"seats": "many"})


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.slow
async def test_real_agents_of_every_generation_have_the_same_api(real_agent, name):
    async with connect((await asyncio.to_thread(real_agent, name)).url, timeout=60) as remote:
        assert (await remote.send("hello")).text == "hello"
        if name != "pya2a":  # It has no way to ask.
            question = await remote.send("ask")
            assert (question.state, question.status_text) == ("input-required", "which?")
            assert (await remote.answer(question, "red")).text == "red"


def by_token(call):
    token = call.headers.get("authorization", "").removeprefix("Bearer ")
    return Caller(token) if token.startswith("token") else None


@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_one_credentials_hook_serves_every_transport(transport):
    token = "token-1"

    async def later():
        return {"Authorization": f"Bearer {token}"}

    async with running(mirror, authenticate=by_token) as server:
        async with connect(server.url, transports=transport, credentials=later) as remote:
            assert (await remote.send("hi")).text == "token-1"
            token = "token-2"
            assert (await remote.send("hi")).text == "token-2"
            token = "wrong"
            with pytest.raises(e.UnauthenticatedError):
                await remote.send("hi")
        async with connect(server.url, transports=transport, headers={"Authorization": "Bearer token-3"}) as remote:
            assert (await remote.send("hi")).text == "token-3"


async def test_client_credentials_are_fetched_once_and_used():
    issued = []

    async def issue(request):
        issued.append(dict(await request.post()))
        return web.json_response({"access_token": "token-9", "expires_in": 600})

    app = web.Application()
    app.router.add_post("/token", issue)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    tokens = ClientCredentials(f"http://127.0.0.1:{runner.addresses[0][1]}/token", "me", "secret", scope="a")
    async with running(mirror, authenticate=by_token) as server, connect(server.url, credentials=tokens) as remote:
        assert (await remote.send("hi")).text == "token-9"
    await runner.cleanup()
    assert issued == [{"grant_type": "client_credentials", "scope": "a"}]


@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_a_private_authority_and_a_client_certificate_work(transport, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own := tmp_path / "server.pem")
    authority.issue_cert("alice.test").private_key_and_cert_chain_pem.write_to_path(mine := tmp_path / "alice.pem")
    async with running(mirror, tls_cert=own, tls_client_ca=ca) as server:
        async with connect(server.url, transports=transport, ca=str(ca), cert=mine) as remote:
            assert (remote.transport, (await remote.send("hi")).text) == (transport, "alice.test")
        with pytest.raises(e.UnavailableError, match="certificate"):
            await connect(server.url, transports=transport, cert=mine).__aenter__()


async def test_trusted_keys_admit_only_a_card_that_they_signed(tmp_path, demo_server):
    pem = serialization.Encoding.PEM
    for name in ("ours", "theirs"):
        key = ed25519.Ed25519PrivateKey.generate()
        (tmp_path / name).write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        (tmp_path / f"{name}.pub").write_bytes(
            key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
        )
    async with running(demo, signing_key=tmp_path / "ours") as server:
        async with connect(server.url, trusted_keys=tmp_path / "ours.pub") as remote:
            assert (await remote.send("hi")).text == "hi"
        for url, words in ((server.url, "no valid signature"), (demo_server.url, "not signed")):
            with pytest.raises(e.InvalidAgentResponseError, match=words):
                await connect(url, trusted_keys=[tmp_path / "theirs.pub"]).__aenter__()


async def test_mistakes_in_connecting_are_named():
    nowhere = f"http://127.0.0.1:{free_port()}"
    for kind, words, url, options in (
        (e.SetupError, "not an agent's address", "127.0.0.1:1", {}),
        (e.SetupError, "not a transport", nowhere, {"transports": ["pigeon"]}),
        (e.UnavailableError, "connection refused", nowhere, {}),
    ):
        with pytest.raises(kind, match=words):
            await connect(url, **options).__aenter__()


async def test_the_blocking_client_works_beside_a_running_loop_and_from_many_threads(demo_server):
    with connect_blocking(demo_server.url, transports="JSONRPC") as remote:
        done = remote.answer(remote.send("ask"), "red")
        assert [result.task_id for result in remote.list(context_id=done.context_id)] == [done.task_id]
        with remote.stream("chunks 3") as stream:
            assert "".join(update.text for update in stream) == stream.result().text == "".join(chunks(3))
        with ThreadPoolExecutor(4) as pool:
            assert [result.text for result in pool.map(remote.send, "abcdefgh")] == list("abcdefgh")
        with pytest.raises(e.TaskNotFoundError):
            remote.get("missing")


@pytest.mark.slow
def test_the_examples_in_the_docs_run_cleanly_and_load_no_server(demo_server):
    counted = "".join(chunks(3))
    expected = [
        f"GRPC completed hello {{'seats': 2}}\n{counted}\nwhich?\ncompleted\ntask 'no-such-task' was not found\n",
        f"{counted}\n",
    ]
    check = "import sys; assert not {'uvicorn', 'prometheus_client', 'a2a_grpc_bridge.server'} & set(sys.modules)"
    for code, output in zip(blocks("docs/calling.md", "python"), expected, strict=True):
        program = code.replace("http://127.0.0.1:8000", demo_server.url) + check
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=90)
        assert (done.returncode, done.stderr, done.stdout) == (0, "", output)
