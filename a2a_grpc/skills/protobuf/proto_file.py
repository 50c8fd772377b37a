"""A contract as a protobuf file: its descriptor, the classes of its messages, and its text."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from google.protobuf import descriptor_pool, message_factory, struct_pb2
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import Message

from a2a_grpc.skills.protobuf import model
from a2a_grpc.skills.protobuf.contract import Contract
from a2a_grpc.skills.protobuf.shapes import Holds, Plain

_STRUCTS = struct_pb2.DESCRIPTOR.name
_KEY = model.Field("key", 1, Plain.STRING)
# The numbers of the fields of descriptor.proto, which say where a comment belongs.
_MESSAGES = FileDescriptorProto.MESSAGE_TYPE_FIELD_NUMBER
_ENUMS = FileDescriptorProto.ENUM_TYPE_FIELD_NUMBER
_SERVICES = FileDescriptorProto.SERVICE_FIELD_NUMBER
_MEMBERS = DescriptorProto.FIELD_FIELD_NUMBER


def _is_scalar(kind: Plain | str) -> bool:
    return isinstance(kind, Plain) and "." not in kind.value


def _camel(name: str) -> str:
    """Protobuf's default for a JSON name."""
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


def _entry_name(field: model.Field) -> str:
    name = _camel(field.name)
    return f"{name[0].upper()}{name[1:]}Entry"


def descriptor(contract: Contract) -> FileDescriptorProto:
    """What protoc makes of the text, with its comments."""
    file = FileDescriptorProto(name=contract.file_name, package=contract.package, syntax="proto3")
    file.dependency.append(_STRUCTS)
    for index, message in enumerate(contract.messages.values()):
        _add_message(contract, message, file.message_type.add(name=message.name))
        _add_comments(file, [_MESSAGES, index], message.description, (field.description for field in message.fields))
    for index, enum in enumerate(contract.enums.values()):
        values = file.enum_type.add(name=enum.name).value
        for value in enum.values:
            values.add(name=value.name, number=value.number)
        _add_comments(file, [_ENUMS, index], enum.description, (value.description for value in enum.values))
    service = file.service.add(name=contract.service)
    prefix = f".{contract.package}."
    for method in contract.methods:
        request = prefix + method.input
        service.method.add(name=method.name, input_type=request, output_type=prefix + method.output)
        service.method.add(
            name=method.stream_name, input_type=request, output_type=prefix + method.event, server_streaming=True
        )
    descriptions = [text for method in contract.methods for text in (method.description, _of_stream(method.name))]
    _add_comments(file, [_SERVICES, 0], contract.description, descriptions)
    return file


def _of_stream(name: str) -> str:
    return f"As {name}, with progress before the result."


def _add_comments(file: FileDescriptorProto, path: list[int], own: str, members: Iterable[str]) -> None:
    places = [(path, own), *(([*path, _MEMBERS, index], text) for index, text in enumerate(members))]
    for place, text in places:
        if text:
            lines = "".join(f" {line}".rstrip() + "\n" for line in text.split("\n"))
            file.source_code_info.location.add(path=place, span=[0, 0, 0], leading_comments=lines)


def _add_message(contract: Contract, message: model.Message, target: DescriptorProto) -> None:
    if message.oneof:
        target.oneof_decl.add(name=message.oneof)
    for field in message.fields:
        added = _add_field(contract, field, target)
        if field.holds is not Holds.ONE:
            added.label = added.LABEL_REPEATED
        if field.holds is Holds.MAP:
            entry = target.nested_type.add(name=_entry_name(field))
            entry.options.map_entry = True
            _add_field(contract, _KEY, entry)
            _add_field(contract, model.Field("value", 2, field.type), entry)
            added.type = added.TYPE_MESSAGE
            added.type_name = f".{contract.package}.{message.name}.{entry.name}"
        elif message.oneof:
            added.oneof_index = 0
        elif field.optional:
            added.proto3_optional = True
            added.oneof_index = len(target.oneof_decl)
            target.oneof_decl.add(name=f"_{field.name}")


def _add_field(contract: Contract, field: model.Field, target: DescriptorProto) -> FieldDescriptorProto:
    added = target.field.add(name=field.name, number=field.number, json_name=field.json_name or _camel(field.name))
    added.label = added.LABEL_OPTIONAL
    if isinstance(field.type, str):
        added.type = added.TYPE_ENUM if field.type in contract.enums else added.TYPE_MESSAGE
        added.type_name = f".{contract.package}.{field.type}"
    elif _is_scalar(field.type):
        added.type = added.Type.Value(f"TYPE_{field.type.name}")
    else:
        added.type = added.TYPE_MESSAGE
        added.type_name = f".{field.type.value}"
    return added


def classes(contract: Contract) -> dict[str, type[Message]]:
    """By their messages' names. They have a pool of their own, since another agent's may have the same names."""
    pool: Any = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(struct_pb2.DESCRIPTOR.serialized_pb)
    file = pool.AddSerializedFile(descriptor(contract).SerializeToString())
    return {name: message_factory.GetMessageClass(kind) for name, kind in file.message_types_by_name.items()}


def text(contract: Contract, options: Mapping[str, str | bool] | None = None) -> str:
    """The .proto file. `options` are the file's, such as `java_package`."""
    blocks = [['syntax = "proto3";'], [f"package {contract.package};"], [f'import "{_STRUCTS}";']]
    if options:
        blocks.append([f"option {name} = {json.dumps(value)};" for name, value in options.items()])
    blocks.append(_service_lines(contract))
    blocks += [_message_lines(contract, message) for message in contract.messages.values()]
    blocks += [_enum_lines(enum) for enum in contract.enums.values()]
    return "\n\n".join("\n".join(lines) for lines in blocks) + "\n"


def _commented(description: str, *lines: str) -> list[str]:
    comments = [f"// {line}".rstrip() for line in description.split("\n")] if description else []
    return [*comments, *lines]


def _block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in lines), "}"]


def _qualified(contract: Contract, name: str) -> str:
    """By the package's last word only, so that it holds when Python's stubs put a prefix on the package."""
    return f"{contract.package.rpartition('.')[2]}.{name}"


def _service_lines(contract: Contract) -> list[str]:
    method_names = {name for method in contract.methods for name in (method.name, method.stream_name)}

    def named(message: str) -> str:
        """Inside a service, a method hides a message of the same name."""
        return _qualified(contract, message) if message in method_names else message

    lines = []
    for method in contract.methods:
        request = named(method.input)
        lines += _commented(method.description, f"rpc {method.name}({request}) returns ({named(method.output)});")
        streaming = f"rpc {method.stream_name}({request}) returns (stream {named(method.event)});"
        lines += _commented(_of_stream(method.name), streaming)
    return _commented(contract.description, *_block(f"service {contract.service}", lines))


def _message_lines(contract: Contract, message: model.Message) -> list[str]:
    entries = {_entry_name(field) for field in message.fields if field.holds is Holds.MAP}
    lines = []
    for field in message.fields:
        kind = field.type.value if isinstance(field.type, Plain) else field.type
        if kind in entries:  # A map's own message would hide it.
            kind = _qualified(contract, kind)
        if field.holds is Holds.MAP:
            kind = f"map<string, {kind}>"
        elif field.holds is Holds.LIST:
            kind = f"repeated {kind}"
        elif field.optional:
            kind = f"optional {kind}"
        option = ""
        if field.json_name not in ("", _camel(field.name)):
            option = f" [json_name = {json.dumps(field.json_name, ensure_ascii=False)}]"
        lines += _commented(field.description, f"{kind} {field.name} = {field.number}{option};")
    if message.oneof:
        lines = _block(f"oneof {message.oneof}", lines)
    return _commented(message.description, *_block(f"message {message.name}", lines))


def _enum_lines(enum: model.Enum) -> list[str]:
    lines = []
    for value in enum.values:
        lines += _commented(value.description, f"{value.name} = {value.number};")
    return _commented(enum.description, *_block(f"enum {enum.name}", lines))
