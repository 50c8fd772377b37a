# handle_task is synchronous and a task is stored only once it returns: no incremental chunks, no mid-run cancel.
import sys
import time

from python_a2a import A2AServer, AgentCard, AgentSkill, TaskState, TaskStatus, run_server

PORT = int(sys.argv[1])


class Zoo(A2AServer):
    def handle_task(self, task):
        message = task.message or {}
        parts = message.get("parts") or [message.get("content", {})]
        text = next((p["text"] for p in parts if "text" in p), "")
        if text == "ask":  # the shape python-a2a's own examples use
            task.status = TaskStatus(
                state=TaskState.INPUT_REQUIRED, message={"role": "agent", "content": {"type": "text", "text": "which?"}}
            )
            return task
        if text == "fail":
            raise RuntimeError("boom")
        if text == "slow":
            time.sleep(30)
        if text == "chunks":
            task.artifacts = [
                {"index": 0, "append": i > 0, "lastChunk": i == 2, "parts": [{"type": "text", "text": c}]}
                for i, c in enumerate("abc")
            ]
        else:
            task.artifacts = [{"parts": parts}]
        task.status = TaskStatus(state=TaskState.COMPLETED)
        return task


card = AgentCard(
    name="zoo",
    description="zoo agent",
    url=f"http://127.0.0.1:{PORT}",
    skills=[AgentSkill(name="echo", description="echo")],
)
run_server(Zoo(agent_card=card), host="127.0.0.1", port=PORT)
