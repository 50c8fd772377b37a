"""An agent for the scenarios of the A2A Technology Compatibility Kit, which names each in the message's id."""

import asyncio

from a2a_grpc import Turn, agent
from a2a_grpc import types as t

FILE = {"filename": "output.txt", "media_type": "text/plain"}
# Longer prefixes come before those that they begin with.
ARTIFACTS = {
    "tck-artifact-text": ["Generated text content"],
    "tck-artifact-file-url": [t.Part(url="https://example.com/output.txt", **FILE)],
    "tck-artifact-file": [t.Part(raw=b"output", **FILE)],
    "tck-artifact-data": [{"key": "value", "count": 42}],
    "tck-stream-001": ["Stream hello from TCK"],
    "tck-stream-003": ["Stream task lifecycle"],
    "tck-stream-ordering-001": ["Ordered output"],
    "tck-stream-artifact-text": ["Streamed text content"],
    "tck-stream-artifact-file": [t.Part(raw=b"output", **FILE)],
    "tck-stream-artifact-chunked": ["chunk-1 ", "chunk-2"],
}


@agent(
    name="Conformance",
    input_modes=["text/plain"],
    output_modes=["text/plain", "application/json"],
    extended_card=t.AgentCard(name="Conformance", description="The extended card.", version="1.0.0"),
)
async def conformance(turn: Turn) -> None:
    """Plays the scenario that the message's id begins with."""
    names = turn.message.message_id.startswith
    if chunks := next((chunks for prefix, chunks in ARTIFACTS.items() if names(prefix)), None):
        out = turn.artifact("output")
        for chunk in chunks:
            await out.write(chunk, last=chunk is chunks[-1])
    elif names("tck-message-response"):
        await turn.reply("Direct message response")
    elif names("tck-input-required"):
        await turn.require_input()
    elif names("tck-reject-task"):
        await turn.reject("rejected")
    elif names("test-resubscribe-message-id"):
        await asyncio.sleep(4)
    elif names("tck-complete-task"):
        done = t.Message(parts=[t.Part(text="Hello from TCK")])
        await turn.emit(t.TaskStatusUpdateEvent(status=t.TaskStatus(state=t.TASK_STATE_COMPLETED, message=done)))
