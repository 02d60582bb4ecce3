"""One command's use of the network: its connections, its questions about hosts, and notes for the model."""

import asyncio
import contextlib
import contextvars
import re
import time
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from hermes_gateway.system.tasks import TaskSet
from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.policy.hosts import allowed_networks, host_concern, host_grant
from hermes_gateway.tools.sandbox.network.destination import Destination
from hermes_gateway.tools.sandbox.network.environment import proxy_environment
from hermes_gateway.tools.sandbox.network.outbound import check_without_lookup
from hermes_gateway.tools.sandbox.network.proxy import ProxyConnection
from hermes_gateway.tools.sandbox.network.refusal import Refusal

MAX_QUESTIONS = 10
MAX_NOTES = 12
_COMMAND_CHARS = 500


class _HostCheck:
    """Finding out whether a host is allowed, once for all the connections that wait for it."""

    task: asyncio.Task[None]

    def __init__(self, grant: str) -> None:
        self.grant, self.name = grant, grant.removeprefix("host:")
        self.waiting: set[ProxyConnection] = set()
        #: A person was really asked, since no grant held.
        self.was_asked = False
        self.refusal = ""

    @property
    def too_late(self) -> str:
        return (
            f"{self.name} is now allowed, but the command gave up a connection to it while the user was "
            "being asked. If it failed because of that, run it again."
        )

    async def mark_asked(self) -> str:
        """This serves as `Concern.details`, which is called only if the question is really put."""
        self.was_asked = True
        return ""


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
        self.allowed = allowed_networks(context.settings.web.allowed_addresses)
        #: What goes before bwrap, which must then leave the network as it is.
        self.argv = argv
        #: What to add to the command's environment.
        self.env = proxy_environment(address, self.allowed, context)
        #: Sentences for the model. They are complete once `settled` has returned.
        self.notes: list[str] = []
        self._task_context = contextvars.copy_context()
        self._connections, self._checks = TaskSet(), TaskSet()
        #: The checks that are under way, and those that ended in a refusal, by grant.
        self._by_grant: dict[str, _HostCheck] = {}
        #: The grants that have held, and those that count against `MAX_QUESTIONS`.
        self._granted, self._questioned = set(context.allowed), set[str]()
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

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve a connection that the command has made to the proxy."""
        serving = ProxyConnection(reader, writer, self).serve()
        task = self._connections.start(serving, context=self._task_context.copy())
        task.add_done_callback(lambda _: writer.transport.abort())

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < MAX_NOTES:
            self.notes.append(text)

    async def approve(self, to: Destination, client: ProxyConnection) -> None:
        # Nothing is looked up before the answer, because a name alone can carry a secret out.
        check_without_lookup(to.host, self.allowed)
        grant = host_grant(to.host, to.port)
        check = self._by_grant.get(grant) or self._start_check(to, grant)
        check.waiting.add(client)
        try:
            # Other connections share the check, and its question outlasts a client that gives up.
            await asyncio.shield(check.task)
        finally:
            check.waiting.discard(client)
        if check.refusal:
            raise Refusal(403, check.refusal)
        if check.was_asked and client.has_hung_up:
            # The request is not sent late, or it would take effect twice when the command is run again.
            raise Refusal(504, check.too_late)

    def _start_check(self, to: Destination, grant: str) -> _HostCheck:
        if grant not in self._granted:
            if len(self._questioned) >= MAX_QUESTIONS:
                raise Refusal(
                    403, f"One command may ask about {MAX_QUESTIONS} new hosts, so any more were refused."
                )
            self._questioned.add(grant)
        self._by_grant[grant] = check = _HostCheck(grant)
        check.task = self._checks.start(self._run_check(to, check))
        return check

    async def _run_check(self, to: Destination, check: _HostCheck) -> None:
        reason = f"the command wants to connect to `{check.name}`"
        concern = host_concern(to.host, to.port, self._command or check.name, reason)
        try:
            with self._counting_time():
                await self._context.person.require_approval(replace(concern, details=check.mark_asked))
        except ToolError as error:
            # The command itself did run.
            why = str(error).replace(", so it did not run", "")
            check.refusal = f"The connection to {check.name} was refused. {why}"
            self.note(check.refusal)
            return
        # A yes is not kept here, so that revoking it takes effect at the next connection.
        del self._by_grant[check.grant]
        self._granted.add(check.grant)
        if not check.was_asked:
            self._questioned.discard(check.grant)
        elif any(client.has_hung_up for client in check.waiting):
            self.note(check.too_late)

    @contextlib.contextmanager
    def _counting_time(self) -> Iterator[None]:
        self._seconds_asked, self._asking_since = self.seconds_asking, time.monotonic()
        self._open_checks += 1
        try:
            yield
        finally:
            self._seconds_asked, self._asking_since = self.seconds_asking, time.monotonic()
            self._open_checks -= 1


def _shortened(command: str) -> str:
    if len(command) <= _COMMAND_CHARS:
        return command
    # The cut falls between words, since half of a secret would escape masking.
    start = re.sub(r"\S*\Z", "", command[:_COMMAND_CHARS])
    return f"{start}[and {len(command) - len(start)} more characters]"
