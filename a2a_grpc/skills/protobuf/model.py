"""The messages and enums of a typed service, with their names. Its descriptor and its .proto text are made of these."""

from dataclasses import dataclass, field

from a2a_grpc.skills.protobuf.shapes import Holds, Plain


@dataclass(frozen=True)
class Field:
    name: str
    number: int
    type: Plain | str
    """A string is the name of a message or an enum of the same file."""
    description: str = ""
    holds: Holds = Holds.ONE
    optional: bool = False
    json_name: str = ""
    """Empty for protobuf's default."""


@dataclass(frozen=True)
class Message:
    name: str
    description: str
    fields: list[Field] = field(default_factory=list)
    oneof: str = ""
    """If it has a name, every field is in it."""


@dataclass(frozen=True)
class EnumValue:
    name: str
    number: int
    description: str = ""


@dataclass(frozen=True)
class Enum:
    name: str
    description: str
    values: list[EnumValue]


PROGRESS = Message(
    "TaskProgress",
    "News of a task that is running.",
    [
        Field("task_id", 1, Plain.STRING),
        Field("context_id", 2, Plain.STRING),
        Field("state", 3, Plain.STRING, "As in TASK_STATE_WORKING."),
        Field("text", 4, Plain.STRING, "What the agent says of its work."),
        Field("chunk", 5, Plain.STRING, "Text that was added to an artifact."),
        Field("data", 6, Plain.VALUE, "Data that came with either.", Holds.LIST),
        Field("cursor", 7, Plain.STRING, "To go on after this event, send it as the metadata a2a-cursor."),
        Field("artifact_id", 8, Plain.STRING, "The artifact that was added to, if any."),
    ],
)
FILE = Message(
    "TaskFile",
    "A file, as its bytes or its URL.",
    [
        Field("filename", 1, Plain.STRING),
        Field("media_type", 2, Plain.STRING),
        Field("raw", 3, Plain.BYTES),
        Field("url", 4, Plain.STRING),
    ],
)
OUTPUT = Message(
    "TaskOutput",
    "The result of a skill that has no output schema.",
    [
        Field("text", 1, Plain.STRING),
        Field("data", 2, Plain.VALUE, holds=Holds.LIST),
        Field("files", 3, FILE.name, holds=Holds.LIST),
    ],
)


def event_message(name: str, result: str) -> Message:
    fields = [Field("progress", 1, PROGRESS.name), Field("result", 2, result)]
    return Message(name, "Progress, or the result, which comes once and last.", fields, oneof="event")
