"""One suite for every store."""

import asyncio
import itertools
import random

import pytest

from a2a_grpc import types as t
from a2a_grpc.errors import ResourceExhaustedError
from a2a_grpc.limits import MAX_ID_BYTES, MIB
from a2a_grpc.store.base import NEVER, Conflict, Entry, Origin, Private, Query, Record, Rest, Webhook, Write
from a2a_grpc.store.memory import MemoryStore
from tests.support.writes import ASKING, DONE, KEY, WORKING, hook, opened, write


@pytest.fixture(params=["memory", "sqlite", "postgres"])
async def store(request, new_store):
    async with opened(new_store(request.param)) as store:
        yield store


async def test_a_task_is_its_last_snapshot_and_the_events_since(store):
    assert await store.load(KEY) is None
    await store.append(write(0, b"a", b"", b"c"))
    assert await store.load(KEY) == Record(None, [b"a", b"", b"c"], 3, b"")
    await store.append(write(3, b"d", state=ASKING, leased=True, notes=b"n"))
    assert await store.load(KEY) == Record(b"snapshot 4", [], 4, b"n")
    await store.append(write(4, b"e", b"f"))
    await store.append(write(6, b"g", leased=True))
    assert await store.load(KEY) == Record(b"snapshot 4", [b"e", b"f", b"g"], 7, b"")
    for after in range(8):
        assert await store.load(KEY, after) == Record(None, [b"a", b"", b"c", b"d", b"e", b"f", b"g"][after:], 7, b"")


async def test_a_task_that_stops_in_its_first_write_can_be_continued(store):
    await store.append(write(0, b"a", b"b", state=ASKING))
    assert await store.load(KEY) == Record(b"snapshot 2", [], 2, b"")
    await store.append(write(2, b"c"))
    assert await store.load(KEY) == Record(b"snapshot 2", [b"c"], 3, b"")
    assert (await store.load(KEY, 2)).events == [b"c"]


@pytest.mark.parametrize("refused", [write(0, b"x"), write(1, b"x"), write(3, b"x"), write(2, b"x", key=("", "none"))])
async def test_a_write_that_does_not_follow_the_last_is_refused_alone(store, refused):
    await store.append(write(0, b"a", b"b"))
    results = await asyncio.gather(
        store.append(refused), store.append(write(0, b"z", key=("", "other"))), return_exceptions=True
    )
    assert isinstance(results[0], Conflict)
    assert await store.load(KEY) == Record(None, [b"a", b"b"], 2, b"")
    assert await store.load(("", "none")) is None
    assert (await store.load(("", "other"))).events == [b"z"]


async def test_of_many_writes_after_one_version_exactly_one_wins(store):
    for after in (0, 1):
        rivals = [store.append(write(after, bytes([index]))) for index in range(10)]
        results = await asyncio.gather(*rivals, return_exceptions=True)
        [winner] = [index for index, result in enumerate(results) if not isinstance(result, Conflict)]
        assert (await store.load(KEY, after)).events == [bytes([winner])]


async def test_any_text_is_a_name_and_any_bytes_are_kept(store):
    rng = random.Random(1)
    longest = "".join(rng.choices([chr(code) for code in range(128)], k=MAX_ID_BYTES))
    keys = [("ab", "c"), ("a", "bc"), ("a", "b\0c"), ("a", "b\0d"), ("a", "'; --%_\\"), ("a", "é😀"), ("a", longest)]
    data = rng.randbytes(3 * MIB)
    for key in keys:
        await store.append(write(0, repr(key).encode(), key=key, context_id=key[1]))
        await store.append(write(1, data, key=key, context_id=key[1], webhook=hook(key[1], key=key)))
    for key in keys:
        assert (await store.load(key)).events == [repr(key).encode(), data]
        assert await store.find(Query(key[0], 9, key[1])) == ([(1, key[1])], 1)
        assert await store.webhooks(key) == [hook(key[1], key=key)]
    assert [id for _, id in (await store.find(Query("a", 9)))[0]] == sorted((id for _, id in keys[1:]), reverse=True)


async def test_pages_agree_with_a_plain_filter_and_sort(store):
    rng, tasks = random.Random(2), []
    for index in range(60):
        key, context = (rng.choice(["", "ann"]), f"t{index}"), rng.choice("xy")
        state, updated = rng.choice([WORKING, ASKING, DONE]), rng.randrange(8)
        tasks.append((key, context, state, updated))
        await store.append(write(0, b"a", key=key, context_id=context))
        await store.append(write(1, b"b", key=key, context_id=context, state=state, updated=updated))
    for owner, context, state, since in itertools.product(["", "ann", "bo"], ["", "x"], [0, DONE], [None, 0, 4]):
        expected = [
            (updated, key[1])
            for key, its_context, its_state, updated in tasks
            if key[0] == owner and context in ("", its_context) and state in (0, its_state) and updated >= (since or 0)
        ]
        found = []
        while True:
            page, total = await store.find(Query(owner, 7, context, state, since, found[-1] if found else None))
            assert total == len(expected)
            found += page
            if len(page) < 7:
                break
        assert found == sorted(expected, reverse=True)


async def test_our_running_tasks_are_orphans_only_if_we_ask(store):
    await store.append(write(0, b"a", b"b"))
    await store.append(write(0, b"a", key=("", "waits"), state=ASKING))
    assert await store.orphans(False) == []
    assert await store.orphans(True) == [(KEY, 2)]
    await store.append(write(2, b"c", state=DONE, leased=True))
    assert await store.orphans(True) == []


async def test_purging_takes_only_old_finished_tasks_that_owe_nothing(store):
    gone = [t.TASK_STATE_COMPLETED, t.TASK_STATE_FAILED, t.TASK_STATE_CANCELED, t.TASK_STATE_REJECTED]
    for state in (*gone, WORKING, ASKING, t.TASK_STATE_AUTH_REQUIRED):
        await store.append(write(0, b"a", key=("", str(state)), state=state))
    await store.append(write(0, b"a", key=("", "new"), state=DONE, updated=5))
    await store.append(write(0, b"a", state=DONE, webhook=hook()))
    assert await store.purge(5) == 4
    assert [await store.load(("", str(state))) for state in gone] == [None] * 4
    assert (await store.find(Query("", 9)))[1] == 4
    await store.advance_webhook(*await store.claim_webhooks(9), 1, release=True)
    assert await store.purge(5) == 1
    # Nothing is left to haunt a new task with the same id.
    await store.append(write(0, b"new"))
    assert (await store.load(KEY), await store.webhooks(KEY)) == (Record(None, [b"new"], 1, b""), [])


async def test_a_webhook_is_owed_every_event_after_its_cursor(store):
    assert await store.append(write(0, b"a")) is False
    await store.put_webhook(hook(delivered=1))
    assert await store.claim_webhooks(9) == []
    assert await store.append(write(1, b"b", b"c")) is True
    assert await store.claim_webhooks(9) == [hook(delivered=1)]
    assert await store.claim_webhooks(9) == []
    assert await store.advance_webhook(hook(), 2, release=False) == hook(delivered=2)
    assert await store.claim_webhooks(9) == []
    # An event that comes just before the release is not forgotten.
    await store.append(write(3, b"d"))
    await store.advance_webhook(hook(), 3, release=True)
    assert await store.advance_webhook(hook(), 4, release=False) is None
    assert await store.claim_webhooks(9) == [hook(delivered=3)]
    await store.advance_webhook(hook(), 4, release=True)
    assert await store.claim_webhooks(9) == []
    await store.put_webhook(hook("late", delivered=3))
    assert await store.claim_webhooks(9) == [hook("late", delivered=3)]


async def test_a_webhook_in_a_write_shares_its_fate(store):
    assert await store.append(write(0, b"a", b"b", state=DONE, webhook=hook())) is True
    with pytest.raises(Conflict):
        await store.append(write(0, b"a", webhook=hook("loser")))
    assert await store.claim_webhooks(9) == await store.webhooks(KEY) == [hook()]
    assert (await store.load(KEY, 0)).events == [b"a", b"b"]


async def test_a_webhook_that_replaces_another_keeps_its_place(store):
    await store.append(write(0, b"a", b"b", webhook=hook()))
    [claimed] = await store.claim_webhooks(9)
    await store.put_webhook(Webhook(KEY, claimed.id, "0.3", b"new", 2))
    assert await store.webhooks(KEY) == [Webhook(KEY, claimed.id, "0.3", b"new", 0)]
    assert await store.advance_webhook(claimed, 1, release=False) == Webhook(KEY, claimed.id, "0.3", b"new", 1)


async def test_webhooks_are_listed_by_id_claimed_in_parts_and_deleted(store):
    await store.put_webhook(hook("before the task"))
    await store.append(write(0, b"a"))
    for id in "cab":
        await store.put_webhook(hook(id))
    assert await store.webhooks(KEY) == [hook(id) for id in "abc"]
    first, rest = await store.claim_webhooks(2), await store.claim_webhooks(2)
    assert (len(first), sorted(first + rest)) == (2, [hook(id) for id in "abc"])
    for _ in range(2):
        await store.delete_webhook(KEY, "b")
    assert await store.advance_webhook(hook("b"), 1, release=False) is None
    assert await store.webhooks(KEY) == [hook("a"), hook("c")]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_the_next_process_finds_what_the_last_left_unfinished(new_store, kind):
    url = new_store(kind)
    async with opened(url) as store:
        await store.append(write(0, b"a", b"b", webhook=hook()))
        await store.advance_webhook(*await store.claim_webhooks(9), 1, release=False)
    async with opened(url) as store:
        assert await store.orphans(False) == [(KEY, 2)]
        assert await store.claim_webhooks(9) == [hook(delivered=1)]


@pytest.mark.parametrize("cap", [{"max_finished": 3}, {"max_finished_size": 3 * len(b"snapshot 1")}])
async def test_memory_forgets_the_earliest_finished_tasks_and_no_others(cap):
    store = MemoryStore(**cap)
    await store.append(write(0, b"a", key=("", "runs")))
    await store.append(write(0, b"a", key=("", "waits"), state=ASKING))
    for id in "12345":
        await store.append(write(0, b"a", key=("", id), state=DONE))
    assert {id for _, id in (await store.find(Query("", 9)))[0]} == {"runs", "waits", "3", "4", "5"}


async def test_one_owners_flood_pushes_only_its_own_tasks_out_of_memory():
    store = MemoryStore(max_finished=10)
    for n in range(100):
        await store.append(write(0, b"a", key=("quiet" if n % 40 == 0 else "noisy", str(n)), state=DONE))
    assert [(await store.find(Query(owner, 1)))[1] for owner in ("quiet", "noisy")] == [3, 7]


async def test_memory_refuses_an_owner_more_unfinished_tasks_until_it_ends_some():
    store, data = MemoryStore(max_unfinished_size=100_000), bytes(30_000)
    for id in "123":
        await store.append(write(0, data, key=("noisy", id)))
    with pytest.raises(ResourceExhaustedError, match="unfinished tasks"):
        await store.append(write(0, data, key=("noisy", "4")))
    await store.append(write(0, data, key=("quiet", "1")))
    for id in "12":
        await store.append(write(1, data, key=("noisy", id), state=DONE))
    await store.append(write(0, data, key=("noisy", "4")))


async def test_a_task_may_stop_without_a_snapshot_and_keep_its_notes(store):
    await store.append(write(0, b"a", state=ASKING, notes=b"n"))
    await store.append(write(1, b"bb", notes=None))
    await store.append(Write(KEY, 2, [b"c"], "context", ASKING, 1, None, None, leased=True))
    assert await store.load(KEY) == Record(b"snapshot 1", [b"bb", b"c"], 3, b"n")
    assert await store.orphans(True) == []
    assert 13 <= await store.size(KEY) <= 21
    assert await store.size(("", "none")) == 0


async def test_pages_of_a_log_keep_their_limit_and_add_up_to_it(store):
    rng, events = random.Random(6), []
    for _ in range(30):
        some = [rng.randbytes(rng.choice([1, 100, 3000, 300_000])) for _ in range(rng.randint(1, 4))]
        await store.append(write(len(events), *some))
        events += some
    for start in (0, 7, len(events)):
        read, version = [], start
        while (page := await store.read_log(KEY, version, 5000)).size:
            assert sum(map(len, page.events)) <= 5000 and page.latest == len(events)
            page = page if page.events else await store.read_log(KEY, version, page.size)
            assert page.version == version + len(page.events) > version
            read, version = read + page.events, page.version
        assert read == events[start:]
    assert await store.read_log(("", "none"), 0, 9) == ([], 0, 0, 0)


async def test_a_resting_webhook_is_claimed_only_once_its_time_or_its_lane_wakes_it(store):
    await store.append(write(0, b"a", b"b"))
    for id in "abcd":
        await store.put_webhook(hook(id))
    a, b, c, d = [each._replace(delivered=1, failing_since=7) for each in sorted(await store.claim_webhooks(9))]
    await store.rest_webhooks([Rest(a, 10), Rest(b, 20, "lane"), Rest(c, 30, "lane"), Rest(d, NEVER, parked=5)])
    await store.append(write(2, b"c"))
    assert (await store.claim_webhooks(9), await store.wake_webhooks(9, 9)) == ([], 0)
    assert (await store.wake_webhooks(10, 9), await store.claim_webhooks(9)) == (1, [a])
    assert (await store.wake_lane("lane", 1), await store.claim_webhooks(9)) == (1, [b])
    assert (await store.wake_webhooks(NEVER - 1, 9), await store.claim_webhooks(9)) == (1, [c])
    assert await store.wake_lane("lane", 9) == 0
    assert (await store.advance_webhook(a, 1, release=False)).failing_since == 7
    assert (await store.advance_webhook(a, 2, release=False)).failing_since == 0
    await store.put_webhook(hook("d"))
    assert await store.claim_webhooks(9) == [hook("d", delivered=1)]


async def test_a_config_replaced_or_deleted_during_an_attempt_does_not_suffer_for_it(store):
    await store.append(write(0, b"a", webhook=hook()))
    await store.put_webhook(hook("gone"))
    claimed = await store.claim_webhooks(9)
    await store.put_webhook(hook()._replace(config=b"new"))
    await store.delete_webhook(KEY, "gone")
    await store.rest_webhooks([Rest(webhook, NEVER, parked=5) for webhook in claimed])
    assert await store.claim_webhooks(9) == await store.webhooks(KEY) == [hook()._replace(config=b"new")]


async def test_a_parked_webhook_keeps_its_task_for_the_time_of_retention(store):
    await store.append(write(0, b"a", state=DONE, webhook=hook()))
    await store.rest_webhooks([Rest(*await store.claim_webhooks(9), NEVER, parked=50)])
    assert [await store.purge(50), await store.purge(51)] == [0, 1]


async def test_a_sweep_passes_over_what_must_stay_and_takes_all_the_rest(store):
    def task(n):
        return write(0, b"a", key=("", str(n)), state=DONE, updated=n // 7, webhook=hook(key=("", str(n))))

    writes = [
        task(n) if n % 3 == 0 else write(0, b"a", key=("", str(n)), state=DONE, updated=n // 7) for n in range(1800)
    ]
    await asyncio.gather(*map(store.append, writes))
    while await store.purge(NEVER):
        pass
    assert (await store.find(Query("", 1)))[1] == 600


async def test_what_is_private_is_stored_with_its_write_or_not_at_all(store):
    def private(value):
        return Private({Entry.VALUE: value}, context_value=value)

    async def kept():
        return await store.load_entry(KEY, Entry.VALUE), await store.load_context("ann", "context")

    origin = Origin("flights", "eu\0", "Änn", "api-key", "a b")
    large = b"x" * 9 * MIB
    await store.append(write(0, b"a", origin=origin, private=private(large)))
    with pytest.raises(Conflict):
        await store.append(write(5, b"", private=private(b"refused")))
    assert await kept() == (large, large)
    other = write(0, b"a", key=("ann", "other"), private=Private(context_value=b"earlier"))
    await asyncio.gather(store.append(other), store.append(write(1, b"", private=private(b"later"))))
    assert await kept() == (b"later", b"later")
    assert await store.load(KEY) == Record(None, [b"a", b""], 2, b"", origin)
