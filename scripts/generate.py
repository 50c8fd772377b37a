"""Regenerates a2a_grpc/types from proto/. With --check, fails if it is out of date."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
TYPES = ROOT / "a2a_grpc" / "types"


def buf(*arguments: str) -> bytes:
    return subprocess.run(["buf", *arguments], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout


def generated() -> dict[Path, bytes]:
    with tempfile.TemporaryDirectory() as out:
        buf(
            "generate",
            "--template",
            json.dumps({"version": "v2", "plugins": [{"local": "protoc-gen-mypy", "out": out}]}),
        )
        admin = Path(out, "a2agrpc/admin/v1/admin_pb2.pyi").read_bytes()
        return {
            TYPES / "__init__.pyi": Path(out, "lf/a2a/v1/a2a_pb2.pyi").read_bytes(),
            TYPES / "v03.pyi": Path(out, "a2a/v1/a2a_pb2.pyi").read_bytes(),
            TYPES / "admin.pyi": admin.replace(b"from lf.a2a.v1 import a2a_pb2", b"from a2a_grpc import types"),
            TYPES / "schema.binpb": buf(
                "build", "--as-file-descriptor-set", "--exclude-imports", "--exclude-source-info", "-o", "-"
            ),
        }


if __name__ == "__main__":
    for path, content in generated().items():
        if "--check" not in sys.argv:
            path.write_bytes(content)
        elif path.read_bytes() != content:
            sys.exit(f"{path.relative_to(ROOT)} differs from proto/; run `make generate`")
