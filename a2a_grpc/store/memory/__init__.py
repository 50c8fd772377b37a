"""A store that lasts as long as the process."""

from a2a_grpc.store.memory.store import MemoryStore

__all__ = ["MemoryStore"]
