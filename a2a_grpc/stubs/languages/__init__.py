"""The table of languages. Each has a module here, and a folder of its name in `templates/`."""

from a2a_grpc.stubs.languages import go, java, proto, python, rust, typescript

LANGUAGES = {
    "python": python.LANGUAGE,
    "go": go.LANGUAGE,
    "typescript": typescript.LANGUAGE,
    "java": java.LANGUAGE,
    "rust": rust.LANGUAGE,
    "proto": proto.LANGUAGE,
}
