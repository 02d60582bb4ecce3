"""On whose behalf an extension calls the agent or a tool, which decides its rights and shows up loops.

Inside a handler that is known exactly. A thread, executor or task that the extension keeps may be
working on any event that it was ever given, so there it has only the rights that all of those had.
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
FOLLOWS_WITHIN = 5.0
#: Such work, in a row, that fired the extension itself with no other event in between.
MAX_ROUNDS = 25
MAX_DEPTH = 8
_BACKGROUND = "in the background"
STRANGER = Role("stranger")

#: Keys of the extensions whose own event loop is blocked until the current work is done.
blocked: contextvars.ContextVar[frozenset[str]] = contextvars.ContextVar("blocked", default=frozenset())

#: A platform, whose toolsets bound it too, and a role.
Rights = tuple[str, Role]


class _Given(msgspec.Struct):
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
        #: By extension's key.
        self._given: defaultdict[str, _Given] = defaultdict(_Given)
        #: By id, the links of plugins' tools and commands that are running.
        self._serving: set[int] = set()
        hooks.subscribe(self._note_call)

    @contextlib.contextmanager
    def serving(self, extension: Extension, what: str, scope: Scope) -> Iterator[None]:
        """Around an extension's code that the dispatcher does not call."""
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
        """The key of the extension whose code is on this thread's stack, if any is."""
        homes = [(entry.slot.extension.path, key) for key, entry in list(self._extensions.entries.items())]
        frame = sys._getframe()
        while frame.f_back:
            frame = frame.f_back
            file = frame.f_code.co_filename
            for path, key in homes:
                if path and (file.startswith(f"{path}/") or file == f"{path}.py"):
                    return key
        return ""

    @contextlib.contextmanager
    def acting(self, key: str) -> Iterator[Scope]:
        """On the gateway's loop, around work that this extension asks for. Yields whose work it counts as.

        Guards that `when` limits apply as they did to the cause. With no source, all of them apply.
        """
        chain = cause.get()
        key = chain[-1].extension.key if chain else key
        entry = self._extensions.entries.get(key)
        calls = [call for call in entry.slot.running if call.started_at] if entry else []
        if chain and (id(chain[-1]) in self._serving or any(it.context.get(cause) is chain for it in calls)):
            if len(chain) > MAX_DEPTH:
                _cut(chain)
            rights, origin = {self._rights(link.scope) for link in chain}, chain[-1].scope
        elif entry:
            for call in sorted(calls, key=lambda call: call.started_at):
                self._note_call(call)
            # A lane that is waited for may well be waiting for this very work.
            blocks = entry.slot.extension.kind == "hook" and any(call.wanted for call in calls)
            chain = self._background_chain(entry.slot.extension, blocks)
            rights, origin = self._given[key].rights, Scope()
        else:
            rights, origin = {each for given in self._given.values() for each in given.rights}, Scope()
        role = self._least(rights)
        if origin.source is None and not role.is_owner:
            log.info(f"[hooks] Background work of {key or 'an extension'} has the rights of a {role.name}")
        token = cause.set(chain)
        try:
            yield Scope(origin.source, session_id=origin.session_id, role=role)
        finally:
            cause.reset(token)
            if key in self._given:
                self._given[key].at = time.monotonic()

    def _least(self, rights: set[Rights]) -> Role:
        tools, roles = self._tools, [role for _, role in rights]
        offers = [tools.offered(platform, role.tools).tools for platform, role in rights]
        weakest = min(roles, key=lambda it: (it.is_owner, len(it.tools)), default=OWNER)
        return msgspec.structs.replace(weakest, tools=tuple(sorted(set(tools.all()).intersection(*offers))))

    def _background_chain(self, extension: Extension, blocks: bool) -> tuple[CauseLink, ...]:
        """Taken to follow from the extension's latest event, so that the dispatcher sees a loop."""
        given = self._given[extension.key]
        recent = given.chain if time.monotonic() - given.at < FOLLOWS_WITHIN else ()
        given.rounds = given.rounds + 1 if any(link.event == _BACKGROUND for link in recent) else 0
        if given.rounds > MAX_ROUNDS:
            _cut(recent)
        # To cut a loop at a guard would let the tool run unguarded, so those end by `rounds` alone.
        kept = [link for link in recent if link.event not in (_BACKGROUND, PreToolCall.name)]
        own = CauseLink(extension, _BACKGROUND, Scope(), blocks)
        return (*(dataclasses.replace(link, direct=False) for link in kept), own)

    def _note_call(self, call: Call) -> None:
        if call.started_at and (chain := call.context.get(cause)):
            self._note(chain)

    def _note(self, chain: tuple[CauseLink, ...]) -> None:
        given = self._given[chain[-1].extension.key]
        given.chain, given.at = chain, time.monotonic()
        for link in chain:
            given.rights.add(self._rights(link.scope))

    def _rights(self, scope: Scope) -> Rights:
        source, role = scope.source, scope.role
        if role is None and self._role_of and (source or scope.turn_id):
            role = (self._role_of(source) if source else None) or STRANGER
        return source.platform if source else "", role or OWNER


def _cut(chain: tuple[CauseLink, ...]) -> NoReturn:
    path = " -> ".join(f"{link.extension.name} ({link.event})" for link in chain)
    log.error(text := f"a loop was cut: {path} -> the agent or a tool", hook=chain[-1].extension.name)
    raise RecursionError(text)
