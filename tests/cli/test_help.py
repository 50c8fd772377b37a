import pytest
from typer.testing import CliRunner

from a2a_grpc_bridge.cli import app


@pytest.mark.parametrize("command", ["", "serve", "bridge", "probe", "stubs", "help", "send", "task", "task list"])
def test_help_shows_no_type_after_a_plain_flag(command):
    shown = CliRunner().invoke(app, [*command.split(), "--help"]).output
    assert "Show this message" in shown
    assert "bool" not in shown.lower()
