"""Where tasks are kept: memory, SQLite or PostgreSQL behind one interface."""

from a2a_grpc.errors import SetupError
from a2a_grpc.store.base import Store
from a2a_grpc.store.health import Health


async def open_store(url: str, health: Health | None = None) -> Store:
    """Opens `memory`, `sqlite:PATH` or `postgresql://…`. The store keeps `health` up to date."""
    health = health or Health()
    if url == "memory":
        from a2a_grpc.store.memory import MemoryStore

        return MemoryStore()
    if url.startswith("sqlite:"):
        from a2a_grpc.store.sqlite.store import SqliteStore

        return await SqliteStore.open(url.removeprefix("sqlite:"), health)
    if url.startswith(("postgresql://", "postgres://")):
        try:
            from a2a_grpc.store.postgres.store import PostgresStore
        except ModuleNotFoundError as error:
            raise SetupError(f"PostgreSQL needs {error.name}: install a2a-grpc with its `postgres` extra") from None
        return await PostgresStore.open(url, health)
    # The rest of the URL may hold a password.
    raise SetupError(f"unknown store {url.partition(':')[0]!r}: use memory, sqlite:PATH or postgresql://…")
