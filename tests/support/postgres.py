"""A real PostgreSQL server, on loopback, that is thrown away afterwards."""

import glob
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.processes import Process, free_port, need, skip_if_quick


class Postgres:
    """`with Postgres() as server:` gives `server.database()`, the URL of a new, empty database."""

    password = "pg-secret-word"

    def __init__(self, *settings):
        """Each setting is `name=value`."""
        skip_if_quick("PostgreSQL")
        self._settings = [f"--{setting}" for setting in settings]
        debian = glob.glob("/usr/lib/postgresql/*/bin/initdb")
        self._bin = Path(max(debian) if debian else need("initdb")).resolve().parent
        # PostgreSQL refuses to run as root. Popen's own `user` needs a real fork, which gRPC's threads may crash.
        self._user = [] if os.geteuid() else [need("setpriv"), "--reuid=postgres", "--regid=postgres", "--clear-groups"]
        self.port = free_port()

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp())
        (self._folder / "password").write_text(self.password)
        if self._user:
            shutil.chown(self._folder, "postgres")
        options = "-D data -U a2a -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        self._run("initdb", *options.split())
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments, check=True, **options):
        command = [*self._user, self._bin / program, *arguments]
        return subprocess.run(command, cwd=self._folder, check=check, capture_output=True, text=True, **options)

    def start(self):
        command = [self._bin / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        self._server = Process([*self._user, *command, *self._settings], cwd=self._folder)
        self._server.wait_until(lambda: not self._run("pg_isready", "-d", self.url(), check=False).returncode)

    def stop(self, crash=False):
        """After a `crash`, the next start has to recover from the write-ahead log."""
        with self._server:
            self._server.popen.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._server.popen.wait(60)

    def url(self, database="postgres"):
        return f"postgresql://a2a:{self.password}@127.0.0.1:{self.port}/{database}"

    def sql(self, url, script):
        """Runs a script and returns what it selects."""
        return self._run("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-d", url, input=script).stdout.strip()

    def database(self):
        name = f"test_{secrets.token_hex(4)}"
        self.sql(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    @contextmanager
    def pooler(self, mode, *settings):
        """A real PgBouncer in front of this server. Yields its port."""
        port, folder = free_port(), self._folder
        (folder / "users").write_text(f'"a2a" "{self.password}"\n')
        own = [f"listen_port = {port}", f"pool_mode = {mode}", "auth_type = scram-sha-256", "auth_file = users"]
        lines = ["[databases]", f"* = host=127.0.0.1 port={self.port}", "[pgbouncer]", "listen_addr = 127.0.0.1"]
        (folder / "pooler.ini").write_text("\n".join([*lines, "unix_socket_dir =", *own, *settings]))
        program = shutil.which("pgbouncer", path="/usr/sbin") or need("pgbouncer")
        with Process([*self._user, program, "pooler.ini"], cwd=folder) as pooler:
            pooler.wait_for_port(port)
            yield port
