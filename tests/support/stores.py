"""Fixtures for empty stores of each kind."""

import pytest

from tests.support.postgres import Postgres


@pytest.fixture(scope="session")
def postgres_server():
    # Only processes crash here, never the machine.
    with Postgres("fsync=off") as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    yield postgres_server
    # Files are far quicker to delete before they have reached the disk.
    drop = r"SELECT format('DROP DATABASE %I (FORCE)', datname) FROM pg_database WHERE datname ~ '^test_' \gexec"
    postgres_server.sql(postgres_server.url(), drop)


@pytest.fixture
def new_store(request, tmp_path):
    """Makes the URL of an empty store of some kind."""

    def make(kind):
        if kind == "postgres":
            return request.getfixturevalue("postgres").database()
        return f"sqlite:{tmp_path / 'tasks.db'}" if kind == "sqlite" else kind

    return make
