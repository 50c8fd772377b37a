"""TypeScript: protoc-gen-es, from npm, for Connect's transports."""

from a2a_grpc.stubs.job import Job
from a2a_grpc.stubs.language import Language, Naming
from a2a_grpc.stubs.languages import typescript_source as source
from a2a_grpc.stubs.languages.source import wrapper_names

# The generators, and the runtimes that their output needs. The tests build the project with these.
VERSIONS = {
    # The last of each that supports Node 20.
    "protobuf_es": "2.13.0",
    "connect_es": "2.1.2",
    "esbuild": "0.28.2",
    "typescript": "7.0.2",
}
_NODE = "Node.js 20 or newer, with npm, from https://nodejs.org"
# What a Client has already. With a `then`, it would be taken for a promise.
_MEMBERS = """
    answer cancel get send stream streamAnswer stub tenant transport watch
    constructor hasOwnProperty isPrototypeOf propertyIsEnumerable then toLocaleString
"""


def generate(job: Job) -> None:
    pin = f"@bufbuild/protoc-gen-es@{VERSIONS['protobuf_es']}"
    home = job.generator([pin], lambda home: job.run("npm", "install", "--prefix", home, pin, cwd=home))
    protos = job.stage()
    job.render("error-details", protos)
    plugin = home / "node_modules/@bufbuild/protoc-gen-es/bin/protoc-gen-es"
    folders = [protos, job.stage_service()] if job.service else [protos]
    for folder in folders:
        job.generate(folder, "src/gen", ["target=ts", "import_extension=js"], ["node", plugin])
    job.render("typescript-stubs", job.project)


def _values(job: Job) -> dict[str, object]:
    sample = job.sample
    if job.service is None or sample is None:
        return {}
    literals = source.Literals()
    return {
        "source": source,
        "module": job.service.file_name.removesuffix(".proto") + "_pb.js",
        "wrappers": wrapper_names(job.service, source.method_name, _MEMBERS.split(), "Skill"),
        "literal": literals.message(sample),
        "literals": literals,
    }


LANGUAGE = Language(
    generate,
    commands=("npm install", "npm run build", "node dist/example.js 127.0.0.1:50051"),
    skill_command="node dist/skill.js 127.0.0.1:50051",
    values=_values,
    versions=VERSIONS,
    naming=Naming("a2a-stubs", r"(@[a-z0-9][a-z0-9._-]*/)?[a-z0-9][a-z0-9._-]*", "@acme/a2a"),
    toolchain={"node": _NODE, "npm": _NODE},
    dependencies=(
        f"@bufbuild/protobuf@{VERSIONS['protobuf_es']}",
        f"@connectrpc/connect@{VERSIONS['connect_es']}",
        f"@connectrpc/connect-node@{VERSIONS['connect_es']}",
    ),
)
