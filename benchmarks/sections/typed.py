"""What a call of an agent's typed service costs."""

import tempfile
from pathlib import Path

from google.protobuf.json_format import MessageToJson, ParseDict

from a2a_grpc import types as t
from a2a_grpc.skills.extensions import TypedSkill, add_skill
from benchmarks import servers as s
from benchmarks.calls import expect
from benchmarks.load import AT_ONCE, GRPC, Load, Plan, cpu, echo, interleave, ratio
from benchmarks.report import Figures
from benchmarks.servers import Server, ours, started
from tests.support.typed import Reflected

_MEDIA_TYPE = "application/vnd.trip+json"
_TRIP = {"origin": "LIS", "destination": "OSL", "seats": 2, "stops": ["AMS", "CPH"]}
_SCHEMA = {
    "type": "object",
    "properties": {
        "origin": {"type": "string"},
        "destination": {"type": "string"},
        "seats": {"type": "integer", "minimum": 1, "maximum": 9},
        "stops": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["origin", "destination"],
}


def _card() -> t.AgentCard:
    """For the demo agent, whose echo is then the skill's result."""
    card = t.AgentCard(name="Trips", skills=[t.AgentSkill(id="echo", name="Echo", description="Echoes.", tags=["a"])])
    skill = TypedSkill(
        id="echo", input_type=_MEDIA_TYPE, input_schema=_SCHEMA, output_type=_MEDIA_TYPE, output_schema=_SCHEMA
    )
    add_skill(card, skill)
    return card


async def _typed_echo(server: Server) -> Load:
    reflected = Reflected(server.grpc, server.channel, {})
    (service,) = await reflected.services()
    method = f"{service}/Echo"
    request_class, reply_class = await reflected.method(method)
    request = ParseDict(_TRIP, request_class()).SerializeToString()
    reply = await reflected.raw(method, request)
    expect(reply_class.FromString(reply) == ParseDict(_TRIP, reply_class()), "the typed reply differs from the request")
    return Load(server, GRPC, method, b"\0" + len(request).to_bytes(4) + request, 5 + len(reply), AT_ONCE)


async def typed(plan: Plan) -> Figures:
    """CPU for a typed call, and for a SendMessage with the same data"""
    part = ParseDict({"data": _TRIP, "mediaType": _MEDIA_TYPE}, t.Part())
    with tempfile.TemporaryDirectory() as folder:
        card = Path(folder, "card.json")
        card.write_text(MessageToJson(_card()))
        commands = {s.HTTP2_MEMORY: ours("memory", s.ONE_PORT), s.MEMORY: ours("memory")}
        async with started(*((*command, "--card", card) for command in commands.values())) as servers:
            loads = {}
            for name, server in zip(commands, servers, strict=True):
                loads[name, "plain"] = await echo(server, content=part)
                loads[name, "typed"] = await _typed_echo(server)
            got = await interleave(loads, plan)
    pairs = {name: (got[name, "plain"], got[name, "typed"]) for name in commands}
    return Figures(
        ("Server", "SendMessage, µs", "Typed, µs", "Ratio"),
        [(name, cpu(plain) * 1e6, cpu(own) * 1e6, ratio(own, plain)) for name, (plain, own) in pairs.items()],
    )
