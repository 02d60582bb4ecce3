"""A conversation in memory: what the model is shown, kept in step with what is stored."""

import os
import time
from collections.abc import Callable
from typing import Any

import msgspec

from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.models.base import Message, ToolCall
from hermes_gateway.store import sessions
from hermes_gateway.store.sessions import Adaptation, SessionRow

_encode = msgspec.json.Encoder().encode
#: What a picture costs, in the bytes of text that would cost as much.
IMAGE_SIZE = 4000


def size_of(message: Message) -> int:
    """Return the bytes that the message takes in a request, with a fixed amount for each picture."""
    return len(_encode(message)) + (IMAGE_SIZE * len(message.extras.images) if message.extras else 0)


class Session:
    """One conversation. Each change is made in memory, and staged on the unit of work that is passed in."""

    def __init__(self, row: SessionRow, messages: list[Message]) -> None:
        self.row = row
        self.id = row.id
        #: While the session is unloaded, this reads the messages that come before those in `_messages`.
        self._read_older: Callable[[], list[Message]] | None = None
        self.messages = messages
        #: The size of `messages` in bytes.
        self.size = sum(map(size_of, messages))
        self.compressions = 0
        #: What other parts keep for as long as the session is in memory, each under its own name.
        self.attached: dict[str, Any] = {}

    @property
    def messages(self) -> list[Message]:
        """The history that the model is shown."""
        self._reload()
        return self._messages

    @messages.setter
    def messages(self, messages: list[Message]) -> None:
        self._messages, self._read_older = messages, None
        self._public_messages = [each.public() for each in messages]

    @property
    def public_messages(self) -> list[Message]:
        """The same messages as hooks and plugins get them, without the extras that only the agent sees."""
        self._reload()
        return self._public_messages

    def unload(self, read_history: Callable[[], list[Message]]) -> None:
        """Free the memory of all messages before the current round of tools, until somebody reads them.

        Those messages must be on disk, from where `read_history` reads the whole history.
        """
        if self._read_older:
            return
        older = max((at for at, each in enumerate(self._messages) if each.role != "tool"), default=0)
        self.messages = self._messages[older:]
        self._read_older = lambda: read_history()[:older]

    def _reload(self) -> None:
        if self._read_older:
            self.messages = self._read_older() + self._messages

    @classmethod
    def begin(
        cls, uow: UnitOfWork, source: Source, key: SessionKey = SessionKey(), session_id: str = ""
    ) -> "Session":
        """Start a new session. Without a key, no later message will continue it."""
        session_id = session_id or new_session_id()
        row = SessionRow(
            session_id, key or SessionKey.headless(source.platform, session_id), source, time.time()
        )
        row.active_at = row.started_at
        uow.stage(sessions.add(row))
        uow.scope.session_id, uow.scope.session_key = row.id, row.key
        return cls(row, [])

    def append(self, uow: UnitOfWork, message: Message) -> int:
        """Add the message, and return its position in the transcript.

        This unit of work must commit before another one appends to the session.
        """
        row, public = self.row, message.public()
        body, extras = _encode(public), None if public is message else _encode(message.extras)
        seq, row.active_at = row.next_seq, time.time()
        uow.stage(sessions.append(row.id, seq, row.active_at, body, extras))
        row.next_seq += 1
        self._messages.append(message)
        self._public_messages.append(public)
        self.size += size_of(message) if message.extras else len(body)
        return seq

    def keep_notes(self, uow: UnitOfWork, notes: tuple[str, ...]) -> None:
        """Store notes with the message that was appended last, so that later requests have them too."""
        plain = self.messages[-1]
        self.messages[-1] = noted = plain.with_extras(notes=notes)
        self.size += size_of(noted) - size_of(plain)
        uow.stage(sessions.set_extras(self.id, self.row.next_seq - 1, _encode(noted.extras)))

    def show_instead(self, uow: UnitOfWork, messages: list[Message]) -> None:
        """Change what the model is shown from now on. The transcript stays whole."""
        self.messages, self.size = messages, sum(map(size_of, messages))
        uow.stage(sessions.set_context(self.id, self.row.next_seq, messages))

    @property
    def adapted_steps(self) -> tuple[str, ...]:
        """The changes to the whole request that its model was found to need."""
        return self.row.adaptation.steps if self.row.adaptation else ()

    def adapt(self, uow: UnitOfWork, messages: list[Message], adaptation: Adaptation | None) -> None:
        """Keep what the model was found to accept. `messages` differ only in what is withheld of them."""
        if messages != self.messages:
            self.show_instead(uow, messages)
        if adaptation != self.row.adaptation:
            self.row.adaptation = adaptation
            uow.stage(sessions.set_adaptation(self.id, adaptation))

    @property
    def last_step(self) -> Message:
        """The message whose tools are running. Reading it loads no history."""
        return next(each for each in reversed(self._messages) if each.role != "tool")

    def open_calls(self) -> tuple[int, list[ToolCall]]:
        """Return the position of the last message with tool calls, and those calls that have no result."""
        answered: set[str] = set()
        for message in reversed(self._messages):
            if message.role != "tool":
                calls = [call for call in message.tool_calls if call.id not in answered]
                return self.row.next_seq - 1 - len(answered), calls
            answered.add(message.tool_call_id)
        return 0, []


def new_session_id() -> str:
    return f"{time.strftime('%Y%m%d_%H%M%S')}_{os.urandom(4).hex()}"
