"""`probe`: what an agent speaks, and what the bridge will do about it."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from a2a_grpc.errors import SetupError
from a2a_grpc_bridge.cli.servers import with_options
from a2a_grpc_bridge.observe.logs import harmless
from a2a_grpc_bridge.settings import load_settings

if TYPE_CHECKING:
    from a2a_grpc_bridge.remote.discovery import Found


def _report(found: "Found") -> dict[str, Any]:
    from a2a_grpc_bridge.remote.discovery import DIALECTS

    binding, version = DIALECTS[found.dialect]
    habits, capabilities, old = found.habits, found.card.capabilities, version != "1.0"
    emulated = {
        "streaming, by polling": not habits.streams,
        "subscriptions, by polling": not habits.trusted,
        "blocking sends, where the agent returns early": not habits.trusted,
        "refusing to cancel or continue a finished task": not habits.trusted,
        "history length": not habits.trusted,
        "message and artifact ids": version == "0.1",
        "plain sends, through the stream, which keeps every part": habits.stream_only,
    }
    missing = {
        "ListTasks (--store adds it)": old,
        "webhooks (--store adds them)": not capabilities.push_notifications,
        "1.0 webhook payloads (--store adds them)": old and capabilities.push_notifications,
        "canceling a running task": found.dialect == "python-a2a",
        "an extended card": not capabilities.extended_agent_card,
        "tenants": old,
    }
    return {
        "name": found.card.name,
        "dialect": found.dialect,
        "binding": binding,
        "version": version,
        "address": found.address,
        "confirmed": found.confirmed,
        "cardProblems": found.problems,
        "emulated": [what for what, applies in emulated.items() if applies],
        "unavailable": [what for what, applies in missing.items() if applies],
    }


@with_options(
    lambda name, section: (section == "Upstream" or name == "card") and name not in ("card_refresh", "forward_headers")
)
def probe(
    upstream: Annotated[str, typer.Argument(help="The agent's URL, its card's URL, or grpc(s)://HOST:PORT.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="text|json", help="How to print.")] = "text",
    **options: Any,
) -> None:
    """Say what an agent speaks, what is wrong with its card, and what the bridge adds. Sends no message."""
    import asyncio

    from rich.console import Console
    from rich.table import Table

    from a2a_grpc_bridge.app.reaching import reach
    from a2a_grpc_bridge.remote.upstream import Upstream

    if output not in ("text", "json"):
        raise SetupError("--output is text or json")
    settings = load_settings(upstream=upstream, **options)

    async def look() -> "Found":
        target, credentials = reach(settings)
        agent = Upstream(target, settings.limits, credentials=credentials)
        try:
            return await agent.find()
        finally:
            await agent.close()

    report = _report(asyncio.run(look()))
    if output == "json":
        print(json.dumps(report, indent=2))
        return
    unsure = "" if report["confirmed"] else ", going by its card: it refuses probes without credentials"
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for label, lines in {
        "Agent": [report["name"]],
        "Speaks": [f"A2A {report['version']} over {report['binding']} (--dialect {report['dialect']}){unsure}"],
        "Address": [report["address"]],
        "Card problems": report["cardProblems"],
        "The bridge emulates": report["emulated"],
        "It cannot offer": report["unavailable"],
    }.items():
        table.add_row(label, "\n".join(map(harmless, lines)) or "none")
    Console(markup=False, emoji=False, highlight=False).print(table)
