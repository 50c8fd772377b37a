"""What is known of an agent that has been found. It follows what the agent's client goes on to learn."""

from dataclasses import dataclass, field

from a2a_grpc import service as s
from a2a_grpc import types as t
from a2a_grpc.errors import A2AError
from a2a_grpc.generations import Generation
from a2a_grpc.transport.file_form import DESCRIPTIONS
from a2a_grpc_bridge import codec
from a2a_grpc_bridge.remote.bindings.base import Link
from a2a_grpc_bridge.remote.finding.probing import Probed, Standing
from a2a_grpc_bridge.remote.forms.client import FormClient
from a2a_grpc_bridge.remote.forms.form import Form
from a2a_grpc_bridge.remote.habits import Habits

_UNCONFIRMED = {
    Standing.TURNED_AWAY: "it turns probes away, as for want of credentials",
    Standing.ALIVE: "it takes calls, but answers no read of a task as an A2A agent would",
    Standing.POSSIBLE: "nothing at its address answers a read of a task",
}


@dataclass
class Found:
    card: t.AgentCard
    client: FormClient
    """It is not repaired."""
    probed: Probed
    link: Link
    problems: list[str] = field(default_factory=list)
    document: codec.Json | None = None
    """The card as the agent served it."""
    probe_error: A2AError | None = None
    """The answer to this look's probe. `probed` may be that of an earlier look, which showed more."""
    _habits: Habits | None = field(default=None, repr=False)
    _form_of_habits: Form | None = field(default=None, repr=False)

    @property
    def confirmed(self) -> bool:
        """The agent has answered a probe or a call. Until then, the card is taken at its word."""
        return self.probed.standing is Standing.CONFIRMED or self.client.has_worked(*s.SENDS, s.GET)

    @property
    def dialect(self) -> str:
        return self.client.form.dialect.name

    @property
    def binding(self) -> str:
        return self.client.form.dialect.binding

    @property
    def generation(self) -> Generation:
        return self.client.form.dialect.generation

    @property
    def address(self) -> str:
        return str(self.client.form.endpoint.url)

    @property
    def tenant(self) -> str:
        return self.client.form.tenant

    @property
    def habits(self) -> Habits:
        form = self.client.form
        streams = self.card.capabilities.streaming
        reads = not self.probed.lacks_reads or self.client.has_worked(s.GET)
        known = self._habits
        if known and self._form_of_habits is form and known.streams == streams and known.reads == reads:
            return known
        self._form_of_habits = form
        self._habits = Habits(
            trusted=is_trusted(self.probed) and form == self.probed.forms[0],
            streams=streams,
            reads=reads,
            names_tasks=form.dialect.generation.caller_names_tasks,
            stream_only=form.dialect.stream_only and streams,
            noticed=self.link.noticed,
        )
        return self._habits

    @property
    def doubt(self) -> str:
        """Why the agent is not confirmed, if it is not."""
        return "" if self.confirmed else _UNCONFIRMED[self.probed.standing]

    @property
    def evidence(self) -> list[str]:
        """What the agent has shown."""
        form = self.probed.forms[0]
        shown = []
        if self.probed.standing is Standing.CONFIRMED:
            manner = ", exactly as 1.0 says" if is_trusted(self.probed) else ""
            shown.append(f"it answers {form.wire.name_of(s.GET)} for a task that does not exist{manner}")
        shown += [f"it takes {name}" for name in map(self.client.proven_name, s.SENDS) if name]
        if self.client.form.dialect.guesses_files and self.link.files.is_proven:
            shown.append("it holds files as their own bytes")
        return shown

    @property
    def guesses(self) -> list[str]:
        """What is assumed of it."""
        guesses = []
        if not self.confirmed:
            guesses.append(f"the dialect and the address go by its card: {self.doubt}")
        elif not self.client.has_worked(*s.SENDS):
            guesses += self.probed.guesses
        files = self.link.files
        if self.client.form.dialect.guesses_files and files.is_guess:
            guesses.append(f"files as {DESCRIPTIONS[files.form]} are a guess; --upstream-file-bytes settles it")
        return guesses

    def remember_context(self, task_id: str, context_id: str) -> None:
        """For a task that began before this process did, in case the agent finds it only by both ids."""
        self.client.contexts.remember(task_id, context_id)


def is_trusted(probed: Probed) -> bool:
    """Whether it answered the probe exactly as 1.0 says."""
    answer = probed.answer
    is_exact = answer.error is not None and answer.error.typed and not answer.needs_context
    return probed.standing is Standing.CONFIRMED and is_exact and probed.forms[0].dialect.generation.types_errors
