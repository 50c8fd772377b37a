"""What only a shared store does: leases, notifications, and connections that break."""

import asyncio
import random
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import pytest

from a2a_grpc.errors import SetupError, UnavailableError
from a2a_grpc.limits import MAX_ID_BYTES, MIB
from a2a_grpc.store import open_store
from a2a_grpc.store.base import Conflict, Query
from a2a_grpc.store.health import Health
from a2a_grpc.store.postgres.fitness import check_server
from tests.support.calls import eventually
from tests.support.processes import free_port
from tests.support.writes import DONE, KEY, hook, opened, write

EXPIRE = "UPDATE a2a_replicas SET expires = now()"


@pytest.fixture
def url(postgres):
    return postgres.database()


@pytest.fixture
async def pair(url):
    async with opened(url) as a, opened(url) as b:
        yield a, b


async def test_only_the_holder_of_the_lease_goes_on_with_a_turn(pair):
    a, b = pair
    await a.append(write(0, b"a"))
    with pytest.raises(Conflict):
        await b.append(write(1, b"b", leased=True))
    await b.seize(KEY)
    with pytest.raises(Conflict):
        await a.append(write(1, b"a", leased=True))
    assert [await a.orphans(True), await b.orphans(False), await b.orphans(True)] == [[], [], [(KEY, 1)]]
    await b.append(write(1, b"b", state=DONE))
    assert (await a.load(KEY, 0)).events == [b"a", b"b"]


async def test_a_lease_that_has_run_out_never_comes_back(postgres, url, pair):
    a, b = pair
    await a.append(write(0, b"a"))
    postgres.sql(url, EXPIRE)
    for _ in range(2):
        with pytest.raises(Conflict):
            await a.append(write(1, b"b", leased=True))
        assert await a.orphans(False) == await b.orphans(False) == [(KEY, 1)]
        await eventually(lambda: postgres.sql(url, "SELECT count(*) FROM a2a_replicas WHERE expires > now()") == "2")


async def test_a_dead_senders_webhooks_pass_to_another(postgres, url, pair):
    a, b = pair
    await a.append(write(0, b"a", webhook=hook()))
    assert [await a.claim_webhooks(9), await b.claim_webhooks(9)] == [[hook()], []]
    assert await eventually(lambda: postgres.sql(url, EXPIRE) or b.claim_webhooks(9)) == [hook()]
    assert await a.advance_webhook(hook(), 1, release=False) is None


async def test_a_change_is_announced_to_the_others_and_a_poll_finds_one_that_was_not(postgres, url, pair):
    a, b = pair
    longest, heard, versions = ("ann", "\0é" * (MAX_ID_BYTES // 3)), {a: [], b: []}, {}
    for store in pair:
        store.watch(lambda: versions, heard[store].append)
    for key in (KEY, longest):
        await a.append(write(0, b"a", key=key))
    await a.append(write(1, b"b" * 20_000, key=longest))
    assert await eventually(lambda: heard[b]) == [longest]
    assert heard[a] == []
    versions |= {KEY: 1, longest: 2}
    postgres.sql(url, "UPDATE a2a_tasks SET version = 2")
    assert await eventually(lambda: heard[a]) == [KEY]


async def test_replicas_that_write_the_same_tasks_in_any_order_never_deadlock(postgres, url, pair):
    rng, keys = random.Random(4), [("", str(index)) for index in range(200)]
    for version in range(15):
        rivals = [store.append(write(version, b"x", key=key)) for store in pair for key in rng.sample(keys, len(keys))]
        results = await asyncio.gather(*rivals, return_exceptions=True)
        assert results.count(False) == sum(isinstance(result, Conflict) for result in results) == len(keys)
    for store in pair:
        await store.close()  # A connection reports its statistics as it ends.
    assert postgres.sql(url, "SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()") == "0"


async def test_a_webhook_added_during_a_write_on_another_replica_is_owed_that_write(pair):
    a, b = pair
    keys = [("", str(index)) for index in range(100)]
    for key in keys:
        await a.append(write(0, b"a", key=key))
    claimed = []
    for key in keys:
        racing = a.claim_webhooks(9), a.append(write(1, b"b", key=key)), b.put_webhook(hook(key=key, delivered=1))
        claimed += (await asyncio.gather(*racing))[0]
    claimed += await b.claim_webhooks(999)
    assert sorted(webhook.key for webhook in claimed) == sorted(keys)


@asynccontextmanager
async def lossy(postgres, url):
    """A proxy. After `lose(marker, then)`, it cuts the connection that would answer a request with the marker."""
    plans, links = [], []

    async def link(caller, to_caller):
        database, to_database = await asyncio.open_connection("127.0.0.1", postgres.port)
        links.append(asyncio.current_task())
        doomed = []

        async def forward():
            while data := await caller.read(65536):
                if plans and plans[0][0] in data:
                    doomed.append(plans.pop()[1])
                to_database.write(data)

        forwarding = asyncio.create_task(forward())
        with suppress(OSError, asyncio.CancelledError):
            while data := await database.read(65536):
                if not doomed:
                    to_caller.write(data)
                elif data.endswith(b"Z\0\0\0\5I"):  # ReadyForQuery, so it has committed.
                    await doomed[0]()
                    break
        forwarding.cancel()
        to_caller.close()
        to_database.close()

    async with await asyncio.start_server(link, "127.0.0.1", 0) as proxy:
        port = proxy.sockets[0].getsockname()[1]
        async with opened(url.replace(f":{postgres.port}/", f":{port}/")) as store:
            yield store, lambda marker, then=lambda: asyncio.sleep(0): plans.append((marker, then))
        assert not plans
        for task in links:
            task.cancel()


async def test_a_commit_whose_answer_is_lost_is_reported_as_it_really_went(postgres, url):
    short, taken = ("", "short"), ("", "taken")
    async with lossy(postgres, url) as (store, lose), opened(url) as other:
        await other.append(write(0, b"theirs", key=taken))
        lose(b"first")
        writes = write(0, b"first"), write(0, b"a", key=short, state=DONE), write(0, b"theirs", key=taken)
        results = await asyncio.gather(*map(store.append, writes), return_exceptions=True)
        assert results[:2] == [False, False] and isinstance(results[2], Conflict)
        lose(b"second", lambda: other.append(write(2, b"third")))
        await store.append(write(1, b"second", leased=True))
        assert (await store.load(KEY)).events == [b"first", b"second", b"third"]


async def test_webhooks_whose_claim_is_lost_on_its_way_are_claimed_again(postgres, url):
    async with lossy(postgres, url) as (store, lose):
        await store.append(write(0, b"a", webhook=hook()))
        lose((0x0A2A0A2A).to_bytes(8))
        assert await store.claim_webhooks(0x0A2A0A2A) == [hook()]
        assert await store.claim_webhooks(9) == []


async def test_a_database_that_refuses_writes_is_an_error_until_it_takes_them(postgres, url, caplog):
    async with opened(url) as store:
        postgres.sql(
            url,
            "CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';"
            "CREATE TRIGGER full_disk BEFORE INSERT ON a2a_events EXECUTE FUNCTION full_disk()",
        )
        with pytest.raises(UnavailableError, match="the task store failed"):
            await store.append(write(0, b"a"))
        assert "disk_full" in caplog.text and await store.load(KEY) is None
        postgres.sql(url, "DROP TRIGGER full_disk ON a2a_events")
        await store.append(write(0, b"a"))


async def test_schemas_keep_agents_apart_in_one_database(postgres, url):
    postgres.sql(url, "CREATE SCHEMA other")
    async with opened(url) as one, opened(f"{url}?search_path=other,public") as other:
        await one.append(write(0, b"a"))
        assert await other.find(Query(KEY[0], 9)) == ([], 0)


async def test_a_newer_format_is_refused_and_left_as_it_was(postgres, url):
    async with opened(url):
        postgres.sql(url, "UPDATE a2a_format SET format = 3")
    with pytest.raises(SetupError, match="newer format 3"):
        await open_store(url)
    assert postgres.sql(url, "SELECT format, (SELECT count(*) FROM a2a_replicas) FROM a2a_format") == "3|0"


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("a2a:hunter2@{here}/postgres", "password authentication failed"),
        ("a2a:{password}@{here}/absent", 'database "absent" does not exist'),
        ("a2a:hunter2@{closed}/postgres", "Connect call failed"),
        ("a2a:{password}@{here}/postgres?lease=soon", "lease must be"),
        ("a2a:{password}@{here}/postgres?search_path=absent", "no schema"),
        ("a2a:{password}@{here}/postgres?sslmode=hunter2", "not valid"),
        *[(f"a2a:hunter2{sign}hunter2@{{here}}/postgres", "percent-encoded") for sign in "@/?#["],
    ],
)
async def test_a_bad_url_names_the_cause_and_never_the_password(postgres, rest, cause):
    here, closed = f"127.0.0.1:{postgres.port}", f"127.0.0.1:{free_port()}"
    with pytest.raises(SetupError, match=cause) as caught:
        await open_store("postgresql://" + rest.format(here=here, closed=closed, password=postgres.password))
    assert "hunter2" not in str(caught.value) and postgres.password not in str(caught.value)


@pytest.mark.parametrize(
    "query",
    [
        "connect_timeout=10",
        "connect_timeout=0&keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=5",
        "sslmode=prefer&channel_binding=require&gssencmode=disable&application_name=agent",
        "tcp_user_timeout=0&target_session_attrs=read-write&options=-c%20lock_timeout%3D0&connection_limit=1",
    ],
)
async def test_a_url_as_hosts_hand_it_out_opens(url, query, caplog):
    async with opened(f"{url}?{query}") as store:
        await store.append(write(0, b"a"))
    assert ("channel_binding=require is not enforced" in caplog.text) == ("channel_binding" in query)


@pytest.mark.parametrize(
    "settings", [["transaction"], ["statement"], ["transaction", "server_round_robin = 1", "min_pool_size = 3"]]
)
async def test_a_pooler_that_shares_sessions_is_refused_before_anything_is_made(postgres, url, settings):
    with postgres.pooler(*settings) as port:
        for _ in range(3):
            with pytest.raises(SetupError, match=r"pooler in transaction or statement mode.*pool_mode = session"):
                await open_store(url.replace(f":{postgres.port}/", f":{port}/"))
    assert postgres.sql(url, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == "0"


async def test_a_pooler_in_session_mode_carries_writes_and_notifications(postgres, url):
    with postgres.pooler("session") as port:
        pooled, heard = url.replace(f":{postgres.port}/", f":{port}/"), []
        async with opened(pooled) as a, opened(pooled) as b:
            b.watch(dict, heard.append)
            for version in range(20):
                await a.append(write(version, b"a"))
            assert await asyncio.gather(*(b.size(KEY) for _ in range(20))) == [100] * 20
            await eventually(lambda: len(heard) == 19)


async def test_a_server_that_is_too_old_is_named():
    server = SimpleNamespace(get_server_version=lambda: SimpleNamespace(major=11))
    with pytest.raises(SetupError, match="needs PostgreSQL 12 or later, and the server is 11"):
        await check_server(server, None)


async def test_only_the_write_that_the_database_refuses_fails(postgres, url):
    async with opened(url) as store:
        postgres.sql(url, "ALTER TABLE a2a_events ADD CHECK (length(data) < 1000)")
        writes = [write(0, b"x" * (2000 if n == 7 else 1), key=("", str(n))) for n in range(20)]
        results = await asyncio.gather(*map(store.append, writes), return_exceptions=True)
        assert isinstance(results.pop(7), UnavailableError) and results == [False] * 19


@pytest.mark.slow
async def test_health_follows_the_database_while_nobody_calls(postgres, url):
    health, told = Health(), []
    health.watch(told.append)
    async with opened(f"{url}?lease=3", health):
        await asyncio.to_thread(postgres.stop)
        try:
            await eventually(lambda: not health.ok)
        finally:
            await asyncio.to_thread(postgres.start)
        await eventually(lambda: health.ok)
    assert told[-2:] == [False, True]


async def test_a_large_write_is_stored_once_though_its_answer_is_lost_and_leaves_nothing_behind(postgres, url):
    events = [b"a", random.Random(8).randbytes(9 * MIB), b""]
    async with lossy(postgres, url) as (store, lose):
        lose(b"notes in the statement")
        await store.append(write(0, *events, notes=b"notes in the statement"))
        with pytest.raises(Conflict):
            await store.append(write(1, *events))
        assert (await store.load(KEY)).events == events
    assert postgres.sql(url, "SELECT count(*) FROM a2a_uploads") == "0"
