"""Extensions in a real gateway that is cut off from the world.

Its database is a scratch one and its platforms are stand-ins, so an event fired here is in no log,
moves no cursor, and sends to nobody. What an extension does by its own means, it really does.
"""

import asyncio
import contextlib
import os
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from hermes_gateway.app.gateway import Gateway
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import SCRATCH
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.envelope import Address, Part, SessionKey, Source
from hermes_gateway.extensions.entry import ExtensionEntry, is_startup_hook
from hermes_gateway.hooks import catalog
from hermes_gateway.hooks.call import Call, Scope, Subscription
from hermes_gateway.hooks.call_stats import result_of, seconds_of, traceback_of
from hermes_gateway.hooks.events import Command, Event, GatewayStartup
from hermes_gateway.hooks.extension import Extension
from hermes_gateway.hooks.registry import Route, post
from hermes_gateway.platforms.fake.adapter import FakeAdapter
from hermes_gateway.workbench import samples

#: How many seconds a firing waits for its messages to pass the outbound hooks.
SEND_TIMEOUT = 3.0


@dataclass
class Handled:
    """One handler's call."""

    hook: str
    kind: str
    event: str
    ms: float
    #: `ok`, `error`, `timeout`, or its effect: `block`, `handled`, `redirect`, `ask`, `change`, `note`.
    result: str
    returned: Any
    #: Whether it returned a value that cannot count for this event or pattern.
    ignored: bool
    traceback: str
    #: What it printed and logged.
    output: list[str] = field(default_factory=list)


@dataclass
class Sent:
    """A message that an extension sent, and that went to nobody."""

    to: str
    text: str


@dataclass
class Firing:
    """All that came of firing one event."""

    event: str
    #: The payload with every handler's changes applied.
    payload: dict[str, Any]
    #: The keys that handlers changed, with their new values.
    changes: dict[str, Any]
    #: `block`, `handled`, `redirect` or `ask`; empty if the gateway would carry on.
    action: str
    message: str
    by: str
    notes: list[str]
    calls: list[Handled]
    sent: list[Sent]


@contextlib.contextmanager
def scratch_folder() -> Iterator[None]:
    """Inside the block, `Home.current()` keeps its database, socket and log in a folder that then goes."""
    with tempfile.TemporaryDirectory(prefix="hermes-", ignore_cleanup_errors=True) as folder:
        os.environ[SCRATCH] = folder
        try:
            yield
        finally:
            del os.environ[SCRATCH]


class Rehearsal(Gateway):
    """A gateway that loads extensions, fires single events at them, and records what they do."""

    def __init__(self, settings: LiveSettings, is_wanted: Callable[[Extension], bool]) -> None:
        """Only the extensions that `is_wanted` picks are loaded."""
        home = settings.now.home
        assert home.database.parent != home.root, "a rehearsal needs a scratch folder"
        super().__init__(settings, is_wanted=is_wanted)
        #: The lines that each extension has printed or logged. They are added to its next call that ends.
        self.output: dict[str, list[str]] = {}
        #: The exceptions of the last firing.
        self.errors: list[BaseException] = []
        self._calls: list[Handled] = []
        self._sent: list[Sent] = []
        self._call_settled = asyncio.Event()
        self.core.hooks.subscribe(self._note_call)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Load the extensions, and keep them running during the block."""
        core = self.core
        try:
            with contextlib.ExitStack() as views:
                # This opens a control socket, so that `hermes send` in a shell hook ends up here too.
                await self.load()
                for name in dict.fromkeys([*self.settings.now.platforms, FakeAdapter.name]):
                    own = self.settings.now.platforms.get(name) or PlatformSettings(name)
                    stand_in = type("StandIn", (FakeAdapter,), {"name": name})(own, self.chat.host_for(name))
                    views.enter_context(stand_in.viewed_by(self._note_send))
                    self.chat.adapters[name] = stand_in
                self.service.control.recovered.set()
                await core.extensions.wait_until_loaded()
                self.chat.outbox.open()
                yield
        finally:
            await self.chat.outbox.close(0)
            await self.close()

    def sample(self, name: str, changes: Mapping[str, Any]) -> tuple[Event, Scope]:
        """Build a sample event from an allowed user on the first platform, unless `changes` say otherwise."""
        platform = str(changes.get("platform") or self.platforms[0])
        own = self.settings.now.platforms.get(platform) or PlatformSettings(platform)
        user = changes.get("user_id") or min(own.allowed_users - {"*"}, default="1001")
        source = Source(platform, str(changes.get("chat_id") or user), str(user))
        tool = self.core.tools.all().get(str(changes.get("tool_name")))
        for_tool = {"args": samples.arguments_for(tool.schema.parameters) if tool else {}}
        event = samples.sample(name, source, for_tool if "tool_name" in changes else {}, changes)
        is_gateways = name.startswith(("gateway:", "hooks:"))
        return event, Scope() if is_gateways else Scope(source, SessionKey("workbench"), samples.SESSION)

    def subscribers(self, event: Event) -> list[tuple[ExtensionEntry, Subscription, str]]:
        """Return an event's subscriptions, ignoring filters, each with the event's name as it knows it."""
        names = [event.name]
        if isinstance(event, Command):
            names = [f"command:{event.raw_command}", f"command:{event.command}"]
        return [
            (entry, each, name if catalog.is_glob(each.pattern) else each.pattern)
            for entry in self.core.extensions.entries.values()
            for each in entry.slot.extension.subscriptions
            if (name := next((it for it in names if catalog.matches(each.pattern, it)), ""))
        ]

    async def fire(
        self, event: Event, scope: Scope, *, logged_as: tuple[int, float] | None = None, linger: float = 0.0
    ) -> Firing:
        """Fire an event, and return once its handlers have ended, `linger` has passed and sends are out."""
        self._calls, self._sent, self.errors = [], [], []
        subscribers = self.subscribers(event)
        for entry, _, _ in subscribers:
            # Its handlers may count on what it sets up.
            if not entry.started and is_startup_hook(entry.slot.extension):
                entry.started = True
                if not isinstance(event, GatewayStartup):
                    await self.core.hooks.emit(GatewayStartup(platforms=self.platforms), Scope(), entry.slot)
                    await self._calls_ended()
        outcome = await self.core.hooks.emit(event, scope)
        before, after = self._shown(event), self._shown(outcome.event)
        if not (outcome.decision and event.kind == "transform"):
            event_id, at = logged_as or (0, time.time())
            payload = msgspec.json.encode(after | {"event_id": event_id, "event_time": at})
            durable = {
                each.handler: Route(entry.slot, entry.slot.extension, each, name, False)
                for entry, each, name in reversed(subscribers)
                if each.options.durable and each.handler and each.admits(scope.source, after.get("tool_name"))
            }
            for route in reversed(durable.values()):
                post(route, Call(route.extension, route.subscription, route.name, payload, scope))
        await self._calls_ended()
        await asyncio.sleep(linger)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.chat.outbox.wait_until_all_idle(), SEND_TIMEOUT)
        await self._calls_ended()
        for call in reversed(self._calls):
            call.output += self.output.pop(call.hook, ())
        verdict = outcome.decision or outcome.ask
        return Firing(
            f"command:{event.command}" if isinstance(event, Command) else event.name,
            after,
            {key: value for key, value in after.items() if value != before[key]},
            verdict.action if verdict else "",
            self.settings.shown(verdict.message) if verdict else "",
            outcome.by,
            list(map(self.settings.shown, outcome.notes)),
            self._calls,
            self._sent,
        )

    async def _calls_ended(self) -> None:
        entries = self.core.extensions.entries.values()
        while any(not call.settled for entry in entries for call in entry.slot.running):
            self._call_settled.clear()
            await self._call_settled.wait()

    def _shown(self, value: object) -> Any:
        try:
            return msgspec.json.decode(self.settings.secrets.mask_json(msgspec.json.encode(value)))
        except (TypeError, ValueError, RecursionError):
            return self.settings.shown(repr(value))

    def _note_call(self, call: Call) -> None:
        extension, error = call.extension, call.error
        self._call_settled.set()
        if error:
            self.errors.append(error)
        self._calls.append(
            Handled(
                extension.name,
                extension.kind,
                call.name,
                round(seconds_of(call) * 1000, 3),
                result_of(call),
                self._shown(call.value),
                call.value is not None and not call.needs_result,
                self.settings.shown(traceback_of(error)) if error else "",
                self.output.pop(extension.name, []),
            )
        )

    def _note_send(self, to: Address, _id: str, part: Part) -> None:
        self._sent.append(Sent(str(to), part.upload.path if part.upload else part.text))
