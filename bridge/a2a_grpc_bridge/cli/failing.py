"""A server that logs in JSON says in JSON why it cannot start, as its reader is a program."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer

from a2a_grpc.errors import A2AError, SetupError
from a2a_grpc_bridge.observe.logs import configure_logging
from a2a_grpc_bridge.settings import asks_for_json_logs


@contextmanager
def errors_as_logs(config: Path | None, options: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except typer.Exit:
        raise
    except Exception as error:
        if not asks_for_json_logs(config, options):
            raise
        configure_logging("error", "json", force=True)
        is_expected = isinstance(error, SetupError | A2AError)
        logging.getLogger("a2a_grpc").error("%s", error, exc_info=not is_expected)
        raise typer.Exit(2 if isinstance(error, SetupError) else 1) from None
