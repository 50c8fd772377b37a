"""Calls an agent with a2a-sdk 0.3, and prints what it saw as JSON. Arguments: its URL, an API key, a transport."""

import asyncio
import json
import sys
import uuid

import grpc
import httpx
from a2a import types as t
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientHTTPError, A2AClientJSONRPCError

PARTS = [
    {"kind": "text", "text": "é"},
    {"kind": "file", "file": {"bytes": "AP8=", "name": "a.bin", "mimeType": "image/png"}, "metadata": {"a": "b"}},
    {"kind": "data", "data": {"seats": 2}},
]


def dump(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def message(content, **fields):
    parts = [{"kind": "text", "text": content}] if isinstance(content, str) else content
    return t.Message(message_id=str(uuid.uuid4()), role="user", parts=parts, **fields)


async def rest_of(events):
    # The client keeps changing the Task that it began with, so each is printed as it comes.
    return [dump(update or task) async for task, update in events]


async def failure(attempt):
    try:
        await attempt
    except A2AClientJSONRPCError as error:
        return error.error.code
    except A2AClientHTTPError as error:
        return error.status_code
    except grpc.aio.AioRpcError as error:
        return error.code().name


async def main():
    async with httpx.AsyncClient(timeout=60, headers={"x-api-key": sys.argv[2]}) as http:
        card = await A2ACardResolver(http, sys.argv[1]).get_agent_card()
        options = {"httpx_client": http, "grpc_channel_factory": grpc.aio.insecure_channel}
        plain, streaming = (
            ClientFactory(ClientConfig(streaming=flag, supported_transports=[sys.argv[3]], **options)).create(card)
            for flag in (False, True)
        )

        async def send(content, **fields):
            return (await rest_of(plain.send_message(message(content, **fields))))[-1]

        seen = {"card": dump(card), "parts": PARTS, "echo": await send(PARTS), "asked": await send("ask")}
        seen["got"] = dump(await plain.get_task(t.TaskQueryParams(id=seen["echo"]["id"])))
        seen["answered"] = await send("blue", task_id=seen["asked"]["id"])
        seen["chunks"] = await rest_of(streaming.send_message(message("chunks 3")))
        seen["question"] = await rest_of(streaming.send_message(message("ask")))
        slow = streaming.send_message(message("slow"))
        id = (await anext(slow))[0].id
        watching = streaming.resubscribe(t.TaskIdParams(id=id))
        await anext(watching)
        seen["canceled"] = dump(await plain.cancel_task(t.TaskIdParams(id=id)))
        seen["slow"], seen["watched"] = await rest_of(slow), await rest_of(watching)
        config = {"id": "hook", "url": "http://127.0.0.1:9/", "token": "secret"}
        await plain.set_task_callback(t.TaskPushNotificationConfig(task_id=id, push_notification_config=config))
        wanted = t.GetTaskPushNotificationConfigParams(id=id, push_notification_config_id="hook")
        seen["webhook"] = dump(await plain.get_task_callback(wanted))
        seen["errors"] = [
            await failure(plain.get_task(t.TaskQueryParams(id="nobody"))),
            await failure(plain.cancel_task(t.TaskIdParams(id=seen["echo"]["id"]))),
            await failure(rest_of(streaming.send_message(message("hi", task_id="nobody")))),
        ]
        print(json.dumps(seen))


asyncio.run(main())
