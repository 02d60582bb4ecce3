"""Everything about one turn, from whatever source: a chat, a job, BOOT.md or the command line."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from hermes_gateway.agent.session import Session
from hermes_gateway.config.roles import Role
from hermes_gateway.envelope import Relayed, Source
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.models.base import Extras, Message, Model, Reasoning, Usage
from hermes_gateway.store import inbox
from hermes_gateway.store.approvals import Request
from hermes_gateway.store.delegations import ChildTask
from hermes_gateway.store.question import Question
from hermes_gateway.tools.base import Concern, FollowUps

Choice = Literal["once", "session", "always", "deny", "timeout"]
#: Puts the question to a person. The caller keeps the deadline, by cancelling.
Approver = Callable[["Turn", Request, Concern], Awaitable[Choice]]
#: Stages children on a call's unit of work and returns the call's result, or None if there is no room.
Dispatch = Callable[["Turn", UnitOfWork, Sequence[ChildTask]], dict[str, Any] | None]


class Answer(NamedTuple):
    """A person's answer to a tool's question. The fields mean what those of `Turn` do."""

    text: str
    #: What they typed or said, which a choice that they picked by its button or number is not.
    own_words: str = ""
    relayed: tuple[Relayed, ...] = ()
    images: tuple[str, ...] = ()


#: Puts a tool's question to a person, and returns None if the given seconds pass without an answer.
Asker = Callable[["Turn", UnitOfWork, Request, Question, float | None], Awaitable[Answer | None]]

_SILENCE = frozenset({"[SILENT]", "SILENT", "NO_REPLY", "NO REPLY"})


def is_silent(reply: str) -> bool:
    """Return whether the whole reply is a marker by which the model asks that nothing be sent."""
    return len(reply) < 20 and reply.strip().upper() in _SILENCE


def may_become_silent(start: str) -> bool:
    """Return whether a reply that begins with `start` could still turn out to be such a marker."""
    words = start.strip()[:20].upper()
    return any(marker.startswith(words) for marker in _SILENCE)


def is_silent_report(reply: str) -> bool:
    """Return whether a job's report begins or ends with the marker. A mere mention does not count."""
    text = reply.strip().strip("*`.")
    lines = text.splitlines() or [""]
    return (
        text.startswith("[SILENT]") or text.endswith("[SILENT]") or any(map(is_silent, (lines[0], lines[-1])))
    )


class TurnObserver:
    """Follows a turn as it runs. Calls come on the loop and must be quick."""

    #: This is given each new piece of the answer. With None, the model client skips that work.
    on_text: Callable[[str], None] | None = None

    def on_restart(self) -> None:
        """Discard the text so far, because the call failed or the text only led up to tools."""

    def on_tool(self, name: str, arguments: dict[str, Any]) -> None:
        """Take note that a tool is starting."""

    def on_tool_end(self, name: str, arguments: dict[str, Any]) -> None:
        """Take note that it has ended, in whatever way. `arguments` is the object that `on_tool` got."""

    async def tell(self, text: str) -> None:
        """Show the user a notice that is not part of the answer. It may come after the turn has ended."""


class Steering(NamedTuple):
    """A message that arrived during a turn. The fields mean what those of `Turn` do."""

    text: str
    own_words: str
    relayed: tuple[Relayed, ...]


class Turn(Struct, eq=False, kw_only=True):
    """One user message and the agent's work on it: first what the caller sets, then what the run records."""

    id: int
    uow: UnitOfWork
    source: Source
    session: Session
    role: Role
    text: str
    #: What a person or the operator wrote of `text`. The URLs and chats in it may be reached unasked.
    own_words: str = ""
    #: Counts likewise, but is not stored: a channel's prompt, or the code of the extension that is acting.
    operators_words: str = ""
    #: Forwards and quotes whose links have not been recorded yet.
    relayed: tuple[Relayed, ...] = ()
    #: The targets of its report, to which it may send unasked.
    own_chats: tuple[str, ...] = ()
    #: What was allowed for this work alone, such as the hosts of a job.
    grants: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    #: The skills that the model is given with `text`.
    skills: tuple[str, ...] = ()
    #: The position of the user's message in the transcript. A resumed turn has it from the start.
    first_seq: int | None = None
    #: The toolsets or tools to offer, out of what the role allows. None offers all that it allows.
    tools: tuple[str, ...] | None = None
    #: False if `tools` replaces the platform's entry in `platform_toolsets`.
    obeys_platform_toolsets: bool = True
    #: Where its commands run and its relative paths start, if not in the workspace. It grants no access.
    workdir: Path | None = None
    #: None for an unattended turn, which never waits for a person.
    approver: Approver | None = None
    #: None if nobody would answer a question of the agent's own.
    asker: Asker | None = None
    #: Nothing is asked, as with `approvals.mode: off`.
    unguarded: bool = False
    #: Gives the present value of `unguarded` for a turn that has ended, and whose children go on.
    is_unguarded_now: Callable[[], bool] | None = None
    #: It answers a message, so the `agent:*` events fire.
    in_chat: bool = False
    #: The prompt leaves out SOUL.md, memory and the like.
    bare: bool = False
    #: This is added to the system prompt.
    instructions: str = ""
    model_name: str = ""
    #: Another endpoint than any that is configured, for `AIAgent(base_url=...)`.
    model: Model | None = None
    max_iterations: int | None = None
    watcher: TurnObserver = field(default_factory=TurnObserver)
    #: Entered around each round of tools, once the history is on disk. Leaving it may wait.
    while_tools_run: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
    #: Whose daily cap the turn counts against, if not its source's. A job's creator pays for the job.
    payer: Source | None = None
    follow_ups: FollowUps = FollowUps()
    #: Starts children in the background. With None, the turn waits for its children.
    dispatch: Dispatch | None = None
    #: For a child turn, the topmost turn that it works for, and how many levels below that it is.
    parent: Turn | None = None
    depth: int = 0

    reasoning: Reasoning = Reasoning()
    started_at: float = field(default_factory=time.time)
    model_calls: int = 0
    tool_calls: int = 0
    usage: list[Usage] = field(default_factory=list)
    #: How many items of `usage` have been added to the daily counts.
    counted: int = 0
    #: The value of `model_calls` when the daily counts were last updated.
    counted_calls: int = 0
    #: What its sender has said since it began and the model has not seen, by inbox id.
    steering: dict[int, Steering] = field(default_factory=dict)
    #: What hooks and memory add to its user message as sent, as far as that is not stored with the message.
    notes: tuple[str, ...] = ()
    #: Joins `notes` and is never stored, since it must stay deletable: what was overheard in a group.
    passing_notes: tuple[str, ...] = ()
    changed_paths: list[str] = field(default_factory=list)
    #: For the report of an unattended turn: how to allow what was refused, and what the model was not sent.
    refusals: list[str] = field(default_factory=list)
    #: Also for that report, but not worth a message if there is nothing else to say.
    footnotes: list[str] = field(default_factory=list)
    told: set[str] = field(default_factory=set)
    #: Questions are asked one at a time.
    asking: asyncio.Lock | None = None
    #: By the id of the call that asked, until its result is in the history.
    answers: dict[str, Answer] = field(default_factory=dict)
    #: Bounds the children that it waits for at once.
    room_for_children: asyncio.Semaphore | None = None
    stopped: bool = False
    deadline: asyncio.Timeout | None = None

    @property
    def ids(self) -> dict[str, Any]:
        """The ids that the events of this turn carry."""
        return {"session_id": self.session.id, "task_id": self.session.id, "turn_id": f"{self.id:x}"}

    @property
    def root(self) -> Turn:
        """The topmost turn that this one works for. Unless it is a child, that is itself."""
        return self.parent or self

    @property
    def has_person(self) -> bool:
        """Whether it answers somebody in a chat or a terminal, who need not be able to approve anything."""
        return self.in_chat or self.approver is not None

    @property
    def grant_scope(self) -> str:
        """The key under which approvals "for this session" are kept. Only owners share theirs."""
        if self.parent:
            return self.parent.grant_scope
        return self.session.id if self.role.is_owner else f"{self.session.id}:{self.source.user_id}"

    @property
    def is_watched(self) -> bool:
        return type(self.watcher) is not TurnObserver

    def report(self, reply: str) -> str:
        """Return the report of an unattended turn that ended with `reply`. It is empty for a silent one."""
        parts = list(filter(None, ("" if is_silent_report(reply) else reply, *self.refusals)))
        return "\n\n".join((*parts, *dict.fromkeys(self.footnotes))) if parts else ""

    async def tell(self, text: str) -> None:
        """Tell the person something once in this turn. If nobody watches the turn, its report says it."""
        if text not in self.told:
            self.told.add(text)
            if not self.is_watched:
                self.refusals.append(text)
            await self.watcher.tell(text)

    def user_message(self, text: str, own_words: str, extras: Extras) -> Message:
        """Return a message of the turn's sender, marked with the part that they wrote themselves."""
        start = text.find(own_words)
        part = (start, start + len(own_words)) if own_words and start >= 0 else own_words
        speaker = "" if self.source.chat_type == "dm" else self.source.user_id or "unknown"
        return Message("user", text, extras=replace(extras, own_words=part, speaker=speaker))

    def tool_message(self, call_id: str, text: str) -> Message:
        """Return a call's result, marked with the words and pictures that a person answered it with."""
        answer = self.answers.pop(call_id, None)
        extras = answer and self.user_message("", answer.own_words, Extras(answer.images)).extras
        return Message("tool", text, tool_call_id=call_id, extras=extras)

    def take_steering(self, facts: tuple[str, ...]) -> None:
        """Move the messages that arrived during the turn from the inbox into the history, each atomically."""
        for item_id, (text, own_words, relayed) in self.steering.items():
            self.relayed += relayed
            self.session.append(self.uow, self.user_message(text, own_words, Extras(facts=facts)))
            self.uow.commit(inbox.finish(item_id))
        self.steering.clear()

    def stop(self) -> None:
        """End the turn as soon as possible, with the outcome `stopped`."""
        self.stopped = True
        if self.deadline and not self.deadline.expired():
            self.deadline.reschedule(0)


class TurnResult(Struct, frozen=True):
    """How a turn ended."""

    #: The answer, or what to tell the user in place of one.
    text: str
    outcome: Literal["answered", "empty", "stopped", "timeout", "max_turns", "capped", "failed"]
    #: The answer's position in the transcript.
    seq: int | None = None
