"""Our protos against the descriptors in the official SDK."""

import subprocess
import sys

import pytest
from a2a.compat.v0_3 import a2a_v0_3_pb2
from a2a.types import a2a_pb2
from google.api import annotations_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from a2a_grpc import types as t
from a2a_grpc.service import OPERATIONS
from a2a_grpc.transport import SERVICES
from a2a_grpc.transport.v03 import METHODS
from a2a_grpc.types import descriptors, v03


def facts(descriptor):
    """All that stubs and the wire depend on, by full name."""
    file = FileDescriptorProto.FromString(descriptor.serialized_pb)
    package, found = file.package.removeprefix(f"{descriptors.PREFIX}."), {}

    def named(type_name):
        return type_name.removeprefix(f".{descriptors.PREFIX}")

    def describe(message, live, prefix):
        name = f"{prefix}.{message.name}"
        found[name] = message.options.map_entry
        for field in message.field:
            oneof = message.oneof_decl[field.oneof_index].name if field.HasField("oneof_index") else None
            own = live.fields_by_name[field.name]
            shape = field.number, field.type, named(field.type_name), field.label, field.options.deprecated
            found[f"{name}.{field.name}"] = (*shape, oneof, own.has_presence, own.json_name)
        assert not message.enum_type
        for nested in message.nested_type:
            describe(nested, live.nested_types_by_name[nested.name], name)

    for message in file.message_type:
        describe(message, descriptor.message_types_by_name[message.name], package)
    for enum in file.enum_type:
        found |= {f"{package}.{enum.name}.{value.name}": value.number for value in enum.value}
    for service in file.service:
        for method in service.method:
            types = named(method.input_type), named(method.output_type)
            found[f"{package}.{service.name}/{method.name}"] = (
                *types,
                method.client_streaming,
                method.server_streaming,
            )
    return found


@pytest.mark.parametrize(("ours", "theirs"), [(t, a2a_pb2), (v03, a2a_v0_3_pb2)], ids=["1.0", "0.3"])
def test_every_message_field_enum_and_method_equals_the_standards(ours, theirs):
    assert facts(ours.DESCRIPTOR) == facts(theirs.DESCRIPTOR)
    assert len(facts(ours.DESCRIPTOR)) > 150


@pytest.mark.parametrize(
    ("version", "theirs", "rows"),
    [
        ("1.0", a2a_pb2, [(op.name, op.request, op.response) for op in OPERATIONS.values()]),
        ("0.3", a2a_v0_3_pb2, METHODS.values()),
    ],
    ids=["1.0", "0.3"],
)
def test_the_tables_serve_every_method_with_its_own_types(version, theirs, rows):
    (service,) = theirs.DESCRIPTOR.services_by_name.values()
    assert service.full_name == SERVICES[version]
    served = {name: (request.DESCRIPTOR.name, response.DESCRIPTOR.name) for name, request, response in rows}
    assert served == {method.name: (method.input_type.name, method.output_type.name) for method in service.methods}


def test_the_routes_are_those_of_the_standards_annotations():
    for method in a2a_pb2.DESCRIPTOR.services_by_name["A2AService"].methods:
        rule, operation = method.GetOptions().Extensions[annotations_pb2.http], OPERATIONS[method.name]
        verb = rule.WhichOneof("pattern")
        assert getattr(rule, verb).replace("=*", "").replace("task_id", "taskId") == operation.path
        # The standard's prose has POST for this one, and both are served.
        assert verb.upper() == ("GET" if method.name == "SubscribeToTask" else operation.verb)


OURS = "import a2a_grpc.types as ours, a2a_grpc.types.v03"
THEIRS = "import a2a.types as theirs, a2a.compat.v0_3.a2a_v0_3_pb2"
EXCHANGE = """
mine = ours.Task(id="t", metadata={"a": 1})
mine.status.timestamp.FromSeconds(1)
other = theirs.Task.FromString(mine.SerializeToString())
assert (other.metadata, other.status.timestamp) == (mine.metadata, mine.status.timestamp)
print(ours.Task(id=other.id, metadata=other.metadata).id)
"""


@pytest.mark.parametrize("imports", [(OURS, THEIRS), (THEIRS, OURS)], ids=["ours-first", "theirs-first"])
def test_our_types_and_the_sdks_import_together_and_share_the_well_known_types(imports):
    done = subprocess.run([sys.executable, "-c", "\n".join((*imports, EXCHANGE))], capture_output=True, text=True)
    assert done.stdout == "t\n", done.stderr
