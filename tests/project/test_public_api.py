"""Pins what programs may rely on. A line of public_api.txt may be added to, but never changed or removed."""

import ast
import dataclasses
import inspect

import typer

import a2a_grpc
import a2a_grpc_bridge
from a2a_grpc import errors, testing, types
from a2a_grpc.demo import demo
from a2a_grpc.service import OPERATIONS
from a2a_grpc_bridge.cli import app
from a2a_grpc_bridge.settings import Settings
from tests.support.processes import ROOT

# The engine makes these, and users only receive them.
NOT_CONSTRUCTED = {"Turn", "ArtifactWriter", "Client", "BlockingClient", "Stream", "Result", "Update", "Server"}
# Between the engine and its agents, or between a transport and its peer.
INTERNAL = {
    "Agent": {"admit", "admit_answer", "run", "names", "name_for", "extended", "canceled", "resumer"},
    "A2AError": {"wire_details", "typed", "symptom"},
    "Call": {"proof", "operation"},
}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...)
        for p in parameters
        if p.name != "self" and not p.name.startswith("_")
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def assigned_in(kind):
    """The attributes that a class's own methods set."""
    nodes = ast.walk(ast.parse(inspect.getsource(kind)))
    stores = [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    return [node.attr for node in stores if getattr(node.value, "id", "") == "self"]


def python_names():
    for module in (a2a_grpc, testing, a2a_grpc_bridge):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path if name in (*NOT_CONSTRUCTED, "A2AService") else f"{path}{signature(thing)}"
            if inspect.isclass(thing):
                fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
                inherited = {*dir(Exception), *INTERNAL.get(name, ())}
                assigned = assigned_in(thing)
                for member in {*dir(thing), *fields, *assigned, *inspect.get_annotations(thing)} - inherited:
                    if not member.startswith("_"):
                        method = getattr(thing, member, None)
                        yield f"{path}.{member}{signature(method) if inspect.isfunction(method) else ''}"
    for name, kind in vars(errors).items():
        if inspect.isclass(kind) and issubclass(kind, errors.A2AError):
            yield f"a2a_grpc.errors.{name} {kind.code} {kind.status} {kind.http_status} {kind.reason}"
    yield f"a2a_grpc.errors.{errors.SetupError.__name__}"
    mounted = inspect.signature(a2a_grpc_bridge.asgi_app).return_annotation
    yield from (f"a2a_grpc_bridge.asgi_app().{member}" for member in dir(mounted) if not member.startswith("_"))


def vocabulary():
    """The protos pin each message's fields; this pins what Python calls the messages and values."""
    schema = types.DESCRIPTOR
    values = [value.name for enum in schema.enum_types_by_name.values() for value in enum.values]
    for name in (*schema.message_types_by_name, *schema.enum_types_by_name, *values, "DESCRIPTOR"):
        assert hasattr(types, name)
        yield f"a2a_grpc.types.{name}"
    yield f"a2a_grpc.demo.demo {type(demo).__name__} {demo.card.name}"


def commands(command, path):
    yield path
    for parameter in command.params:
        yield from (f"{path} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts) if flag.startswith("-"))
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{path} {name}")


def surface():
    routes = (f"route {operation.verb} {operation.path} {name}" for name, operation in OPERATIONS.items())
    options = (f"option {name}" for name in Settings.model_fields)
    return sorted(
        {*python_names(), *vocabulary(), *commands(typer.main.get_command(app), "a2a-grpc"), *routes, *options}
    )


def test_the_public_surface_is_exactly_the_pinned_one():
    assert surface() == (ROOT / "tests/public_api.txt").read_text().splitlines()
