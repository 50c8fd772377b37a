"""The process's own memory, as the system sees it."""

import asyncio
import ctypes
import gc
import mmap
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from a2a_grpc.budget import Budget

WORTH_RETURNING = 16 * 1024 * 1024
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
# The size from which a block has its own mapping. Left to itself, glibc raises it to the first of these.
_ROOMY_BLOCK = 32 * 1024 * 1024
_TIGHT_BLOCK = 1024 * 1024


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


def share_one_heap() -> None:
    """glibc gives each thread a heap that it trims only in part, and gRPC's threads fill theirs with messages.

    Call this before they start.
    """
    if _mallopt:
        _mallopt(_M_ARENA_MAX, 1)


class _Heap:
    """Large blocks are quickest to reuse from the heap, but leave holes there that can double the process's size."""

    def __init__(self) -> None:
        self.is_tight = False
        """The budget is crowded, so memory is worth more than time."""

    def tighten(self) -> None:
        if not self.is_tight:
            self.is_tight = True
            _map_blocks_from(_TIGHT_BLOCK)

    def relax(self) -> None:
        if self.is_tight:
            self.is_tight = False
            _map_blocks_from(_ROOMY_BLOCK)
            gc.collect()  # Calls that broke off leave cycles in libraries, and an idle process never collects them.
            return_freed_memory()


HEAP = _Heap()


def _map_blocks_from(size: int) -> None:
    if _mallopt:
        _mallopt(_M_MMAP_THRESHOLD, size)
        _mallopt(_M_TRIM_THRESHOLD, max(2 * size, WORTH_RETURNING))


async def return_memory_after_bursts(budget: Budget) -> None:
    """While the budget is crowded, large blocks go back at once. The rest does when the burst is over."""
    budget.on_crowded = HEAP.tighten
    returned_at = budget.released
    while True:
        before = budget.released
        await asyncio.sleep(1)
        is_quiet = budget.released - before < WORTH_RETURNING
        if is_quiet and budget.released - returned_at >= WORTH_RETURNING:
            returned_at = budget.released
            return_freed_memory()
        if is_quiet and not budget.is_crowded:
            HEAP.relax()
