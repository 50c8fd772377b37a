"""Holds the table in docs/limits.md to the code."""

import re

from a2a_grpc import limits, validation
from a2a_grpc.transport import status
from a2a_grpc_bridge import webhooks
from a2a_grpc_bridge.dialects import cards_up
from a2a_grpc_bridge.proxy import aliases, relay
from a2a_grpc_bridge.remote import discovery, http
from a2a_grpc_bridge.remote.repairs import flights, service
from a2a_grpc_bridge.security import signing
from a2a_grpc_bridge.server import listener
from a2a_grpc_bridge.settings import Settings
from tests.support.processes import ROOT

FIXED = {
    "values": limits.Limits().max_values,
    "nesting": limits.MAX_NESTING,
    "headers": listener.MAX_HEADER_SIZE,
    "id": limits.MAX_ID_BYTES,
    "page size": validation.MAX_PAGE_SIZE,
    "webhooks": limits.MAX_WEBHOOKS,
    "webhook URL": webhooks.MAX_URL,
    "webhook credentials": validation.MAX_HEADER_TEXT,
    "error text": status.MAX_MESSAGE_BYTES,
    "error details": status.MAX_STATUS_BYTES,
    "small replies": http.MAX_ERROR_SIZE,
    "signatures": signing.MAX_SIGNATURES,
    "security requirements": cards_up.MAX_REQUIREMENTS,
    "task names": aliases.MAX_ALIASES,
    "unreported failures": flights.KEPT_FAILURES,
    "discovery": discovery.PROBE_SECONDS,
    "cancel": service._CANCEL_SECONDS,
    "upstream outage": relay._PATIENCE,
}


def test_the_table_of_limits_has_the_codes_defaults():
    rows = re.findall(r"^\| ([^|]+) \| ([0-9,]+) ?(\w*) \|", (ROOT / "docs/limits.md").read_text(), re.M)
    units = {"": 1, "s": 1, "KiB": 1024, "MiB": limits.MIB}
    options = [name for name, field in Settings.model_fields.items() if field.title == "Limits"]
    expected = {f"`{name}`": getattr(Settings(), name) for name in (*options, "webhook_timeout")} | FIXED
    expected["`max_buffered_bytes`"] = Settings().limits.budget.size
    expected["`max_turns_per_caller`"] = Settings().max_turns
    assert {name: int(number.replace(",", "")) * units[unit] for name, number, unit in rows} == expected
