"""Holds the table in docs/limits.md to the code."""

import re

from a2a_grpc import budget, errors, limits, validation
from a2a_grpc.admin import methods, paging
from a2a_grpc.engine.executors import plain
from a2a_grpc.engine.outbox import dispatcher
from a2a_grpc.engine.running import resuming
from a2a_grpc.skills import writing
from a2a_grpc.store.memory import store as memory
from a2a_grpc.transport import advice, health, status
from a2a_grpc_bridge.dialects import errors_up, salvage, security_up
from a2a_grpc_bridge.observe import appending
from a2a_grpc_bridge.proxy import aliases, relay, search
from a2a_grpc_bridge.remote import commons, discovery, watching
from a2a_grpc_bridge.remote.finding import addresses
from a2a_grpc_bridge.remote.forms import contexts
from a2a_grpc_bridge.remote.http import peer
from a2a_grpc_bridge.remote.repairs import canceling, recall
from a2a_grpc_bridge.security import signing, slowing
from a2a_grpc_bridge.server import listener
from a2a_grpc_bridge.server.http2 import connection, heads, lifetime
from a2a_grpc_bridge.settings import Settings
from a2a_grpc_bridge.webhooks import posting
from tests.support.processes import ROOT

FIXED = {
    "resumes": resuming.MAX_TRIES,
    "threads": plain.MAX_THREADS,
    "bad fields": errors.MAX_FIELD_ERRORS,
    "objects in an input": writing.MAX_INPUT_OBJECTS,
    "input as text": writing.MAX_INPUT_AS_TEXT,
    "values": limits.Limits().max_values,
    "nesting": limits.MAX_NESTING,
    "headers": listener.MAX_HEADER_SIZE,
    "health and reflection": health.OPEN_REQUEST.size,
    "HTTP/2 arrivals": connection.MAX_ARRIVING,
    "HTTP/2 held bytes": connection.MAX_HELD,
    "HTTP/2 idle frames": connection.MAX_IDLE_FRAMES,
    "HTTP/2 header block": heads.MAX_BLOCK_SIZE,
    "HTTP/2 idle time": lifetime.IDLE_SECONDS,
    "id": limits.MAX_ID_BYTES,
    "page size": validation.MAX_PAGE_SIZE,
    "operators' request": methods.REQUEST_LIMIT.size,
    "operators' page": paging.MAX_ROWS,
    "webhooks": limits.MAX_WEBHOOKS,
    "webhook URL": posting.MAX_URL,
    "webhook credentials": validation.MAX_HEADER_TEXT,
    "error text": status.MAX_MESSAGE_BYTES,
    "error details": status.MAX_STATUS_BYTES,
    "small replies": peer.MAX_ERROR_SIZE,
    "signatures": signing.MAX_SIGNATURES,
    "security requirements": security_up.MAX_REQUIREMENTS,
    "task names": aliases.MAX_ALIASES,
    "task contexts": contexts.KEPT_CONTEXTS,
    "remembered endings": recall.REMEMBERED_ENDINGS,
    "remembered bytes": commons.commons_of(limits.Limits()).shelf.size,
    "retries of absent agents": watching.RETRIES_A_SECOND,
    "discovery": discovery.PROBE_SECONDS,
    "cancel": canceling.CANCEL_SECONDS,
    "upstream outage": relay.PATIENCE,
    "wait for room": budget.WAIT_SECONDS,
    "open calls": limits.Limits().max_open_calls,
    "failed attempts": slowing.FREE_FAILURES,
    "gRPC page": limits.STOCK_GRPC_MESSAGE_SIZE,
    "webhook senders": dispatcher.MAX_SENDERS,
    "webhook bytes": dispatcher.WEBHOOK_BYTES,
    "memory store": memory.MAX_UNFINISHED_SIZE,
    "search terms": search.MAX_TERMS,
    "audit backlog": appending.MAX_BACKLOG,
    "refusal body": errors_up.MAX_REFUSAL_BODY,
    "challenge": advice.MAX_ADVICE_SIZE,
    "card problems": salvage.MAX_PROBLEMS,
    "interfaces": addresses.MAX_INTERFACES,
}


def test_the_table_of_limits_has_the_codes_defaults():
    rows = re.findall(r"^\| ([^|]+) \| ([0-9,]+) ?(\w*) \|", (ROOT / "docs/limits.md").read_text(), re.M)
    units = {"": 1, "s": 1, "KiB": 1024, "MiB": limits.MIB}
    options = [name for name, field in Settings.model_fields.items() if field.title == "Limits"]
    expected = {
        f"`{name}`": getattr(Settings(), name) for name in (*options, "webhook_timeout", "webhook_retry_for")
    } | FIXED
    expected["`max_buffered_bytes`"] = limits.USUAL_BUDGET
    expected["`max_turns_per_caller`"] = Settings().limits.turns_of_one_caller(alone=True)
    assert {name: int(number.replace(",", "")) * units[unit] for name, number, unit in rows} == expected
