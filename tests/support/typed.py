"""Cards with typed skills, and a caller of their services that knows only what reflection tells it."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace

import grpc
import pytest
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.rpc import error_details_pb2, status_pb2
from grpc_reflection.v1alpha import reflection_pb2

from a2a_grpc import agent
from a2a_grpc import types as t
from a2a_grpc.skills.extensions import TypedSkill, add_skill
from a2a_grpc.transport.status import DETAILS_KEY

OWN_SERVICES = ("lf.a2a.", "a2a.v1.", "a2agrpc.", "grpc.")


def record(*required, **properties):
    """The schema of an object. A property is a schema, or a type's name."""
    schemas = {name: {"type": each} if isinstance(each, str) else each for name, each in properties.items()}
    return {"type": "object", "properties": schemas, "required": list(required)}


def input_type(id):
    return f"application/vnd.test.{id.encode().hex()}.input+json"


def output_type(id):
    return f"application/vnd.test.{id.encode().hex()}.output+json"


def card_of(skills, name="Travel", description=""):
    """`skills` has an input and an output schema for each id."""
    card = t.AgentCard(name=name, description=description or name, version="1", default_input_modes=["*/*"])
    card.capabilities.streaming = True
    for id, (taken, given) in skills.items():
        card.skills.add(id=id, name=id, description=description or id, tags=["test"])
        output = "" if given is None else output_type(id)
        skill = TypedSkill(
            id=id, input_type=input_type(id), input_schema=taken, output_type=output, output_schema=given
        )
        add_skill(card, skill)
    return card


def agent_with(card, executor):
    """As another SDK's agent would be: it has the card, and checks nothing."""
    return replace(agent()(executor), card=card)


class Failure:
    def __init__(self, error):
        self.code = error.code().name
        self.message = error.details()
        self.headers = dict(iter(error.initial_metadata() or ()))
        self.details = status_pb2.Status.FromString(dict(iter(error.trailing_metadata()))[DETAILS_KEY]).details
        info = error_details_pb2.ErrorInfo()
        bad = error_details_pb2.BadRequest()
        for detail in self.details:
            detail.Unpack(info)
            detail.Unpack(bad)
        self.reason = info.reason
        self.metadata = dict(info.metadata)
        self.fields = {violation.field: violation.description for violation in bad.field_violations}


async def failure(awaitable):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await awaitable
    return Failure(caught.value)


def metadata(headers):
    return tuple((name.replace("_", "-"), value) for name, value in headers.items())


class Reflected:
    """Keywords of its calls are metadata, with `_` for `-`."""

    def __init__(self, address, channel, headers):
        self._address = address
        self._channel = channel
        self._headers = headers
        self._pool = descriptor_pool.DescriptorPool()
        self.headers = {}
        """Those of the latest reply."""

    async def ask(self, version="v1", **request):
        method = self._channel.stream_stream(
            f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
            reflection_pb2.ServerReflectionRequest.SerializeToString,
            reflection_pb2.ServerReflectionResponse.FromString,
        )
        call = method(iter([reflection_pb2.ServerReflectionRequest(**request)]), metadata=metadata(self._headers))
        (response,) = [response async for response in call]
        return response

    async def services(self, version="v1"):
        listed = (await self.ask(version, list_services="")).list_services_response.service
        return [service.name for service in listed if not service.name.startswith(OWN_SERVICES)]

    async def method(self, name):
        """It is asked for once, as stubs are made once."""
        service, _, short = name.partition("/")
        try:
            self._pool.FindServiceByName(service)
        except KeyError:
            files = (await self.ask(file_containing_symbol=service)).file_descriptor_response.file_descriptor_proto
            for file in reversed(files):
                self._pool.Add(FileDescriptorProto.FromString(file))
        method = self._pool.FindServiceByName(service).methods_by_name[short]
        return message_factory.GetMessageClass(method.input_type), message_factory.GetMessageClass(method.output_type)

    async def open(self, name, value=None, **headers):
        taken, given = await self.method(name)
        method = self._channel.unary_stream(f"/{name}", taken.SerializeToString, given.FromString)
        return method(json_format.ParseDict(value or {}, taken()), metadata=metadata(self._headers | headers))

    async def stream(self, name, value=None, **headers):
        call = await self.open(name, value, **headers)
        replies = [json_format.MessageToDict(reply) async for reply in call]
        self.headers = dict(iter(await call.initial_metadata()))
        return replies

    async def failed_stream(self, name, value):
        """With the blocking client, as grpc.aio drops a stream's headers if it handles the status first."""
        taken, _ = await self.method(name)
        data = json_format.ParseDict(value, taken()).SerializeToString()

        def read():
            with grpc.insecure_channel(self._address) as channel, pytest.raises(grpc.RpcError) as caught:
                list(channel.unary_stream(f"/{name}")(data, metadata=metadata(self._headers)))
            return Failure(caught.value)

        return await asyncio.to_thread(read)

    async def call(self, name, value=None, **headers):
        taken, given = await self.method(name)
        method = self._channel.unary_unary(f"/{name}", taken.SerializeToString, given.FromString)
        call = method(json_format.ParseDict(value or {}, taken()), metadata=metadata(self._headers | headers))
        reply = await call
        self.headers = dict(iter(await call.initial_metadata()))
        return json_format.MessageToDict(reply)

    async def raw(self, name, data=b"", **headers):
        return await self._channel.unary_unary(f"/{name}")(data, metadata=metadata(self._headers | headers))


@asynccontextmanager
async def reflected(server, **headers):
    async with grpc.aio.insecure_channel(server.grpc) as channel:
        yield Reflected(server.grpc, channel, headers)
