"""One command's use of the network: its connections, its questions about hosts, and notes for the model."""

import asyncio
import contextvars
import re
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from hermes_gateway.system.tasks import TaskSet
from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.policy.hosts import allowed_networks, host_concern, host_grant
from hermes_gateway.tools.sandbox.network import outbound
from hermes_gateway.tools.sandbox.network.destination import Destination
from hermes_gateway.tools.sandbox.network.environment import proxy_environment
from hermes_gateway.tools.sandbox.network.proxy import ProxyConnection, turn_away
from hermes_gateway.tools.sandbox.network.refusal import Refusal

MAX_QUESTIONS = 10
MAX_NOTES = 12
MAX_CONNECTIONS = 128
_COMMAND_CHARS = 500


class NetworkAccess:
    """What the executor needs to run one command in its conversation's network."""

    def __init__(
        self,
        context: ToolContext,
        command: str,
        argv: Sequence[str],
        address: str,
        detach: Callable[[], None],
    ) -> None:
        self._context, self._command = context, _shortened(command)
        self._detach: Callable[[], None] | None = detach
        self._allowed = allowed_networks(context.settings.web.allowed_addresses)
        #: What goes before bwrap, which must then leave the network as it is.
        self.argv = argv
        #: What to add to the command's environment.
        self.env = proxy_environment(address, self._allowed, context)
        #: Sentences for the model. They are complete once `settled` has returned.
        self.notes: list[str] = []
        self._task_context = contextvars.copy_context()
        self._connections, self._checks = TaskSet(), TaskSet()
        #: The checks that are under way, and those that ended in a refusal, by grant.
        self._verdicts: dict[str, asyncio.Task[str | None]] = {}
        #: The grants that held when they were last seen, and those that count against `MAX_QUESTIONS`.
        self._granted, self._questioned = set(context.allowed), set[str]()
        #: The grants that a person has really been asked for.
        self._asked: set[str] = set()
        self._open_checks = 0
        self._asking_since = self._seconds_asked = 0.0

    @property
    def connections(self) -> int:
        return len(self._connections)

    @property
    def seconds_asking(self) -> float:
        """How long the command has waited for answers so far, with a question that is still open."""
        return self._seconds_asked + (time.monotonic() - self._asking_since if self._open_checks else 0)

    async def settled(self) -> None:
        """Wait until no question of this command's is open."""
        while self._checks:
            await self._checks.wait()

    async def release(self) -> None:
        """Close the command's connections and questions. It may be called more than once."""
        if detach := self._detach:
            self._detach = None
            detach()
        self._connections.cancel()
        await self._checks.close()
        await self._connections.wait()

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, room: int) -> None:
        """Serve a new connection. `room` is how many more all commands together may have."""
        if room <= 0 or self.connections >= MAX_CONNECTIONS:
            self.note(reason := "Too many connections are open through the proxy. Use fewer at a time.")
            turn_away(writer, Refusal(503, reason))
            return
        serving = ProxyConnection(reader, writer, self).serve()
        task = self._connections.start(serving, context=self._task_context.copy())
        task.add_done_callback(lambda _: writer.transport.abort())

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < MAX_NOTES:
            self.notes.append(text)

    async def open(self, to: Destination, tunnel: bool, client: ProxyConnection) -> outbound.Outbound:
        # Nothing is looked up before the answer, because a name alone can carry a secret out.
        outbound.check_without_lookup(to.host, self._allowed)
        grant = host_grant(to.host, to.port)
        check = self._verdicts.get(grant) or self._start_check(to, grant)
        # Other connections share the check, and its question outlasts a client that gives up.
        if refusal := await asyncio.shield(check):
            raise Refusal(403, refusal)
        if grant in self._asked and client.has_hung_up:
            # The request is not sent late, or it would take effect twice when the command is run again.
            raise Refusal(
                504,
                f"{grant.removeprefix('host:')} is now allowed, but a connection to it was given up while "
                "the user was being asked. If the command failed because of that, run it again.",
            )
        return await outbound.connect(to, self._allowed, tunnel)

    def _start_check(self, to: Destination, grant: str) -> asyncio.Task[str | None]:
        self._asked.discard(grant)
        if grant not in self._granted:
            if len(self._questioned) >= MAX_QUESTIONS:
                raise Refusal(
                    403, f"One command may ask about {MAX_QUESTIONS} new hosts, so any more were refused."
                )
            self._questioned.add(grant)
        self._verdicts[grant] = check = self._checks.start(self._check(to, grant))
        return check

    async def _check(self, to: Destination, grant: str) -> str | None:
        """Return why the host may not be reached, or None if it may."""
        name = grant.removeprefix("host:")

        async def record_question() -> str:
            self._asked.add(grant)
            return ""

        concern = host_concern(
            to.host, to.port, self._command or name, f"the command wants to connect to `{name}`"
        )
        if not self._open_checks:
            self._asking_since = time.monotonic()
        self._open_checks += 1
        try:
            await self._context.person.require_approval(replace(concern, details=record_question))
        except ToolError as error:
            return f"The connection to {name} was refused. {error}"
        finally:
            self._seconds_asked, self._asking_since = self.seconds_asking, time.monotonic()
            self._open_checks -= 1
        # A yes is not kept here, so that revoking it takes effect at the next connection.
        del self._verdicts[grant]
        self._granted.add(grant)
        if grant not in self._asked:
            self._questioned.discard(grant)
        return None


def _shortened(command: str) -> str:
    if len(command) <= _COMMAND_CHARS:
        return command
    # The cut falls between words, since half of a secret would escape masking.
    start = re.sub(r"\S*\Z", "", command[:_COMMAND_CHARS])
    return f"{start}[and {len(command) - len(start)} more characters]"
