"""Listing parked webhooks, and replaying them."""

from a2a_grpc.demo import demo
from tests.admin.support import every_store, site
from tests.support.calls import chunks, eventually
from tests.support.receiver import Receiver

WHOLE = ["submitted", "working", *chunks(3), "completed"]


async def parked(olga, count):
    async def all_there():
        found = await olga.parked(page_size=2)
        return len(found) == count and found

    return await eventually(all_there)


@every_store
async def test_parked_webhooks_are_listed_without_secrets_and_replayed_in_order(kind, new_store, tmp_path):
    async with Receiver() as receiver, site(demo, tmp_path, store=new_store(kind)) as here:
        olga = here.olga
        # Each takes two events, and is then gone.
        receiver.answer = lambda path, attempt: 200 if len(receiver.attempts[path]) <= 2 else 410
        secrets = {"token": "hush", "authentication": {"scheme": "Bearer", "credentials": "hush"}}
        tasks = []
        for number, calls in enumerate((here.ann, here.ann, here.bob)):
            config = receiver.config(f"/hush{number}?key=hush", id=f"hook{number}", **secrets)
            tasks.append(await calls.send("chunks 3", **config))
            found = await parked(olga, number + 1)
        assert [(hook.task.id, hook.id) for hook in found] == [(task.id, f"hook{n}") for n, task in enumerate(tasks)]
        assert {hook.origin for hook in found} == {receiver.url("")}
        assert all(hook.owed_event_count >= len(WHOLE) - 2 for hook in found)
        assert "hush" not in str(found)
        assert await olga.parked(filter={"caller": {"name": "bob"}}) == found[2:]
        assert await olga.parked(filter={"task": {"id": tasks[1].id}}) == found[1:2]
        assert await olga.parked(filter={"webhook_id": "hook0"}) == found[:1]
        assert await olga.parked(filter={"agent": "another"}) == []

        assert (await olga.ReplayWebhooks(filter={"webhook_id": "hook0"})).replayed_count == 1
        await eventually(lambda: len(receiver.attempts["/hush0"]) == 4)
        assert [hook.id for hook in await parked(olga, 3)] == ["hook1", "hook2", "hook0"]

        receiver.answer = lambda path, attempt: 200
        assert (await olga.ReplayWebhooks(filter={"caller": {"name": "ann"}})).replayed_count == 2
        assert await receiver.story(path="/hush0") == await receiver.story(path="/hush1") == WHOLE
        assert await olga.parked() == found[2:]
        assert (await olga.ReplayWebhooks(filter={})).replayed_count == 1
        assert await receiver.story(path="/hush2") == WHOLE
        assert (await olga.ReplayWebhooks(filter={})).replayed_count == 0


@every_store
async def test_a_replayed_webhook_has_all_its_retries_again(kind, new_store, tmp_path, monkeypatch):
    monkeypatch.setattr("a2a_grpc_bridge.webhooks.Webhooks.first_delay", 0.01)
    async with Receiver() as receiver, site(demo, tmp_path, store=new_store(kind), webhook_retry_for=0.2) as here:
        receiver.answer = lambda path, attempt: 500
        await here.ann.send("chunks 3", **receiver.config())
        await parked(here.olga, 1)
        tried = len(receiver.attempts["/"])
        receiver.answer = lambda path, attempt: 500 if len(receiver.attempts[path]) == tried + 1 else 200
        await here.olga.ReplayWebhooks(filter={})
        assert await receiver.story() == WHOLE
