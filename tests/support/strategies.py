"""Hypothesis strategies for any A2A message, made from its descriptor."""

from functools import cache

from google.protobuf import message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.struct_pb2 import Struct, Value
from google.protobuf.timestamp_pb2 import Timestamp
from hypothesis import strategies as st

from a2a_grpc.types.descriptors import is_repeated

TEXT = st.text(max_size=6)
NUMBERS = st.integers(-(2**53), 2**53) | st.floats(allow_nan=False, allow_infinity=False)
JSON = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT | st.just("value"), inner, max_size=2),
    max_leaves=4,
)


def struct_of(members):
    struct = Struct()
    struct.update(members)
    return struct


def value_of(data):
    value = Value()
    value.CopyFrom(struct_of({"v": data}).fields["v"])
    return value


_NANOS = st.sampled_from([0, 1, 1000, 120_000_000]) | st.integers(0, 999_999_999)
_KNOWN = {
    "Struct": st.dictionaries(TEXT, JSON, max_size=2).map(struct_of),
    "Value": JSON.map(value_of),
    "Timestamp": st.builds(Timestamp, seconds=st.integers(-62135596800, 253402300799), nanos=_NANOS),
}
_SCALARS = {
    FieldDescriptor.TYPE_STRING: TEXT,
    FieldDescriptor.TYPE_BOOL: st.booleans(),
    FieldDescriptor.TYPE_INT32: st.integers(-(2**31), 2**31 - 1),
    FieldDescriptor.TYPE_BYTES: st.binary(max_size=8),
}


def _one(field):
    if field.enum_type:
        return st.sampled_from(list(field.enum_type.values_by_number))
    if field.message_type:
        name = field.message_type.name
        return _KNOWN[name] if name in _KNOWN else messages(message_factory.GetMessageClass(field.message_type))
    return _SCALARS[field.type]


def _field(field):
    if field.message_type and field.message_type.GetOptions().map_entry:
        return st.dictionaries(TEXT, _one(field.message_type.fields_by_name["value"]), max_size=2)
    return st.lists(_one(field), max_size=2) if is_repeated(field) else _one(field)


@cache
def messages(kind):
    """Any message of a class. Each field is there or not, and each choice has one of its members."""
    choices = [oneof.fields for oneof in kind.DESCRIPTOR.oneofs if len(oneof.fields) > 1]
    chosen = [st.one_of([st.fixed_dictionaries({f.name: _field(f)}) for f in fields]) for fields in choices]
    free = {f.name: _field(f) for f in kind.DESCRIPTOR.fields if not any(f in fields for fields in choices)}
    pieces = st.tuples(st.fixed_dictionaries({}, optional=free), *chosen)
    return pieces.map(lambda drawn: kind(**{name: value for piece in drawn for name, value in piece.items()}))


def within(message):
    """A message and every A2A message inside it."""
    yield message
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.full_name.startswith("google."):
            for item in value.values() if hasattr(value, "values") else value if is_repeated(field) else [value]:
                if not isinstance(item, str):
                    yield from within(item)
