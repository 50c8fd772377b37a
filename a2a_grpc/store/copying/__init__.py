"""Copies a stopped server's store, between SQLite and PostgreSQL in any direction.

Rows travel in the neutral form of `tables.py`. The target is read back and compared before it is committed, so it
ends up either whole or as it was. The source is never changed, and may be of format 1.
"""

from a2a_grpc.store.copying.transfer import Copied, Progress, copy_store

__all__ = ["Copied", "Progress", "copy_store"]
