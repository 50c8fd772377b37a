"""Runs the command, and then what it tells its user to run."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.calls import chunks
from tests.support.processes import BIN

HERE = Path(__file__).parent
# A first run downloads and compiles a generator and a gRPC library.
PATIENT = pytest.mark.timeout(900)
CHUNKS = chunks(3)


def attempt(*command, cwd=None, **env):
    return subprocess.run(list(map(str, command)), cwd=cwd, env=os.environ | env, capture_output=True, text=True)


def run(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, f"{command}\n{result.stdout}\n{result.stderr}"
    return result.stdout


def stubs(language, out, *options, **env):
    """Generates into `out`, and returns the commands that it says to run next."""
    printed = run(BIN / "a2a-grpc", "stubs", language, "--out", out, *options, **env)
    return [line.strip() for line in printed.splitlines() if line.startswith("  ")]


def refusal(*arguments, program=BIN / "a2a-grpc", **env):
    """The one line with which the command fails."""
    result = attempt(program, "stubs", *arguments, **env)
    assert result.returncode != 0
    (line,) = (line for line in result.stderr.splitlines() if not line.startswith("Installing the"))
    return line


def follow(commands, folder, address, *extra, **env):
    """Runs the commands against `address`, and returns what the last one printed."""
    *setup, last = (shlex.split(command.replace("127.0.0.1:50051", address)) for command in commands)
    for command in setup:
        run(*command, cwd=folder, **env)
    return run(*last, *extra, cwd=folder, **env)


def check_example(printed, expected=CHUNKS):
    # Maven 3.8 wraps even quiet output in colour resets.
    lines = printed.replace("\x1b[0m", "").splitlines()
    assert lines[0].startswith("task ")
    assert [line.removeprefix("chunk ") for line in lines if line.startswith("chunk ")] == expected
    assert lines[-2:] == ["status TASK_STATE_COMPLETED", "error TASK_NOT_FOUND"]


def seen_by_an_sdk(protocol):
    """What the official SDKs' callers print after a talk with the demo agent."""
    return {
        "echo": ["café", "00ff80", {"seats": 2}],
        "stream": [CHUNKS, "TASK_STATE_COMPLETED"],
        "ask": ["TASK_STATE_INPUT_REQUIRED", "which?", "TASK_STATE_COMPLETED"],
        "subscriber": "TASK_STATE_CANCELED",
        "errors": ["TaskNotFound", "TaskNotCancelable"],
    } | ({"listed": True} if protocol == "1.0" else {})


def contents(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
