"""The process's limit on open files, which every connection counts against."""

import logging
import sys
from contextlib import suppress

from a2a_grpc.limits import Limits

logger = logging.getLogger("a2a_grpc")
# Where the hard limit is "unlimited", the kernel still has one. These are Linux's usual one, and macOS's.
_KERNEL_LIMITS = (1_048_576, 10_240)


def raise_open_files(limits: Limits) -> None:
    """Raises the soft limit as far as it goes, and warns if one caller's streams could use all of it."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return
    for wanted in _KERNEL_LIMITS if hard == resource.RLIM_INFINITY else (hard,):
        if wanted > soft:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                soft = wanted
    if soft <= limits.max_streams:
        logger.warning(
            "this process may open %d files, too few for max_streams (%d) if each stream has its own connection: "
            "raise the hard limit (ulimit -Hn), or lower max_streams",
            soft,
            limits.max_streams,
        )
