"""Files that people give us."""

from pathlib import Path

from a2a_grpc.errors import SetupError


def read_text(path: Path, what: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SetupError(f"cannot read {what} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"{what} {path} is not UTF-8 text; save it as UTF-8") from None
