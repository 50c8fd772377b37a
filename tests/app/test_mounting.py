import signal
from types import SimpleNamespace

import pytest
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.testclient import TestClient

from a2a_grpc import types as t
from a2a_grpc.demo import demo
from a2a_grpc_bridge import asgi_app
from tests.support.calls import chunks, client, collect, state, texts
from tests.support.docs import blocks, commands
from tests.support.operating import CARD, Typed, call_every_interface, fetch, under_uvicorn, words
from tests.support.processes import Process, free_port

pytestmark = pytest.mark.slow
PAGE = "docs/deployment.md"
HTTP = {"1.0", "0.3", "http+json", "http+json-0.3"}
HELLO = {"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "hello"}]}}


async def check_agent(url):
    card = (await fetch(url + CARD)).json
    assert {item["url"].rstrip("/") for item in card["supportedInterfaces"]} == {url}
    assert await call_every_interface(card) == HTTP
    for dialect in ("1.0", "http+json"):
        async with client(SimpleNamespace(url=f"{url}/"), dialect) as calls:
            assert texts(*await collect(calls.stream("chunks 3"))) == chunks(3)
    assert (await fetch(f"{url}/readyz")).status == 200


@pytest.mark.parametrize("lifespan", [True, False])
@pytest.mark.parametrize("prefix", ["", "/a2a", "/deep/er"])
@pytest.mark.parametrize("framework", [Starlette, FastAPI])
async def test_an_agent_can_be_mounted(framework, prefix, lifespan):
    a2a = asgi_app(demo, store="memory")
    host = framework(lifespan=a2a.lifespan if lifespan else None)
    host.mount(prefix, a2a)
    async with under_uvicorn(host) as url:
        await check_agent(url + prefix)
    await a2a.__aexit__()


async def test_a_bridge_can_be_mounted_under_middleware_and_beside_the_hosts_routes(demo_server):
    a2a = asgi_app(demo_server.url)
    host = FastAPI(lifespan=a2a.lifespan)
    host.middleware("http")(lambda request, onward: onward(request))
    host.get("/own")(lambda: "mine")
    host.mount("/a2a", a2a)
    async with under_uvicorn(host) as url:
        await check_agent(f"{url}/a2a")
        assert (await fetch(f"{url}/own")).json == "mine"


@pytest.mark.parametrize("store", ["memory", "sqlite"])
def test_a_test_client_can_open_the_app_again_and_again(store, tmp_path):
    a2a = asgi_app(demo, store=store if store == "memory" else f"sqlite:{tmp_path}/tasks")
    for _ in range(2):
        with TestClient(a2a) as http:
            assert http.post("/message:send", json=HELLO).json()["task"]["status"]["state"] == "TASK_STATE_COMPLETED"


@pytest.mark.parametrize("store", ["memory", "sqlite"])
def test_a_test_client_with_no_lifespan_keeps_tasks_between_its_event_loops(store, tmp_path):
    http = TestClient(asgi_app(demo, store=store if store == "memory" else f"sqlite:{tmp_path}/tasks"))
    for _ in range(2):
        task = http.post("/message:send", json=HELLO).json()["task"]
        assert http.get(f"/tasks/{task['id']}").json() == task


@pytest.mark.parametrize(("index", "prefix"), [(1, "/a2a"), (2, "")])
async def test_the_app_in_the_docs_runs_under_uvicorn_and_records_how_turns_ended(index, prefix, tmp_path):
    (tmp_path / "main.py").write_text(blocks(PAGE, "python")[0])
    with Typed(commands(PAGE)[index], cwd=tmp_path) as server:
        await check_agent(server.url + prefix)
        async with client(SimpleNamespace(url=f"{server.url}{prefix}/"), "1.0") as calls:
            task = await calls.start("tick 10")
        server.popen.send_signal(signal.SIGINT)
        assert server.popen.wait(30) == 0 and "Traceback" not in server.output
    async with (
        under_uvicorn(asgi_app(demo, store=f"sqlite:{tmp_path}/tasks.sqlite")) as url,
        client(SimpleNamespace(url=url), "1.0") as calls,
    ):
        assert state(await calls.get(task.id)) == t.TASK_STATE_COMPLETED


async def test_an_app_with_no_lifespan_does_not_keep_its_process_from_exiting(tmp_path):
    (tmp_path / "main.py").write_text(blocks(PAGE, "python")[0])
    with Typed("uvicorn main:a2a --port 8000 --lifespan off", cwd=tmp_path) as server:
        await check_agent(server.url)
        server.popen.send_signal(signal.SIGINT)
        assert server.popen.wait(30) == 0 and "Traceback" not in server.output


def test_a_store_that_cannot_open_stops_uvicorn_with_its_cause(tmp_path):
    (tmp_path / "main.py").write_text(blocks(PAGE, "python")[0].replace("sqlite:", "other:"))
    with Process(words(f"uvicorn main:a2a --port {free_port()}"), cwd=tmp_path) as server:
        assert server.popen.wait(60) != 0
        assert "unknown store 'other'" in server.output and "Traceback" not in server.output
