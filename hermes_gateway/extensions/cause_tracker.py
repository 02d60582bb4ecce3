"""Work out on whose behalf an extension runs the agent or a tool.

The answer decides which tools that work may use, and lets the dispatcher see loops. Inside a handler it is
known exactly, from the chain of causes. *Background* work, on a thread, executor or task that the extension
keeps, may be serving any event that the extension was ever given. So it has only the rights that all of
those events had, and it is taken to follow from the latest one.
"""

import contextlib
import contextvars
import dataclasses
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NoReturn

import msgspec
import structlog

from hermes_gateway.config.roles import OWNER, Role
from hermes_gateway.envelope import Source
from hermes_gateway.extensions.manager import ExtensionManager
from hermes_gateway.hooks.call import Call, CauseLink, Scope, cause
from hermes_gateway.hooks.events import PreToolCall
from hermes_gateway.hooks.extension import Extension
from hermes_gateway.hooks.registry import HookRegistry
from hermes_gateway.tools.registry import ToolRegistry

log = structlog.get_logger("hermes.hooks")

#: Work in the background that begins this soon after an event is taken to follow from it.
FOLLOWS_WITHIN_SECONDS = 5.0
#: How many times in a row such work may fire its own extension, with no other event in between.
MAX_ROUNDS = 25
#: The longest chain of causes from which the agent or a tool may be run.
MAX_DEPTH = 8
_BACKGROUND = "in the background"
STRANGER = Role("stranger")

#: Keys of the extensions whose own event loop is blocked until the current work is done.
blocked_extensions: contextvars.ContextVar[frozenset[str]] = contextvars.ContextVar(
    "blocked", default=frozenset()
)

#: A platform and a role. The platform's toolsets limit the tools, as well as the role does.
Rights = tuple[str, Role]


class _History(msgspec.Struct):
    """What one extension has been given: the rights of all its events, and the chain of the latest."""

    rights: set[Rights] = set()
    chain: tuple[CauseLink, ...] = ()
    at: float = 0.0
    rounds: int = 0


class CauseTracker:
    """Remembers which events each extension was given, and tells what its later work follows from."""

    def __init__(
        self,
        hooks: HookRegistry,
        extensions: ExtensionManager,
        tools: ToolRegistry,
        role_of: Callable[[Source], Role | None] | None,
    ) -> None:
        """`role_of` looks up a sender's role. It is None in a terminal, where the owner is the only user."""
        self._extensions = extensions
        self._tools = tools
        self._role_of = role_of
        #: By the extension's key.
        self._histories: defaultdict[str, _History] = defaultdict(_History)
        #: The ids of the links whose `serving` block is still open.
        self._serving: set[int] = set()
        hooks.subscribe(self._note_call)

    @contextlib.contextmanager
    def serving(self, extension: Extension, what: str, scope: Scope) -> Iterator[None]:
        """Add a link to the chain while running code that the dispatcher does not call, such as a tool."""
        link = CauseLink(extension, what, scope, direct=False)
        token = cause.set((*cause.get(), link))
        self._note(cause.get())
        self._serving.add(id(link))
        try:
            yield
        finally:
            self._serving.discard(id(link))
            cause.reset(token)

    def caller(self) -> str:
        """Return the key of the extension whose code is on this thread's stack, if any is."""
        folders = [(entry.slot.extension.path, key) for key, entry in list(self._extensions.entries.items())]
        frame = sys._getframe()
        while frame.f_back:
            frame = frame.f_back
            file = frame.f_code.co_filename
            for path, key in folders:
                if path and (file.startswith(f"{path}/") or file == f"{path}.py"):
                    return key
        return ""

    @contextlib.contextmanager
    def acting(self, key: str) -> Iterator[Scope]:
        """Wrap work that an extension asks for, and yield the scope in which it counts. Use it on the loop.

        `when` filters see the source of the event that caused the work. With no source, every guard applies.
        """
        chain = cause.get()
        key = chain[-1].extension.key if chain else key
        entry = self._extensions.entries.get(key)
        calls = [call for call in entry.slot.running if call.started_at] if entry else []
        if chain and (id(chain[-1]) in self._serving or any(it.context.get(cause) is chain for it in calls)):
            if len(chain) > MAX_DEPTH:
                _cut_loop(chain)
            rights, origin = {self._rights(link.scope) for link in chain}, chain[-1].scope
        elif entry:
            for call in sorted(calls, key=lambda call: call.started_at):
                self._note_call(call)
            # A hook whose answer is awaited may well be blocking its one thread on this very work.
            blocks = entry.slot.extension.kind == "hook" and any(call.needs_result for call in calls)
            chain = self._background_chain(entry.slot.extension, blocks)
            rights, origin = self._histories[key].rights, Scope()
        else:
            rights, origin = (
                {each for history in self._histories.values() for each in history.rights},
                Scope(),
            )
        role = self._common_role(rights)
        if origin.source is None and not role.is_owner:
            log.info(f"[hooks] Background work of {key or 'an extension'} has the rights of a {role.name}")
        token = cause.set(chain)
        try:
            yield Scope(origin.source, session_id=origin.session_id, role=role)
        finally:
            cause.reset(token)
            if key in self._histories:
                self._histories[key].at = time.monotonic()

    def _common_role(self, rights: set[Rights]) -> Role:
        """Return the weakest of the roles, narrowed to the tools that all of them are offered."""
        tools, roles = self._tools, [role for _, role in rights]
        offers = [tools.offered(platform, role.tools).tools for platform, role in rights]
        weakest = min(roles, key=lambda it: (it.is_owner, len(it.tools)), default=OWNER)
        return msgspec.structs.replace(weakest, tools=tuple(sorted(set(tools.all()).intersection(*offers))))

    def _background_chain(self, extension: Extension, blocks: bool) -> tuple[CauseLink, ...]:
        """Return a chain that continues the extension's latest event, so that the dispatcher sees a loop."""
        history = self._histories[extension.key]
        recent = history.chain if time.monotonic() - history.at < FOLLOWS_WITHIN_SECONDS else ()
        history.rounds = history.rounds + 1 if any(link.event == _BACKGROUND for link in recent) else 0
        if history.rounds > MAX_ROUNDS:
            _cut_loop(recent)
        # To cut a loop at a guard would let the tool run unguarded, so those end by `rounds` alone.
        kept = [link for link in recent if link.event not in (_BACKGROUND, PreToolCall.name)]
        own = CauseLink(extension, _BACKGROUND, Scope(), blocks)
        return (*(dataclasses.replace(link, direct=False) for link in kept), own)

    def _note_call(self, call: Call) -> None:
        if call.started_at and (chain := call.context.get(cause)):
            self._note(chain)

    def _note(self, chain: tuple[CauseLink, ...]) -> None:
        history = self._histories[chain[-1].extension.key]
        history.chain, history.at = chain, time.monotonic()
        for link in chain:
            history.rights.add(self._rights(link.scope))

    def _rights(self, scope: Scope) -> Rights:
        source, role = scope.source, scope.role
        if role is None and self._role_of and (source or scope.turn_id):
            role = (self._role_of(source) if source else None) or STRANGER
        return source.platform if source else "", role or OWNER


def _cut_loop(chain: tuple[CauseLink, ...]) -> NoReturn:
    path = " -> ".join(f"{link.extension.name} ({link.event})" for link in chain)
    log.error(text := f"a loop was cut: {path} -> the agent or a tool", hook=chain[-1].extension.name)
    raise RecursionError(text)
