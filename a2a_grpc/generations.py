"""The generations of A2A, and how they differ. Code asks for the property that it means, never for the version."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True, kw_only=True)
class Generation:
    version: str
    extension_header: str
    states_version: bool
    """Requests carry `A2A-Version`."""
    types_errors: bool
    """An error's data is a list of typed details, which begins with an ErrorInfo."""
    has_tenants: bool
    lists_tasks: bool
    lists_interfaces: bool
    """Its card has `supportedInterfaces`, and not one `url`."""
    marks_final: bool
    """A stream ends with a status update that says so, and not just by closing."""
    pushes_events: bool
    """A webhook gets each event. Otherwise it gets the whole task, whenever the status changes."""
    names_webhooks: bool
    """A webhook is read back by its own id. Otherwise callers expect to find it under its task's."""
    caller_names_tasks: bool = False
    """The caller chooses a task's id, and messages and artifacts have none."""
    work_needs_stream: bool = False
    """Its main SDK stops a turn when the stream that began it drops, and then shows it as working for ever."""


V1_0 = Generation(
    version="1.0",
    extension_header="a2a-extensions",
    states_version=True,
    types_errors=True,
    has_tenants=True,
    lists_tasks=True,
    lists_interfaces=True,
    marks_final=False,
    pushes_events=True,
    names_webhooks=True,
)
V0_3 = Generation(
    version="0.3",
    extension_header="x-a2a-extensions",
    states_version=False,
    types_errors=False,
    has_tenants=False,
    lists_tasks=False,
    lists_interfaces=False,
    marks_final=True,
    pushes_events=False,
    names_webhooks=False,
)
V0_2 = replace(V0_3, version="0.2", work_needs_stream=True)
V0_1 = replace(V0_3, version="0.1", caller_names_tasks=True)

GENERATIONS = {generation.version: generation for generation in (V1_0, V0_3, V0_2, V0_1)}
"""By version, newest first."""
