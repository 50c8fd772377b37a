"""Coverage-guided fuzzing of HTTP/2 and of the three framings, in process. With atheris installed:

    python -m tests.fuzz.framing NAME -max_total_time=60

A harness takes any bytes, and raises only if it has found a fault. Its first byte says how the rest is cut up.
"""

import asyncio
import atexit
import base64
import gzip
import logging
import sys
import tempfile
from contextlib import AsyncExitStack, nullcontext
from functools import cache
from pathlib import Path

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports(["a2a_grpc", "a2a_grpc_bridge"]) if __name__ == "__main__" else nullcontext():
    from hyperframe import frame as h

    from a2a_grpc import agent
    from a2a_grpc.limits import Limits
    from a2a_grpc_bridge import asgi_app
    from a2a_grpc_bridge.server.exchange import TRAILERS
    from a2a_grpc_bridge.server.http2.connection import Http2Connection
    from a2a_grpc_bridge.server.rpc.framings import FRAMINGS
    from a2a_grpc_bridge.server.terms import Terms
    from tests.support.calls import request
    from tests.support.http2 import Peer
    from tests.support.one_port import SERVICE, envelope, envelopes

TYPES = list(FRAMINGS)
REFLECTION = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
PATHS = [
    *(f"/{service}/{method}" for service in (SERVICE, "a2a.v1.A2AService") for method in ("SendMessage", "GetTask")),
    f"/{SERVICE}/SendStreamingMessage",
    "/grpc.health.v1.Health/Check",
    REFLECTION,
]
ENDPOINTS = {"server": ("127.0.0.1", 1), "client": ("127.0.0.1", 2), "scheme": "http"}


@agent()
async def echo(turn):
    await turn.add_artifact(*turn.message.parts)


class Faults(logging.Handler):
    """The server logs a fault of its own, and tells the caller only that it failed."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.records = []

    def emit(self, record):
        self.records.append(self.format(record))


@cache
def _opened():
    loop = asyncio.new_event_loop()
    stack = AsyncExitStack()
    app = loop.run_until_complete(stack.enter_async_context(asgi_app(echo, store="memory", max_message_size=100_000)))
    atexit.register(lambda: loop.run_until_complete(stack.aclose()))
    return loop, app


def _run(play, data):
    loop, app = _opened()
    faults = Faults()
    logging.root.addHandler(faults)
    try:
        size = 1 + int.from_bytes(data[:1])
        loop.run_until_complete(play(app, data[1:], size))
    finally:
        logging.root.removeHandler(faults)
    assert not faults.records


def _pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


async def _call(app, data, size):
    """Three bytes choose the content type, the method and the compression. The rest is the body."""
    kind, path, compressed = data[:3].ljust(3, b"\0")
    framing = FRAMINGS[TYPES[kind % len(TYPES)]]
    headers = [(b"content-type", framing.content_type)]
    if compressed % 2:
        headers.append((framing.encoding_header.encode(), b"gzip"))
    scope = ENDPOINTS | {"type": "http", "method": "POST", "path": PATHS[path % len(PATHS)], "query_string": b""}
    coming = asyncio.Queue()
    for piece in [*_pieces(data[3:], size), b""]:
        coming.put_nowait({"type": "http.request", "body": piece, "more_body": bool(piece)})
    sent = []

    async def send(message):
        sent.append(message)

    await app(scope | {"headers": headers, "extensions": {TRAILERS: {}}}, coming.get, send)
    if sent[0]["status"] != 200 or not framing.enveloped:
        assert sent[0]["status"] != 500
        return
    pieces = [message.get("body", b"") for message in sent]
    body = bytearray(b"".join(map(base64.b64decode, pieces) if framing.text else pieces))
    flags = [flags for flags, _ in envelopes(body)]
    assert not body
    if framing.needs_trailers:
        assert dict(sent[-1]["headers"])[b"grpc-status"] != b"13"
    else:
        assert flags.pop() in (2, 0x80)
    assert not any(flags)


class Socket(asyncio.Transport):
    def __init__(self):
        self.written = bytearray()
        self.closed = False

    def write(self, data):
        self.written += data

    def is_closing(self):
        return self.closed

    def close(self):
        self.closed = True


async def _connection(app, data, size):
    """The bytes are all that a caller sends after the preface."""
    socket = Socket()
    connection = Http2Connection(Terms(app=app, limits=Limits()), ENDPOINTS, list, set())
    connection.connection_made(socket)
    for piece in _pieces(data, size):
        connection.data_received(piece)
        await asyncio.sleep(0)
    for _ in range(10):
        await asyncio.sleep(0)
    connection.connection_lost(None)
    await asyncio.sleep(0)
    assert connection.held == 0
    written = memoryview(socket.written)
    while written:
        frame, length = h.Frame.parse_frame_header(written[:9])
        frame.parse_body(written[9 : 9 + length])
        written = written[9 + length :]


def _call_seeds():
    binary = request("hello", message_id="1").SerializeToString()
    text = b'{"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "hello"}]}}'
    for kind, (name, framing) in enumerate(FRAMINGS.items()):
        for path in range(len(PATHS)):
            message = text if name.endswith("json") else binary
            for compressed, data in enumerate((message, gzip.compress(message))):
                yield bytes([40, kind, path, compressed]) + (
                    framing.wrap(data, compressed) if framing.enveloped else data
                )


def _connection_seeds():
    body = envelope(request("hello", message_id="1").SerializeToString())
    for path in PATHS:
        caller = Peer(None, None)
        whole = caller.head(path)
        split = caller.head(path, flags=(), extra=[("cookie", "a"), ("expect", "100-continue")])
        frames = [
            h.SettingsFrame(settings={h.SettingsFrame.INITIAL_WINDOW_SIZE: 20}),
            whole,
            h.DataFrame(1, body, flags=["END_STREAM", "PADDED"], pad_length=3),
            split,
            h.ContinuationFrame(3, flags=["END_HEADERS"]),
            h.DataFrame(3, body),
            h.HeadersFrame(3, flags=["END_HEADERS", "END_STREAM", "PRIORITY"]),
            h.PingFrame(),
            h.WindowUpdateFrame(1, 1000),
            h.WindowUpdateFrame(0, 1000),
            h.RstStreamFrame(3),
            h.GoAwayFrame(),
        ]
        yield b"\x08" + b"".join(frame.serialize() for frame in frames)


HARNESSES = {"calls": lambda data: _run(_call, data), "http2": lambda data: _run(_connection, data)}
SEEDS = {"calls": list(_call_seeds()), "http2": list(_connection_seeds())}

if __name__ == "__main__":
    name, *options = sys.argv[1:]
    with tempfile.TemporaryDirectory() as corpus:
        for index, seed in enumerate(SEEDS[name]):
            Path(corpus, str(index)).write_bytes(seed)
        atheris.Setup([name, corpus, *options], HARNESSES[name])
        atheris.Fuzz()
