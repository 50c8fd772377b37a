"""Puts generated files in the user's folder without harming anything of theirs.

A record in the folder holds the hash of each file that we wrote. One that still matches is ours to
replace; any other, edited or never ours, is the user's.
"""

import hashlib
import os
from collections.abc import Mapping, Set
from pathlib import Path

from a2a_grpc.errors import SetupError

RECORD = ".a2a-grpc-stubs"


def read(folder: Path) -> dict[Path, bytes]:
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def check_folder(folder: Path) -> None:
    for path in (folder, *folder.parents):
        if os.path.lexists(path) and not path.is_dir():
            raise SetupError(f"{path} is in the way: a folder has to go there")


def place(files: Mapping[Path, bytes], out: Path, *, stub_folders: Set[Path], unwanted: Set[Path], force: bool) -> None:
    """Writes every file or, if something of the user's is in the way, none.

    Files of ours from an earlier run go if they are `unwanted`, or lie in `stub_folders`.
    """
    record = _recorded(out)
    # An empty file such as __init__.py only has to exist, so the user's own will do.
    wanted = {name: content for name, content in files.items() if content or not (out / name).is_file()}
    digests = {name: _digest(content) for name, content in wanted.items()}

    def ours(name: Path) -> bool:
        path = out / name
        known = (record.get(name), digests.get(name))
        return path.is_file() and not path.is_symlink() and _digest(path.read_bytes()) in known

    for name in wanted:
        check_folder((out / name).parent)
        if (out / name).is_dir():
            raise SetupError(f"{out / name} is in the way: a file has to go there")
    theirs = sorted(name.as_posix() for name in wanted if os.path.lexists(out / name) and not ours(name))
    if theirs and not force:
        listed = ", ".join(theirs[:3]) + (f" and {len(theirs) - 3} more" if theirs[3:] else "")
        raise SetupError(
            f"{out} has {listed}, which this command did not write or which changed since; "
            "nothing was written, and --force overwrites"
        )

    # Java has a file for each message, and those of another protocol version would not compile.
    outdated = [name for name in record if name.parent in stub_folders or name in unwanted]
    for name in set(outdated) - files.keys():
        if ours(name):
            (out / name).unlink()
        del record[name]
    lines = (f"{digest}  {name.as_posix()}\n" for name, digest in sorted((record | digests).items()))
    for name, content in {**wanted, Path(RECORD): "".join(lines).encode()}.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).unlink(missing_ok=True)  # Replaces a link instead of writing through it.
        (out / name).write_bytes(content)


def _recorded(out: Path) -> dict[Path, str]:
    lines = (out / RECORD).read_text("utf-8", "replace").splitlines() if (out / RECORD).exists() else []
    return {Path(name): digest for digest, _, name in (line.partition("  ") for line in lines) if name}


def _digest(content: bytes) -> str:
    # Git on Windows changes line ends, which is no edit.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()
