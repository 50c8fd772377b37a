"""Where tasks are kept: memory, SQLite or PostgreSQL behind one interface."""

from a2a_grpc.errors import SetupError
from a2a_grpc.store.base import Store
from a2a_grpc.store.health import Health

POSTGRES_SCHEMES = ("postgresql://", "postgres://")


def missing_driver(error: ModuleNotFoundError) -> SetupError:
    return SetupError(f"PostgreSQL needs {error.name}: install a2a-grpc with its `postgres` extra")


def check_store(url: str) -> None:
    """Raises the `SetupError` of a URL that could never be opened, and touches nothing."""
    if url.startswith(POSTGRES_SCHEMES):
        try:
            from a2a_grpc.store.postgres.link import check_url
        except ModuleNotFoundError as error:
            raise missing_driver(error) from None
        check_url(url)
    elif url != "memory" and not url.startswith("sqlite:"):
        # The rest of the URL may hold a password.
        raise SetupError(f"unknown store {url.partition(':')[0]!r}: use memory, sqlite:PATH or postgresql://…")


async def open_store(url: str, health: Health | None = None) -> Store:
    """Opens `memory`, `sqlite:PATH` or `postgresql://…`. The store keeps `health` up to date."""
    check_store(url)
    health = health or Health()
    if url == "memory":
        from a2a_grpc.store.memory import MemoryStore

        return MemoryStore()
    if url.startswith("sqlite:"):
        from a2a_grpc.store.sqlite.store import SqliteStore

        return await SqliteStore.open(url.removeprefix("sqlite:"), health)
    from a2a_grpc.store.postgres.store import PostgresStore

    return await PostgresStore.open(url, health)
