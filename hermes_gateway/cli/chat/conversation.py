"""The conversation of `hermes chat`: reading from the terminal, and showing a turn on it."""

import asyncio
import concurrent.futures
import getpass
import os
import signal
import sys
import threading
import time
from functools import partial
from typing import Any

import click

from hermes_gateway.agent.session import Session
from hermes_gateway.agent.turn import Choice, Turn, TurnObserver
from hermes_gateway.app.core import Core
from hermes_gateway.cli.chat import resuming
from hermes_gateway.cli.chat.questions import TerminalAsker
from hermes_gateway.envelope import Source
from hermes_gateway.hooks.events import OnSessionFinalize
from hermes_gateway.outside_json import fix_surrogates
from hermes_gateway.service.utf8_locale import terminal_encoding
from hermes_gateway.store import sessions
from hermes_gateway.store.approvals import Request
from hermes_gateway.system.printable import printable
from hermes_gateway.system.tasks import start_task
from hermes_gateway.tools.base import Concern
from hermes_gateway.tools.policy.grants import in_words

_ANSWERS: dict[str, Choice] = {"y": "once", "s": "session", "a": "always"}


class _Progress(TurnObserver):
    """Shows the tools that a turn runs, and its notices, on standard error."""

    def on_tool(self, name: str, arguments: dict[str, Any]) -> None:
        _note(f"  · {name}")

    async def tell(self, text: str) -> None:
        _note(text)


class Conversation:
    """One run of `hermes chat`. `options` are fields that each of its turns gets."""

    def __init__(self, core: Core, quiet: bool, options: dict[str, Any]) -> None:
        self._core = core
        self._quiet = quiet
        self._options = options
        self._session: Session | None = None
        self._lock = resuming.SessionLock(core.settings.now.home)
        self._line: concurrent.futures.Future[bytes] | None = None
        #: A hook that runs this command shares the gateway's terminal, and must not read from it.
        self._attended = os.isatty(0) and os.isatty(1) and not quiet

    async def resume(self, wanted: str) -> None:
        """Go on from a stored conversation: the one with this id or title, or else the latest."""
        reader = self._core.database.reader
        found = resuming.find(reader, wanted)
        self._lock.hold(found.id)
        # Read again, since another terminal may have added to it until the lock was ours.
        row = sessions.by_id(reader, found.id) or found
        self._session, row.ended_at = Session(row, sessions.context(reader, row)), None
        await self._core.database.commit(sessions.reopen(row.id, time.time()))
        if not self._quiet:
            _note(f"Continuing {row.id}, which has {row.next_seq} messages.")

    async def run(self, prompt: str | None) -> int:
        """Answer the prompt, or with none each line that is typed. Returns the exit status."""
        try:
            if prompt is not None:
                return 0 if await self._answer(prompt) else 1
            _note("Type a message. /new starts over, and /exit or Ctrl-D ends.")
            while (line := await self._read("you> ")) not in (None, "/exit", "/quit"):
                if line in ("/new", "/reset"):
                    await self._end_session("new_session")
                elif line:
                    await self._answer(line)
            return 0
        finally:
            await self._end_session("shutdown")

    async def _answer(self, text: str) -> bool:
        """Run one turn and print its result. Returns whether the model answered."""
        core = self._core
        ended: asyncio.Future[Choice] = core.loop.create_future()
        turn = core.headless_turns.prepare(
            fix_surrogates(text),
            Source("cli", user_id=getpass.getuser()),
            own_words=fix_surrogates(text),
            session=self._session,
            approver=partial(self._ask_until, ended) if self._attended else None,
            asker=TerminalAsker(core.settings, self._read).ask if self._attended else None,
            watcher=TurnObserver() if self._quiet else _Progress(),
            **self._options,
        )
        self._session = turn.session
        self._lock.hold(turn.session.id)
        previous = signal.signal(signal.SIGINT, lambda *_: core.loop.call_soon_threadsafe(turn.stop))
        try:
            result = await core.headless_turns.run(turn)
        finally:
            signal.signal(signal.SIGINT, previous)
            ended.set_result("deny")
        answered = result.outcome == "answered"
        click.echo(
            core.settings.shown(result.text or "Stopped."), file=sys.__stdout__ if answered else sys.stderr
        )
        for cure in turn.refusals:
            click.echo(cure, err=True)
        if self._quiet:
            click.echo(f"session_id: {turn.session.id}", err=True)
        return answered

    async def _ask_until(
        self, ended: asyncio.Future[Choice], turn: Turn, request: Request, concern: Concern
    ) -> Choice:
        """A background command may ask after its turn, when the next line is a message and no answer."""
        if not ended.done():
            asking = start_task(self._ask(turn, request, concern))
            try:
                await asyncio.wait([asking, ended], return_when=asyncio.FIRST_COMPLETED)
                if asking.done():
                    return asking.result()
            finally:
                asking.cancel()
        _note(self._core.settings.shown(printable(f"Denied, since its turn has ended: {concern.reason}")))
        return "deny"

    async def _ask(self, turn: Turn, request: Request, concern: Concern) -> Choice:
        click.echo(
            self._core.settings.shown(printable(f"Approval needed: {concern.reason}\n\n{concern.action}\n")),
            err=True,
        )
        wider = ""
        if concern.grants:
            wider = " for this session or [a]lways" if concern.lasting else ", [s]ession or [a]lways"
            wider += f" to let the agent {' and '.join(map(in_words, concern.grants))}"
        return _ANSWERS.get((await self._read(printable(f"[y]es{wider}, [N]o: ")) or "")[:1].lower(), "deny")

    async def _read(self, prompt: str) -> str | None:
        """Return the next line, or None at the end of input. A cancelled read serves the next prompt."""
        click.secho(prompt, nl=False, err=True, bold=True)
        if self._line is None:
            line: concurrent.futures.Future[bytes] = concurrent.futures.Future()
            line.set_running_or_notify_cancel()
            self._line = line
            threading.Thread(target=lambda: line.set_result(os.read(0, 1 << 16)), daemon=True).start()
        data = await asyncio.wrap_future(self._line)
        self._line = None
        return data.decode(terminal_encoding(), "replace").strip() if data else None

    async def _end_session(self, reason: str) -> None:
        if (session := self._session) is None:
            return
        self._session = None
        uow = self._core.recorder.begin(session.row.source, session.row.key, session.id)
        await uow.emit(
            OnSessionFinalize(
                session_id=session.id,
                platform="cli",
                reason=reason,
                old_session_id=session.id,
                new_session_id="",
            )
        )
        await uow.commit(sessions.end(session.id, time.time(), reason))


def _note(text: str) -> None:
    click.secho(text, err=True, dim=True)
