"""What one release has stored must open in every later one."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from a2a_grpc import types as t
from tests.support.calls import Calls, chunks, client, eventually, running, state, texts
from tests.support.tricks import tricky
from tests.support.writes import ASKING, DONE, opened

FORMAT_1 = Path(__file__).with_name("format1")
LAYOUT = {
    "sqlite": "SELECT sql FROM sqlite_master UNION SELECT user_version FROM pragma_user_version ORDER BY 1",
    "postgres": """
        SELECT concat_ws(' ', table_name, ordinal_position, column_name, data_type, is_nullable, column_default)
        FROM information_schema.columns WHERE table_schema = 'public'
        UNION SELECT indexname FROM pg_indexes WHERE schemaname = 'public'
        UNION SELECT format::text FROM a2a_format ORDER BY 1""",
}
pytestmark = pytest.mark.parametrize("kind", LAYOUT)


@pytest.fixture
def old(kind, request, new_store, tmp_path):
    script = (FORMAT_1 / f"{kind}.sql").read_text()
    if kind == "postgres":
        request.getfixturevalue("postgres").sql(url := new_store(kind), script)
        return url
    with closing(sqlite3.connect(tmp_path / "old.db")) as db:
        db.executescript(script)
    return f"sqlite:{tmp_path / 'old.db'}"


async def test_format_1_opens_with_its_owners_keys_webhooks_and_unfinished_tasks(old, tmp_path):
    (tmp_path / "keys").write_text(f"ann:{'a' * 32}\n")
    async with (
        running(tricky, store=old, api_keys=tmp_path / "keys") as server,
        client(server, headers={"x-api-key": "a" * 32}) as calls,
    ):

        async def recovered():
            tasks = (await calls.list(include_artifacts=True)).tasks
            return t.TASK_STATE_FAILED in map(state, tasks) and {state(task): task for task in tasks}

        def keyed(key):
            return Calls(calls.service, calls.headers | {"idempotency-key": key})

        tasks = await eventually(recovered)
        done, waiting = tasks[DONE], tasks[ASKING]
        assert (texts(done), texts(tasks[t.TASK_STATE_FAILED])) == (["café\0"], chunks(2))
        assert [message.parts[0].text for message in waiting.history] == ["again 1", "and after 1?", "again 2"]
        filters = [{}, {"context_id": "talk"}, {"tenant": "shop"}]
        assert [(await calls.list(**filter)).total_size for filter in filters] == [3, 1, 1]
        assert await keyed("first").send("repeated") == done
        assert await keyed("second").send("repeated", task=waiting) == waiting
        name = {"task_id": waiting.id, "id": "hook"}
        service, call = calls.service, calls.call()
        config = await service.get_task_push_notification_config(t.GetTaskPushNotificationConfigRequest(**name), call)
        assert config.url == "http://127.0.0.1/hook"
        await service.delete_task_push_notification_config(t.DeleteTaskPushNotificationConfigRequest(**name), call)
        assert texts(await calls.send("at last", task=waiting)) == ["at last"]


async def test_an_old_store_once_opened_has_the_layout_of_a_new_one(old, kind, request, new_store):
    async def layout(url):
        async with opened(url):
            if kind == "postgres":
                return request.getfixturevalue("postgres").sql(url, LAYOUT[kind])
        with closing(sqlite3.connect(url.removeprefix("sqlite:"))) as db:
            return db.execute(LAYOUT[kind]).fetchall()

    assert await layout(old) == await layout(new_store(kind))
