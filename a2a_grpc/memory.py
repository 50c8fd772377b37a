"""The process's own memory, as the system sees it."""

import asyncio
import ctypes
import mmap
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from a2a_grpc.budget import Budget

WORTH_RETURNING = 16 * 1024 * 1024
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def resident_bytes() -> int:
    """Linux alone tells it this way. Elsewhere it is 0."""
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    return 0


@cache
def allowed_bytes() -> int:
    """The most that this process's container, or `ulimit -v`, lets it have."""
    allowed = [sys.maxsize]
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # With no limit it says "max".
            allowed.append(int(Path(path).read_bytes()))
    if sys.platform == "linux":
        import resource

        address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
        if address_space != resource.RLIM_INFINITY:
            allowed.append(address_space)
    return min(allowed)


def return_freed_memory() -> None:
    """glibc keeps much of what is freed in small pieces. This hands it back to the system."""
    if _malloc_trim:
        _malloc_trim(0)


async def return_memory_after_bursts(budget: Budget) -> None:
    returned_at = budget.released
    while True:
        before = budget.released
        await asyncio.sleep(1)
        is_quiet = budget.released - before < WORTH_RETURNING
        if is_quiet and budget.released - returned_at >= WORTH_RETURNING:
            returned_at = budget.released
            return_freed_memory()
