"""Starts programs on loopback, and stops them by their id."""

import os
import random
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
COMMAND = [sys.executable, "-m", "a2a_grpc_bridge"]
ANY_PORTS = ("--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0")


def skip_if_quick(what):
    if os.environ.get("QUICK"):
        pytest.skip(f"`make check` runs nothing that needs {what}")


def need(tool):
    """The path of a program. Without it a test is skipped, except in CI."""
    skip_if_quick(tool)
    if found := shutil.which(tool, path=f"{BIN}{os.pathsep}{os.environ['PATH']}"):
        return found
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{tool} is not installed")


def free_port():
    """One below those that the system hands out, so that no connection takes it before its server has started."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_768)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def run_cli(*arguments, **options):
    """Runs `a2a-grpc` to its end."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=90, **options)


class Process:
    """A background program. `output` is all that it has printed."""

    def __init__(self, command, env=None, cwd=None, **options):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "output")
        with self._log.open("wb") as log:
            self.popen = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=os.environ | (env or {}),
                cwd=cwd or self._folder.name,
                **options,
            )

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait_until(self, ready, seconds=90):
        deadline = time.monotonic() + seconds
        while not (result := ready()):
            if self.popen.poll() is not None or time.monotonic() > deadline:
                self.popen.kill()
                raise AssertionError(f"{self.popen.args} did not get ready:\n{self.output}")
            time.sleep(0.02)
        return result

    def wait_for_port(self, port):
        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        self.wait_until(listening)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._folder.cleanup()


class Served(Process):
    """`a2a-grpc serve` or `bridge`, once it listens: `url` is its HTTP address and `grpc` its `host:port`."""

    def __init__(self, subcommand, *arguments, **options):
        super().__init__([*COMMAND, subcommand, *ANY_PORTS, *arguments], **options)
        pattern = r"(?:gRPC +|listening on )(\S+)(?:\nHTTP +| \(gRPC\) and )([^\s\"]+)[\n\"]"
        self.grpc, self.url = self.wait_until(lambda: re.search(pattern, self.output)).groups()
