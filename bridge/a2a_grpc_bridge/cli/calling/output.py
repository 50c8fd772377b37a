"""What the client commands print: `Label: value` lines and indented blocks, or the protocol's JSON."""

import json
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from a2a_grpc import types as t
from a2a_grpc.skills.extensions import TypedSkill, question_in, typed_skills
from a2a_grpc.task.states import FINISHED, state_name
from a2a_grpc.values import read_struct, read_value
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.cli.calling.failures import note
from a2a_grpc_bridge.cli.calling.options import Format, Options
from a2a_grpc_bridge.cli.calling.parts import joined
from a2a_grpc_bridge.client.results import Result, Update
from a2a_grpc_bridge.observe.logs import harmless

# Python calls these unprintable, but they are ordinary in prose and emoji, and no terminal acts on them.
_PROSE = "\t\u00a0\u2009\u200c\u200d\u202f\u3000"
# The flags that a later command needs too. Credentials and headers are left out, since they may be secret.
_REPEATED = (
    "transport",
    "a2a_version",
    "extension",
    "tenant",
    "follow",
    "ca",
    "cert",
    "key",
    "trusted_key",
    "insecure",
)


def readable(text: str) -> str:
    return harmless(text.replace("\r\n", "\n").removesuffix("\r"), _PROSE + "\n")


def _state(state: Any) -> str:
    return t.TaskState.Name(state).removeprefix("TASK_STATE_") if state in t.TaskState.values() else str(state)


def _spelled(flag: str, given: object) -> list[str]:
    if given is True:
        return [flag]
    values = given if isinstance(given, list) else [given]
    return [word for value in values for word in (flag, str(value))]


class Output:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.as_json = options.output is Format.JSON
        self.task_id = ""
        """The task that is under way."""
        self.complete = False
        """The result has been printed, so a failure must not add a second document."""
        self._block: object = None
        self._line_begun = False
        self._apart = False
        """A blank line was the last to be printed."""
        self._artifact: str | None = None
        self._names: dict[str, str] = {}

    def command(self, *words: str) -> str:
        """A command line that reaches the same agent in the same way."""
        options = self.options
        line = ["a2a-grpc", *words, "--agent-card", options.agent_card]
        for name in (*_REPEATED, "config"):
            given = getattr(options, name)
            if given != getattr(Options, name):
                line += _spelled(f"--{name.replace('_', '-')}", given)
        return shlex.join(line)

    def about_task(self, verb: str, id: str) -> str:
        words = ["--", id] if id.startswith("-") else [id]
        return f"{self.command('task', *verb.split())} {shlex.join(words)}"

    def document(self, message: Any) -> None:
        layout: dict[str, Any] = {"separators": (",", ":")} if self.options.stream else {"indent": 2}
        # ASCII, so that no control character reaches a terminal.
        print(json.dumps(codec.encode(message), **layout), flush=True)

    def end_block(self) -> None:
        if self._block is not None:
            if self._line_begun:
                print()
            print(flush=True)
            self._block = None
            self._line_begun = False
            self._apart = True

    def gap(self) -> None:
        if not self._apart:
            print()

    def field(self, label: str, value: object) -> None:
        if value != "":
            self.end_block()
            print(f"{label}: {harmless(str(value), _PROSE)}", flush=True)
            self._apart = False

    def block(self, label: str, text: str, key: object = None) -> None:
        """Indents content, so that it can neither close the block nor pass for a field. The same `key` continues it."""
        if key is None or key != self._block:
            self.end_block()
            print(f"{label}:")
            self._block = key or label
        *whole, rest = readable(text).split("\n")
        for line in filter(None, (*(f"{line}\n" for line in whole), rest)):
            sys.stdout.write(line if self._line_begun else f"  {line}")
            self._line_begun = not line.endswith("\n")
        sys.stdout.flush()
        if key is None:
            self.end_block()

    def _json_block(self, label: str, value: Any) -> None:
        self.block(label, json.dumps(value, indent=2, ensure_ascii=False, sort_keys=True))

    def _metadata(self, owner: Any) -> None:
        if self.options.verbose and owner.metadata.fields:
            self._json_block("Metadata", read_struct(owner.metadata))

    def _parts(self, parts: Sequence[t.Part], key: object = None) -> None:
        verbose = self.options.verbose
        for part in parts if verbose else joined(parts):
            kind = part.WhichOneof("content")
            if kind in ("raw", "url"):
                size = f"{len(part.raw)} bytes" if kind == "raw" else part.url
                self.field("File", ", ".join((part.filename or "unnamed", part.media_type or "unknown type", size)))
            else:
                if verbose:
                    self.field("Part", ", ".join(filter(None, (kind, part.filename, part.media_type))))
                if kind == "data":
                    self._json_block("Data", read_value(part.data))
                elif part.text or key is None:
                    self.block("Text", part.text, key)
            self._metadata(part)

    def _message(self, label: str, message: t.Message) -> None:
        parts = message.parts
        if len(parts) == 1 and parts[0].text and "\n" not in parts[0].text and not self.options.verbose:
            self.field(label, parts[0].text)
        elif parts:
            self.field(label, "(1 part)" if len(parts) == 1 else f"({len(parts)} parts)")
            self.field("Message ID", message.message_id if self.options.verbose else "")
            self._metadata(message)
            for part in parts:
                self._parts([part])

    def _heading(self, artifact: t.Artifact) -> None:
        id = artifact.artifact_id
        self._names[id] = artifact.name or self._names.get(id) or id  # Only the first chunk has the name.
        self.field("Artifact", self._names[id])
        if self.options.verbose:
            self.field("Artifact ID", id)
            self.field("Description", artifact.description)
            self._metadata(artifact)

    def begin(self, result: Result) -> None:
        """Names the task as soon as it is known, so that an interrupted wait does not lose it."""
        if result.task and self.task_id != result.task_id:
            self.task_id = result.task_id
            if not self.as_json:
                self.field("Task ID", result.task_id)
                self.field("Context ID", result.context_id)

    def task(self, task: t.Task, history: int | None = None) -> None:
        self.begin(Result(task))
        self.field("State", _state(task.status.state))
        if self.options.verbose and task.status.HasField("timestamp"):
            self.field("Updated", task.status.timestamp.ToJsonString())
        self._metadata(task)
        for message in task.history if history or self.options.verbose else ():
            self._message("User" if message.role == t.ROLE_USER else "Agent", message)
        for artifact in task.artifacts:
            self._heading(artifact)
            self._parts(artifact.parts)
        self._message("Message", task.status.message)

    def reply(self, message: t.Message) -> None:
        self.field("Task ID", message.task_id)
        self.field("Context ID", message.context_id)
        self._message("Message", message)

    def update(self, update: Update, current: Result) -> None:
        event = update.event
        self.begin(current)
        if self.as_json:
            self.document(event)
        elif event.HasField("message"):
            self.reply(event.message)
        elif event.HasField("artifact_update"):
            self._chunks(update.chunks, event.artifact_update.append)
        else:
            status = (event.task if event.HasField("task") else event.status_update).status
            if status.state not in FINISHED and not current.waiting:
                self.field("State", _state(status.state))
                self._message("Message", status.message)
                self._artifact = None
            self._chunks(update.chunks, False)

    def _chunks(self, chunks: Iterable[t.Artifact], append: bool) -> None:
        for chunk in chunks:
            if not append or chunk.artifact_id != self._artifact:
                self._artifact = chunk.artifact_id
                self._heading(chunk)
            self._parts(chunk.parts, key=(chunk.artifact_id,))

    def restate(self, task: t.Task) -> None:
        """Ends a stream with all that a reader of its tail needs."""
        self.task_id = ""
        self.begin(Result(task))
        self.field("State", _state(task.status.state))
        self._message("Message", task.status.message)

    def next_step(self, result: Result) -> None:
        """Says how to go on, and warns of a task that did not succeed."""
        self.task_id = ""
        task = result.task
        if not task or task.status.state == t.TASK_STATE_COMPLETED:
            return
        if result.waiting:
            option = "--task-id=" if task.id.startswith("-") else "--task-id "
            reply = "--data '<JSON>'" if question_in(task.status.message.parts) else "'<reply>'"
            label = "Resume"
            line = f"{self.command('send')} {option}{shlex.quote(task.id)} {reply}"
        elif task.status.state not in FINISHED:
            label = "Follow"
            line = self.about_task("subscribe", task.id)
        else:
            note("warning", f"the task ended as {state_name(task.status.state)}")
            return
        if not self.as_json:
            self.field(label, line)
        elif result.waiting:
            note("warning", f"the task is {result.state}; resume it with: {line}")

    def card(self, card: t.AgentCard, signature: str) -> None:
        capabilities = card.capabilities
        provider = card.provider
        for label, value in {
            "Name": card.name,
            "Description": " ".join(card.description.split()),
            "Version": card.version,
            "Provider": f"{provider.organization} {provider.url}".strip(),
            "Documentation": card.documentation_url,
            "Streaming": "yes" if capabilities.streaming else "no",
            "Push notifications": "yes" if capabilities.push_notifications else "no",
            "Extended card": "yes" if capabilities.extended_agent_card else "no",
            "Input modes": ", ".join(card.default_input_modes),
            "Output modes": ", ".join(card.default_output_modes),
            "Signature": signature,
        }.items():
            self.field(label, value)
        for i in card.supported_interfaces:
            words = (i.protocol_binding, i.protocol_version, i.url, i.tenant and f"(tenant {i.tenant})")
            self.field("Interface", " ".join(filter(None, words)))
        for extension in capabilities.extensions:
            self.field("Extension", f"{extension.uri} (required)" if extension.required else extension.uri)
        for name, scheme in sorted(card.security_schemes.items()):
            kind = scheme.WhichOneof("scheme") or "unknown"
            key = scheme.api_key_security_scheme
            words = (
                kind.removesuffix("_security_scheme"),
                scheme.http_auth_security_scheme.scheme,
                key.location,
                key.name,
            )
            self.field("Security scheme", f"{name} ({' '.join(filter(None, words)).replace('_', ' ', 1)})")
        typed = {skill.id: skill for skill in typed_skills(card)}
        for skill in card.skills:
            self.field("Skill", f"{skill.name} ({skill.id}): {' '.join(skill.description.split())}")
            if skill.id in typed:
                self._schemas(typed[skill.id])
            for example in skill.examples if self.options.verbose else ():
                self.field("Example", example)

    def _schemas(self, skill: TypedSkill) -> None:
        for label, media_type, schema in (
            ("Input", skill.input_type, skill.input_schema),
            ("Output", skill.output_type, skill.output_schema),
        ):
            self.field(label, media_type)
            if self.options.verbose and schema is not None:
                self._json_block("Schema", schema)
