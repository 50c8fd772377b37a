# The worker loop is serial, so "slow" runs as a background task; otherwise it would hold up every other call.
import asyncio
import sys
import uuid
from contextlib import asynccontextmanager

import uvicorn
from fasta2a import FastA2A, Worker
from fasta2a.broker import InMemoryBroker
from fasta2a.storage import InMemoryStorage

PORT = int(sys.argv[1])
running = {}


def part(text):
    return {"text": text}


class Zoo(Worker):
    async def run_task(self, params):
        tid, parts = params["id"], params["message"]["parts"]
        text = next((p["text"] for p in parts if "text" in p), "")
        await self.storage.update_task(tid, state="working")
        cid = params["context_id"]
        await self.publish_status(tid, cid, "working")
        if text == "ask":
            question = {"role": "agent", "message_id": str(uuid.uuid4()), "parts": [part("which?")]}
            await self.storage.update_task(tid, state="input-required", new_messages=[question])
            await self.publish_status(tid, cid, "input-required", question)
        elif text == "fail":
            raise RuntimeError("boom")
        elif text == "slow":
            running[tid] = asyncio.create_task(self.slow(tid, cid, parts))
        elif text == "chunks":
            for i, c in enumerate("abc"):
                await self.publish_artifact(
                    tid, cid, {"artifact_id": "out", "parts": [part(c)]}, append=i > 0, last_chunk=i == 2
                )
            await self.storage.update_task(
                tid, state="completed", new_artifacts=[{"artifact_id": "out", "parts": [part(c) for c in "abc"]}]
            )
        else:
            await self.echo(tid, cid, parts)

    async def echo(self, tid, cid, parts):
        artifact = {"artifact_id": str(uuid.uuid4()), "name": "echo", "parts": parts}
        await self.publish_artifact(tid, cid, artifact)
        await self.storage.update_task(tid, state="completed", new_artifacts=[artifact])

    async def slow(self, tid, cid, parts):
        await asyncio.sleep(30)
        running.pop(tid, None)
        await self.echo(tid, cid, parts)
        await self.publish_status(tid, cid, "completed")
        await self.broker.event_bus.close(tid)

    async def cancel_task(self, params):
        if job := running.pop(params["id"], None):
            job.cancel()
            await self.storage.update_task(params["id"], state="canceled")

    def build_message_history(self, history):
        return history

    def build_artifacts(self, result):
        return []


storage, broker = InMemoryStorage(), InMemoryBroker()


@asynccontextmanager
async def lifespan(app):
    async with app.task_manager, Zoo(broker=broker, storage=storage).run():
        yield


app = FastA2A(storage=storage, broker=broker, name="zoo", url=f"http://127.0.0.1:{PORT}", lifespan=lifespan)
uvicorn.run(app, host="127.0.0.1", port=PORT, log_level="warning")
