"""What the examples do not show of a client. One program for each language, in `tours/`, does it all in one run."""

import asyncio
import json
import ssl
from collections import Counter
from contextlib import asynccontextmanager

import grpc
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from a2a_grpc import types as t
from tests.stubs.stage import END, FILE_SIZE, KEY, Puppet, staged
from tests.stubs.support import run
from tests.support import docs
from tests.support.calls import running
from tests.support.security import mock

OTHER_HOST = "127.0.0.2"
# For each card, a part of what the tour prints when it has said hello there.
OUTCOMES = {
    "joins": "abcd folded abcd TASK_STATE_COMPLETED",
    "replaces": "abxy folded xy TASK_STATE_COMPLETED",
    "unary": "hello folded hello TASK_STATE_COMPLETED",
    "chats": "message hi",
    "private": "message hi",
    "moved": "message hi",
    "follow": "message hi",
    "crashes": "UNKNOWN: boom",
    "elsewhere": "UNAVAILABLE: the card names another host",
    "plain": "has no TLS",
    "socket": "is no gRPC address",
    "old": "put `a2a-grpc bridge` in front",
    "emigrated": f"it has moved to https://{OTHER_HOST}",
    "circles": "too many redirects",
    "missing": "HTTP 404",
    "huge": "no card at",
}


def _task(state, *texts):
    artifact = t.Artifact(artifact_id="out", parts=[t.Part(text=text) for text in texts])
    return t.Task(id="1", status=t.TaskStatus(state=state), artifacts=[artifact] if texts else [])


class Foreign:
    """A gRPC agent of another make, with no subscriptions or error details. The tenant says how it behaves."""

    def __init__(self):
        self.sends = Counter()
        self.headers = {}
        self._readings = {
            "joins": iter([_task(t.TASK_STATE_WORKING, "abc"), _task(t.TASK_STATE_COMPLETED, "abcd")]),
            "replaces": iter([_task(t.TASK_STATE_COMPLETED, "xy")]),
        }

    async def stream(self, request, context):
        self.sends[request.tenant] += 1
        self.headers[request.tenant] = dict(context.invocation_metadata())
        if request.tenant == "crashes":
            await context.abort(grpc.StatusCode.UNKNOWN, "boom")
        if request.tenant not in self._readings:
            yield t.StreamResponse(message=t.Message(parts=[t.Part(text="hi")]))
            return
        yield t.StreamResponse(task=_task(t.TASK_STATE_WORKING, "a"))
        chunk = _task(t.TASK_STATE_WORKING, "b").artifacts[0]
        yield t.StreamResponse(artifact_update=t.TaskArtifactUpdateEvent(task_id="1", artifact=chunk, append=True))

    async def send(self, request, _):
        yield t.SendMessageResponse(task=_task(t.TASK_STATE_COMPLETED, request.message.parts[0].text))

    async def get(self, request, _):
        yield next(self._readings[request.tenant])

    @asynccontextmanager
    async def serving(self, authority, certificate, key):
        """Yields its ports on the cards' host and on another. It wants a client certificate."""
        methods = {
            "SendStreamingMessage": (self.stream, t.SendMessageRequest),
            "SendMessage": (self.send, t.SendMessageRequest),
            "GetTask": (self.get, t.GetTaskRequest),
        }
        # On the wire, a unary reply is a stream of one.
        handlers = {
            name: grpc.unary_stream_rpc_method_handler(method, kind.FromString, lambda reply: reply.SerializeToString())
            for name, (method, kind) in methods.items()
        }
        server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("lf.a2a.v1.A2AService", handlers)])
        pair = key.read_bytes(), certificate.read_bytes()
        tls = grpc.ssl_server_credentials([pair], authority.path.read_bytes(), require_client_auth=True)
        ports = [server.add_secure_port(f"{host}:0", tls) for host in ("127.0.0.1", OTHER_HOST)]
        await server.start()
        try:
            yield ports
        finally:
            await server.stop(0)


def _cards(port, other_port, shown):
    """A handler that serves a card for each outcome. `shown` gets the names of those that came with the key."""
    addresses = {
        "elsewhere": f"{OTHER_HOST}:{other_port}",
        "follow": f"grpcs://{OTHER_HOST}:{other_port}",
        "chats": f"dns:///127.0.0.1:{port}",
        "plain": f"grpc://127.0.0.1:{port}",
        "socket": f"ftp://127.0.0.1:{port}",
    }

    async def handle(request):
        name = request.path.split("/")[1]
        if request.headers.get("x-api-key") == KEY:
            shown.add(name)
        moves = {
            "moved": "/private/card.json",
            "circles": request.path,
            "emigrated": f"https://{addresses['elsewhere']}/",
        }
        if name in moves:
            raise web.HTTPTemporaryRedirect(moves[name])
        if name == "private" and request.headers.get("x-api-key") != KEY:
            raise web.HTTPUnauthorized
        if name == "missing":
            raise web.HTTPNotFound
        interface = {
            "url": addresses.get(name, f"127.0.0.1:{port}"),
            "protocolBinding": "GRPC",
            "protocolVersion": "0.3" if name == "old" else "1.0",
            "tenant": name,
        }
        card = {
            "description": " " * FILE_SIZE if name == "huge" else "",
            "supportedInterfaces": [interface | {"protocolBinding": "JSONRPC", "tenant": "wrong"}, interface],
            "capabilities": {"streaming": name != "unary"},
            "securitySchemes": {"key": {"apiKeySecurityScheme": {"location": "header", "name": "X-Badge"}}},
        }
        return web.Response(text=json.dumps(card))

    return handle


def _issue_identity(authority):
    """Returns the path, less its suffix, of a caller's certificate as .pem and .key, and as .p12."""
    certificate, key = authority.issue("caller")
    private = serialization.load_pem_private_key(key.read_bytes(), None)
    public = x509.load_pem_x509_certificate(certificate.read_bytes())
    locked = serialization.BestAvailableEncryption(b"tour")
    key.with_suffix(".p12").write_bytes(pkcs12.serialize_key_and_certificates(b"caller", private, public, None, locked))
    return key.with_suffix("")


class TourScenario:
    """The fixture `tour` is a function from the program's arguments to its command, and `documented` is a command."""

    async def test_skills_stream_limits_hold_and_a_lost_task_is_found_again(self, authority, keys, tour):
        async with staged("direct", authority, keys) as stage:
            stage.puppet.plan = "drip"
            stage.puppet.write("a", "é")
            async with stage.start(tour) as program:
                await program.prints("progress 3")
                stage.cutter.cut()
                stage.puppet.write("c", END)
                await program.prints("waiting")
                stage.cutter.cut(stay_down=True)
                await program.prints("lost")
                stage.cutter.down = False
                lines = await program.finish()
        assert [line for line in lines if not line.startswith("progress")] == [
            "booked Oslo-2 after 4 bytes in my trip/1",
            "invalid city seats",
            f"echoed {FILE_SIZE}",
            "too large",
            "answered 2",
            "waiting",
            "lost",
            "found TASK_STATE_CANCELED",
        ]

    async def test_other_makers_cards_and_agents_are_followed_or_refused(self, authority, keys, tour):
        foreign = Foreign()
        shown = set()
        certificate, key = authority.issue(OTHER_HOST, "127.0.0.1")
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.path)
        tls.verify_mode = ssl.CERT_REQUIRED
        tls.load_cert_chain(certificate, key)
        async with (
            foreign.serving(authority, certificate, key) as ports,
            mock(_cards(*ports, shown), tls) as url,
            staged("direct", authority, keys) as stage,
        ):
            stage.url = url
            lines = await stage.run(tour, _issue_identity(authority), *OUTCOMES)
        for line, (name, outcome) in zip(lines, OUTCOMES.items(), strict=True):
            assert outcome in line, name
        assert foreign.sends == {"joins": 1, "replaces": 1, "chats": 1, "private": 2, "follow": 1, "crashes": 1}
        assert shown == {"private"}
        sent = foreign.headers["chats"]
        assert (sent["x-badge"], sent["authorization"], sent["a2a-version"]) == (KEY, "Bearer token", "1.0")
        assert sent["idempotency-key"] != foreign.headers["joins"]["idempotency-key"]

    async def test_the_code_in_the_docs_books_a_flight(self, documented):
        puppet = Puppet()
        puppet.plan = "ask"
        async with running(puppet.agent) as server:
            assert await asyncio.to_thread(run, *documented, AGENT=server.url) == "Oslo-2\n"


def code_in_the_docs(language, address):
    """With an expression of that language, which reads the variable AGENT, in place of the agent's URL."""
    (code,) = docs.blocks("docs/stubs.md", language)
    return code.replace('"http://127.0.0.1:8000"', address)
