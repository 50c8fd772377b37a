"""`probe`: what an agent speaks, how sure that is, and what the bridge will do about it."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from a2a_grpc.errors import A2AError, InvalidAgentResponseError, SetupError
from a2a_grpc_bridge.cli.servers import flags_of
from a2a_grpc_bridge.cli.signatures import taking
from a2a_grpc_bridge.observe.logs import harmless
from a2a_grpc_bridge.settings import Settings, load_settings

if TYPE_CHECKING:
    from a2a_grpc_bridge.remote.discovery import Found
    from a2a_grpc_bridge.remote.upstream import Upstream

Report = dict[str, Any]
_SHOWN_ANSWER = 500
_ONLY_FOR_SERVING = ("card_refresh", "forward_headers", "caller_header")


def _report(found: "Found") -> Report:
    from a2a_grpc.skills.protobuf.contract import contract_of

    habits = found.habits
    generation = found.generation
    capabilities = found.card.capabilities
    emulated = {
        "streaming, by polling": not habits.streams and habits.reads,
        "streaming, by a blocking send": not habits.streams and not habits.reads,
        "subscriptions, by polling": not habits.trusted and habits.reads,
        "blocking sends, where the agent returns early": not habits.trusted and habits.reads,
        "refusing to cancel or continue a finished task": not habits.trusted and habits.reads,
        "history length": not habits.trusted,
        "message and artifact ids": generation.caller_names_tasks,
        "plain sends, through the stream, which keeps every part": habits.stream_only,
    }
    missing = {
        "GetTask (--store adds it)": not habits.reads,
        "ListTasks (--store adds it)": not generation.lists_tasks,
        "webhooks (--store adds them)": not capabilities.push_notifications,
        "1.0 webhook payloads (--store adds them)": capabilities.push_notifications and not generation.pushes_events,
        "canceling a running task": not found.client.form.dialect.cancels,
        "an extended card": not capabilities.extended_agent_card,
        "tenants": not generation.has_tenants,
    }
    contract = contract_of(found.card)
    return {
        "name": found.card.name,
        "dialect": found.dialect,
        "binding": found.binding,
        "version": generation.version,
        "address": found.address,
        "confirmed": found.confirmed,
        "evidence": found.evidence,
        "guesses": found.guesses,
        "cardProblems": [*found.problems, *contract.problems],
        "typedMethods": [f"{contract.full_name}/{method.name}" for method in contract.methods],
        "emulated": [what for what, applies in emulated.items() if applies],
        "unavailable": [what for what, applies in missing.items() if applies],
        "repaired": list(habits.noticed),
    }


async def _send(agent: "Upstream", text: str) -> Report:
    """One blocking send, as a caller of the bridge would make it."""
    from a2a_grpc import types as t
    from a2a_grpc.service import Call
    from a2a_grpc.task.states import state_name
    from a2a_grpc.values import new_id, text_of

    message = t.Message(message_id=new_id(), role=t.ROLE_USER, parts=[t.Part(text=text)])
    response = await agent.send_message(t.SendMessageRequest(message=message), Call())
    if response.HasField("message"):
        return {"state": None, "answer": text_of(response.message.parts, "")}
    task = response.task
    parts = [part for artifact in task.artifacts for part in artifact.parts]
    answer = text_of(parts, "") or text_of(task.status.message.parts, "")
    return {"state": state_name(task.status.state), "answer": answer}


async def _look(settings: Settings, text: str | None) -> tuple[Report, A2AError | None]:
    """The report, and why the agent cannot be vouched for, if it cannot."""
    from a2a_grpc_bridge.app.reaching import reach
    from a2a_grpc_bridge.remote.upstream import Upstream

    target, credentials = reach(settings)
    agent = Upstream(target, settings.limits, credentials=credentials)
    failure = None
    sent = {}
    try:
        found = await agent.find()
        if text is not None:
            try:
                sent["send"] = await _send(agent, text)
            except A2AError as error:
                sent["send"] = {"error": str(error)}
                failure = error
    finally:
        await agent.close()
    found = agent.found or found
    if not (failure or found.confirmed):
        failure = InvalidAgentResponseError(f"the agent is not confirmed: {found.doubt}; --send TEXT tries a real call")
    return _report(found) | sent, failure


def _outcome(sent: Report) -> str:
    if "error" in sent:
        return f"failed: {sent['error']}"
    kind = f"a task, {sent['state']}" if sent["state"] else "a message"
    return f"{kind}: {sent['answer'][:_SHOWN_ANSWER]}"


def _print(report: Report) -> None:
    from rich.console import Console
    from rich.table import Table

    speaks = f"A2A {report['version']} over {report['binding']} (--dialect {report['dialect']})"
    rows = {
        "Agent": [report["name"]],
        "Speaks" if report["confirmed"] else "May speak": [speaks],
        "Address": [report["address"]],
        "Confirmed": report["evidence"],
        "Guessed": report["guesses"],
        "Card problems": report["cardProblems"],
        "The bridge emulates": report["emulated"],
        "It cannot offer": report["unavailable"],
    }
    if report["typedMethods"]:
        rows["Typed methods"] = report["typedMethods"]
    if "send" in report:
        rows["The send gave"] = [_outcome(report["send"])]
    if "send" in report or report["repaired"]:
        rows["Repaired"] = report["repaired"]
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for label, lines in rows.items():
        table.add_row(label, "\n".join(map(harmless, lines)) or "none")
    Console(markup=False, emoji=False, highlight=False).print(table)


def _is_about_reaching(name: str, section: str) -> bool:
    return name == "card" or (section == "Upstream" and name not in _ONLY_FOR_SERVING)


@taking(flags_of(_is_about_reaching))
def probe(
    upstream: Annotated[str, typer.Argument(help="The agent's URL, its card's URL, or grpc(s)://HOST:PORT.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="text|json", help="How to print.")] = "text",
    send: Annotated[str | None, typer.Option(metavar="TEXT", help="Send this, and say what was repaired.")] = None,
    **options: Any,
) -> None:
    """Say what an agent speaks, what is wrong with its card, and what the bridge adds. Fails if it is not sure."""
    import asyncio

    if output not in ("text", "json"):
        raise SetupError("--output is text or json")
    report, failure = asyncio.run(_look(load_settings(upstream=upstream, **options), send))
    if output == "json":
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    if failure:
        raise failure
