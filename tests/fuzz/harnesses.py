"""Coverage-guided fuzzing of our own parsers, in process. With atheris installed, from the project's root:

    python -m tests.fuzz.harnesses NAME -max_total_time=180

A harness takes any bytes, and raises only if it has found a fault.
"""

import logging
import random
import sys
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports(["a2a_grpc", "a2a_grpc_bridge"]) if __name__ == "__main__" else nullcontext():
    import orjson
    from google.protobuf.message import DecodeError

    from a2a_grpc import errors as e
    from a2a_grpc import service as s
    from a2a_grpc import types as t
    from a2a_grpc.engine.logs.reading import read_token
    from a2a_grpc.limits import Limits
    from a2a_grpc.transport import v03
    from a2a_grpc.transport.status import to_status
    from a2a_grpc.validation import RULES
    from a2a_grpc.values import FieldError
    from a2a_grpc_bridge import codec
    from a2a_grpc_bridge.dialects import JSONRPC
    from a2a_grpc_bridge.dialects.errors_down import jsonrpc_error, rest_error
    from a2a_grpc_bridge.dialects.errors_up import read_error
    from a2a_grpc_bridge.dialects.replies import ReplyReader
    from a2a_grpc_bridge.dialects.spellings import Spelling
    from a2a_grpc_bridge.remote.following.mending import mend_task
    from a2a_grpc_bridge.remote.http.sse import EventParser
    from a2a_grpc_bridge.server.jsonrpc.calls import JsonRpc

from tests.fuzz.seeds import SEEDS, WORDS

REPLIES = (s.SEND, s.STREAM, s.GET, s.GET_PUSH, s.LIST_PUSH, s.EXTENDED_CARD)


def pass_on_error(error):
    for version in ("1.0", "0.3", "0.1"):
        codec.dumps(jsonrpc_error(error, version))
    codec.dumps(rest_error(error))
    _, text, ((_, details),) = to_status(error)
    assert len(text.encode()) * 3 + len(details) * 4 / 3 < 8000


def pass_on_request(operation, request):
    RULES[operation](request, Limits())
    assert operation.request.FromString(request.SerializeToString()) == request
    for dialect in JSONRPC.values():
        if operation in dialect.methods:
            orjson.dumps(dialect(upstream=True).params_down(operation, codec.encode(request)))
    if operation in v03.METHODS:
        v03.translate(request, v03.METHODS[operation][1](), "base64")


def pass_on_reply(operation, reply):
    assert operation.response.FromString(reply.SerializeToString()) == reply
    if operation.response in (t.StreamResponse, t.SendMessageResponse):
        # The repairs let no event through that lacks these.
        kind = reply.WhichOneof("payload")
        if kind == "task" or kind is None:
            mend_task(reply.task)
        elif kind != "message":
            update = getattr(reply, kind)
            if not (update.task_id and update.HasField(kind.removesuffix("_update"))):
                return
    for dialect in JSONRPC.values():
        speaker, body = dialect(upstream=False), codec.encode(reply)
        orjson.dumps(speaker.events_down(body) if operation.streaming else speaker.result_down(operation, body))
    v03.translate(reply, v03.METHODS[operation][2](), "base64").SerializeToString()


def requests(data):
    """A JSON-RPC body of any generation is refused with a typed error, or can be sent on in every dialect."""
    binding = JsonRpc(Limits())
    try:
        try:
            operation, request = binding.request(data, s.Call())
        except FieldError as error:
            raise e.InvalidParamsError.at(error.path, error.problem) from None
        pass_on_request(operation, request)
    except e.A2AError as error:
        assert orjson.loads(binding.failure(error)[1])["error"]["code"] == error.code
        pass_on_error(error)


def replies(data):
    """Whatever an agent answers, in any dialect, is a typed error or can be told to every caller."""
    try:
        reply = codec.loads(data)
    except ValueError:
        return None
    if isinstance(reply, dict) and "error" in reply:
        return pass_on_error(read_error(reply["error"], 200))
    for asked in Spelling:
        for operation in REPLIES:
            reader, result = ReplyReader(asked, lambda repair: None), codec.loads(data)
            try:
                reply = reader.event(result) if operation.streaming else reader.result(operation, result)
            except e.A2AError as error:
                pass_on_error(error)
                continue
            with suppress(e.InvalidAgentResponseError):
                if reply is not None:
                    pass_on_reply(operation, reply)
    return None


def protobuf(data):
    """The same for 0.3's protobuf, read as each request and as each reply."""
    for operation, (_, request, response) in v03.METHODS.items():
        with suppress(DecodeError, FieldError, e.InvalidParamsError):
            pass_on_request(operation, v03.translate(request.FromString(data), operation.request(), "raw"))
        with suppress(DecodeError, FieldError, e.InvalidAgentResponseError):
            reply = v03.translate(response.FromString(data), operation.response(), "base64")
            if operation in REPLIES and reply == operation.response.FromString(reply.SerializeToString()):  # No NaN.
                pass_on_reply(operation, reply)


def sse(data):
    """A stream gives the same events whole as in pieces, whose size is its first byte."""
    size, stream, parser = data[0] % 7 + 1 if data else 1, data[1:], EventParser(10_000)
    with suppress(e.ResourceExhaustedError):
        whole = EventParser(10_000).feed(stream)
        assert [event for at in range(0, len(stream), size) for event in parser.feed(stream[at : at + size])] == whole


def tokens(data):
    """A page token is refused, or is a position that a store can hold."""
    with suppress(e.InvalidParamsError):
        updated, id = read_token(data.decode(errors="replace"))
        assert 0 <= updated < 2**63
        assert id.encode()


HARNESSES = {harness.__name__: harness for harness in (requests, replies, protobuf, sse, tokens)}


def _mutate_json(data, max_size, seed):
    """Changing bytes alone mostly breaks the syntax. This puts a value of another type somewhere in the tree."""
    chance = random.Random(seed)
    with suppress(ValueError, TypeError, IndexError):
        root = orjson.loads(data)
        owners = [root]
        for owner in owners:
            owners += [
                item for item in (owner.values() if isinstance(owner, dict) else owner) if type(item) in (dict, list)
            ]
        if chance.random() < 0.7 and isinstance(root, dict):
            owner = chance.choice(owners)
            keys = [*owner, chance.choice(WORDS)] if isinstance(owner, dict) else range(len(owner))
            values = [None, True, 0, -1, 1.5, 2**63 + 1, "", [], {}, [{}], [None], chance.choice(WORDS)]
            owner[chance.choice(keys)] = chance.choice([*values, orjson.loads(orjson.dumps(chance.choice(owners)))])
            return orjson.dumps(root)[:max_size]
    return atheris.Mutate(data, max_size)


if __name__ == "__main__":
    logging.disable()
    name, *options = sys.argv[1:]
    with tempfile.TemporaryDirectory() as corpus:
        for index, seed in enumerate(SEEDS[name]):
            Path(corpus, str(index)).write_bytes(seed)
        mutator = {"custom_mutator": _mutate_json} if name in ("requests", "replies") else {}
        atheris.Setup([name, corpus, *options], HARNESSES[name], **mutator)
        atheris.Fuzz()
