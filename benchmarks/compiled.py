"""The peers that are written in Go and Rust. Each is built once, into the user's cache."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.calls import expect

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "a2a-grpc-bench")


@dataclass(frozen=True, kw_only=True)
class Compiled:
    folder: str
    """Its sources, in `peers/`."""
    command: tuple[str, ...]
    product: Path
    """What the command makes, from the folder in which it runs."""
    builds_in_ci: bool

    @property
    def sources(self) -> list[Path]:
        return sorted(path for path in (Path(__file__).parent / "peers" / self.folder).iterdir() if path.is_file())

    @property
    def program(self) -> Path:
        """It is named after its sources, so that a change to them builds it again."""
        digest = hashlib.sha256(b"".join(source.read_bytes() for source in self.sources))
        return CACHE / f"{self.folder}-{digest.hexdigest()[:12]}"

    def why_missing(self, may_build: bool) -> str | None:
        """Builds the program if need be. Returns None once it is there."""
        if self.program.exists():
            return None
        if not may_build:
            return "`--quick` does not build it"
        if os.environ.get("CI") and not self.builds_in_ci:
            return "it is not built in CI"
        if not shutil.which(self.command[0]):
            return f"`{self.command[0]}` is not installed"
        self._build()
        return None

    def _build(self) -> None:
        print(f"Building {self.program}\n", flush=True)
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            for source in self.sources:
                shutil.copy(source, folder)
            built = subprocess.run(self.command, cwd=folder, capture_output=True, text=True)
            expect(built.returncode == 0, f"{' '.join(self.command)} failed:\n{built.stderr[-4000:]}")
            Path(folder, self.product).replace(self.program)


GO_PEER = Compiled(
    folder="go", command=("go", "build", "-mod=mod", "-buildvcs=false", "."), product=Path("peer"), builds_in_ci=True
)
RUST_PEER = Compiled(
    folder="rust",
    command=("cargo", "build", "--release", "--target-dir", "target"),
    product=Path("target/release/peer"),
    builds_in_ci=False,
)
