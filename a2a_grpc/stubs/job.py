"""One run of the command: what was asked for, and the tools to make it with."""

import hashlib
import json
import os
import shutil
import subprocess
import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import filelock
import jinja2
from google.protobuf.message import Message

from a2a_grpc.errors import SetupError
from a2a_grpc.limits import Limits
from a2a_grpc.skills.protobuf import proto_file, samples
from a2a_grpc.skills.protobuf.contract import Contract
from a2a_grpc.stubs.error_rows import ERROR_ROWS

HERE = Path(__file__).parent
TEMPLATES = HERE / "templates"
# A wheel carries a copy of proto/; an editable install reads the checkout's.
PROTO = HERE / "proto" if (HERE / "proto").is_dir() else HERE.parents[1] / "proto"
EXE = ".exe" if os.name == "nt" else ""


@dataclass(frozen=True)
class Protocol:
    version: str
    tag: str
    proto_package: str
    is_current: bool
    """Its messages are 1.0's, which the examples spell differently from 0.3's."""

    @property
    def file(self) -> str:
        return self.proto_package.replace(".", "/") + "/a2a.proto"


PROTOCOLS = {
    "1.0": Protocol("1.0", "v1", "lf.a2a.v1", is_current=True),
    "0.3": Protocol("0.3", "v03", "a2a.v1", is_current=False),
}


@dataclass(frozen=True)
class Job:
    language: str
    protocol: Protocol
    package: str
    work: Path
    cache: Path
    say: Callable[[str], None]
    versions: Mapping[str, str]
    service: Contract | None = None
    """The agent's typed service, if a card gave one."""
    blank: set[Path] = field(default_factory=set)
    """The files whose template came out blank."""

    @property
    def project(self) -> Path:
        """Where the output grows. The user's folder is not touched until all of it exists."""
        return self.work / "project"

    def stage(self, text: str | None = None, name: str | None = None) -> Path:
        """Makes a folder that holds just the chosen proto, or this variant of it."""
        write(self.work / "proto" / (name or self.protocol.file), text or self.source())
        return self.work / "proto"

    def stage_service(self, options: Mapping[str, str | bool] | None = None) -> Path:
        """Makes a folder that holds just the typed service's proto, with these file options."""
        assert self.service
        write(self.work / "service" / self.service.file_name, proto_file.text(self.service, options=options or {}))
        return self.work / "service"

    @cached_property
    def sample(self) -> Message | None:
        """A valid input for the first skill."""
        return samples.sample(self.service, self.service.methods[0]) if self.service else None

    def source(self) -> str:
        return (PROTO / self.protocol.file).read_text("utf-8")

    def render(self, folder: str, into: Path, /, **more: object) -> None:
        """Fills in a folder of templates, the names of its files included. One that comes out blank is left out."""
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(TEMPLATES),
            undefined=jinja2.StrictUndefined,
            keep_trailing_newline=True,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        values = {
            "package": self.package,
            "protocol": self.protocol,
            "v1": self.protocol.is_current,
            "versions": self.versions,
            "max_message_size": Limits().max_message_size,
            "errors": ERROR_ROWS,
            "service": self.service,
            "sample": self.sample,
            **more,
        }
        root = TEMPLATES / folder
        for template in root.rglob("*.j2"):
            name = template.relative_to(root).with_suffix("").as_posix()
            text = environment.from_string(template.read_text("utf-8")).render(values)
            path = into / name.replace("PACKAGE", self.package.replace(".", "/"))
            if text.strip():
                write(path, text)
            else:
                self.blank.add(path)

    def generator(self, pins: list[str], install: Callable[[Path], None]) -> Path:
        """The cache folder that holds these pinned tools, which `install` fills on first use."""
        key = hashlib.sha256(repr([pins, sysconfig.get_platform()]).encode()).hexdigest()[:12]
        home = self.cache / f"{self.language}-{key}"
        if not (home / "complete").exists():
            self.cache.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{home}.lock"):
                if not (home / "complete").exists():
                    self.say(f"Installing the {self.language} generator into {home}")
                    shutil.rmtree(home, ignore_errors=True)  # What an interrupted run left.
                    home.mkdir()
                    install(home)
                    (home / "complete").touch()
        return home

    def generate(self, protos: Path, out: str, options: list[str], *plugins: list[str | Path]) -> None:
        """Runs protoc plugins, each given as its command, on a folder of protos."""
        template = {
            "version": "v2",
            "plugins": [
                {"local": [str(word) for word in plugin], "out": f"{self.project.name}/{out}", "opt": options}
                for plugin in plugins
            ],
        }
        self.buf("generate", protos.name, "--template", json.dumps(template))

    def buf(self, *arguments: str | Path) -> None:
        # The environment that we are installed in need not be on PATH.
        folders = [sysconfig.get_path("scripts"), os.environ.get("PATH", "")]
        buf = shutil.which("buf", path=os.pathsep.join(folders))
        if not buf:
            raise SetupError("stub generation needs buf: install a2a-grpc with its `stubs` extra")
        self.run(buf, *arguments)

    def run(self, program: str | Path, *arguments: str | Path, cwd: Path | None = None, **env: str) -> None:
        command = [shutil.which(str(program)) or str(program), *map(str, arguments)]
        result = subprocess.run(
            command,
            cwd=cwd or self.work,
            env=os.environ | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        if result.returncode:
            log = self.cache / f"{self.language}-failure.log"
            write(log, f"{' '.join(command)}\n{result.stdout}")
            raise SetupError(f"{Path(program).name} failed: {_cause(result.stdout)} (full output in {log})")


def _cause(output: str) -> str:
    """The line most likely to say why: tools that label their errors follow them with advice."""
    lines = [line.strip() for line in output.splitlines() if line.strip()] or ["no output"]
    labelled = (line for line in lines if line.lower().lstrip("[").startswith(("error", "npm error")))
    return next(labelled, lines[-1])[:300]


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8", newline="\n")
