"""Calls an agent with a2a-sdk 0.2, and prints what it saw as JSON. Arguments: the agent's URL, and an API key."""

import asyncio
import json
import sys
import uuid

import httpx
from a2a import types as t
from a2a.client import A2ACardResolver, A2AClient

PARTS = [
    {"kind": "text", "text": "é"},
    {"kind": "file", "file": {"bytes": "AP8=", "name": "a.bin", "mimeType": "image/png"}, "metadata": {"a": "b"}},
    {"kind": "data", "data": {"seats": 2}},
]


def dump(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def sending(content, **fields):
    parts = [{"kind": "text", "text": content}] if isinstance(content, str) else content
    return {"message": {"messageId": str(uuid.uuid4()), "role": "user", "parts": parts, **fields}}


async def main():
    async with httpx.AsyncClient(timeout=60, headers={"x-api-key": sys.argv[2]}) as http:
        card = await A2ACardResolver(http, sys.argv[1]).get_agent_card()
        client = A2AClient(http, card)

        async def call(method, kind, params):
            reply = dump(await method(kind(id="1", params=params)))
            return reply.get("result") or reply["error"]["code"]

        def send(content, **fields):
            return call(client.send_message, t.SendMessageRequest, sending(content, **fields))

        def stream(text, **fields):
            return client.send_message_streaming(t.SendStreamingMessageRequest(id="1", params=sending(text, **fields)))

        async def rest_of(events):
            return [dump(event)["result"] async for event in events]

        seen = {"card": dump(card), "parts": PARTS, "echo": await send(PARTS), "asked": await send("ask")}
        seen["got"] = await call(client.get_task, t.GetTaskRequest, {"id": seen["echo"]["id"]})
        seen["answered"] = await send("blue", taskId=seen["asked"]["id"])
        seen["chunks"], seen["question"] = await rest_of(stream("chunks 3")), await rest_of(stream("ask"))
        slow = stream("slow")
        id = dump(await anext(slow))["result"]["id"]
        seen["canceled"] = await call(client.cancel_task, t.CancelTaskRequest, {"id": id})
        seen["slow"] = await rest_of(slow)
        config = {"taskId": id, "pushNotificationConfig": {"url": "http://127.0.0.1:9/", "token": "secret"}}
        await call(client.set_task_callback, t.SetTaskPushNotificationConfigRequest, config)
        seen["webhook"] = await call(client.get_task_callback, t.GetTaskPushNotificationConfigRequest, {"id": id})
        seen["errors"] = [
            await call(client.get_task, t.GetTaskRequest, {"id": "nobody"}),
            await call(client.cancel_task, t.CancelTaskRequest, {"id": seen["echo"]["id"]}),
            dump(await anext(stream("hi", taskId="nobody")))["error"]["code"],
        ]
        print(json.dumps(seen))


asyncio.run(main())
