"""What the TypeScript, Java and Rust clients need to give each skill a method."""

from collections.abc import Callable, Collection
from typing import Any

from a2a_grpc.skills.protobuf.contract import Contract
from a2a_grpc.stubs.language import free_names


def wrapper_names(
    service: Contract, spell: Callable[[str], str], taken: Collection[str], suffix: str
) -> dict[str, str]:
    """The client's method for each of the service's, by the name of that."""
    names = [name for method in service.methods for name in (method.name, method.stream_name)]
    return dict(zip(names, free_names([spell(name) for name in names], taken, suffix), strict=True))


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)
