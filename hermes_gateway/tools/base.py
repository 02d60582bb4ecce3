"""What a tool is, and what it can learn from and ask of the turn that calls it.

A call has two steps. The tool's `review` says whether a person must approve the call, and changes
nothing. Its `run` does the work. Both get a `ToolContext`.
"""

from __future__ import annotations

import shlex
from collections.abc import Awaitable, Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct, field
from msgspec.structs import force_setattr

from hermes_gateway.outside_json import fix_surrogates

if TYPE_CHECKING:
    from hermes_gateway.config.settings import Settings
    from hermes_gateway.envelope import SessionKey, Source
    from hermes_gateway.hooks.call import Scope
    from hermes_gateway.models.base import ToolSchema
    from hermes_gateway.store.delegations import ChildTask
    from hermes_gateway.store.question import Question
    from hermes_gateway.tools.program import CommandProcess, Process, Program

#: A call's arguments as the model wrote them, or as hooks rewrote them.
Arguments = dict[str, Any]


class ToolError(Exception):
    """A failure that the model should read: its text becomes `{"error": text}`."""


class Concern(Struct, frozen=True):
    """Why a call may not run unasked."""

    #: Exactly what would happen, as the person who decides must see it.
    action: str
    reason: str
    #: What to remember so that the like is not asked again: an argv prefix such as `git push`, or
    #: `write:PATH`, `read:PATH`, `host:NAME`, `tool:NAME`. Empty when it can be allowed only once.
    grants: tuple[str, ...] = ()
    #: A standing refusal, which no answer and no mode overrides.
    forbidden: bool = False
    #: How the operator can allow it, where that is not `hermes approvals allow GRANT`.
    cure: str = ""
    #: Even a plain yes keeps the grants for the session. So it is with trusting a folder or a host.
    lasting: bool = False
    #: Works out more that the person should know. It is called only if the question is really put.
    details: Callable[[], Awaitable[str]] | None = None

    def __post_init__(self) -> None:
        # A path that is not UTF-8 cannot be stored, and a repaired one would name some other file.
        if any(fix_surrogates(grant) != grant for grant in self.grants):
            force_setattr(self, "grants", ())
        for name in ("action", "reason", "cure"):
            force_setattr(self, name, fix_surrogates(getattr(self, name)))

    @property
    def how_to_allow(self) -> str:
        """A sentence for the operator, or an empty string if the call can only be approved each time."""
        if self.cure or not self.grants:
            return self.cure
        return f"To allow it, run: `hermes approvals allow {shlex.join(self.grants)}`"


class Person(Protocol):
    """Whoever the turn works for."""

    async def require_approval(self, concern: Concern) -> None:
        """Ask in the middle of a call. Raises `ToolError` after a no, or if nobody can be asked.

        /stop or a restart ends the call during its question, and it is not run again. So what can be known
        before the call starts belongs in `review`, whose question is asked again after a restart.
        """

    async def ask(self, question: Question) -> str | None:
        """Return the answer, or None if none came in time. Raises `ToolError` if nobody can be asked.

        A restart runs the call again from its start, so it must change nothing before it asks, and ask once.
        """

    async def tell(self, text: str) -> None:
        """Send a notice to the turn's chat. It may come after the turn has ended."""

    @property
    def is_watching(self) -> bool:
        """Whether `tell` reaches anybody. It does not in a job or an extension's turn."""

    def add_to_report(self, text: str) -> None:
        """Add a line to the report of an unattended run. A run with nothing else to say stays silent."""


class ChildTurns(Protocol):
    """Hands tasks to further runs of the agent, which have at most the rights of the calling turn."""

    async def delegate(self, tasks: Sequence[ChildTask]) -> dict[str, Any]:
        """Return the fields of a result for the model: a receipt, or if the turn has to wait, `results`.

        Children in the background start once the call's result is stored, and report in a follow-up.
        """


class FollowUps:
    """Lets work that outlasts its turn report back, and have the agent take a turn in that conversation.

    This base class stands for a turn with no conversation to come back to: that of a job, a webhook, an
    extension, a child or `hermes chat`.
    """

    is_available = False

    async def send(self, key: str, text: str, notice: str) -> None:
        """Queue a turn whose message is `text`, and return once that is on disk. Check `is_available` first.

        A `key` that was used before, in any conversation, adds nothing. The turn waits behind the running
        one, survives a crash, and has the role that the person has by then. The text vouches for nothing.
        The chat is sent `notice` if there is no turn after all: after /new, or after too many in a row.
        """
        raise NotImplementedError

    async def note(self, key: str, text: str, notice: str) -> None:
        """Add `text`, and `notice` as the answer to it, to the history ahead of the next message."""
        raise NotImplementedError

    async def on_restart(self, key: str, text: str, notice: str, takes_turn: bool = True) -> None:
        """Have the next start `send` or `note` this, unless one of the other methods gets its key first."""
        raise NotImplementedError

    async def withdraw(self, key: str) -> None:
        """Drop whatever has this key and has not reached the history yet."""
        raise NotImplementedError


class SessionState(Protocol):
    """JSON values that survive a restart and are deleted with the session. All tools share the keys."""

    def get(self, key: str) -> Any:
        """Return the value, or None if there is none."""

    async def put(self, key: str, value: object) -> None:
        """Store the value, and return once it is on disk. None deletes it.

        Raises `ToolError` if the session's values would pass 256 KiB, or if the call has no session.
        """


class Vouching:
    """The URLs and chats that somebody other than the model has written in this conversation.

    A URL that the model made up can carry whatever it has read, so only those that are *vouched for* are
    fetched unasked. This base class stands for a call outside any conversation, where none is.
    """

    #: Targets that count as the turn's own chat, such as those of a job's report.
    own_chats: Sequence[str] = ()

    async def add(self, text: str, file: str = "") -> None:
        """Vouch for the URLs in a text that the model had no hand in, for the rest of the session.

        Leave out whatever echoes the call's arguments. A text from a `file`, given as a resolved path,
        counts only if the model cannot write that file unasked.
        """

    def model_can_write(self, file: str) -> bool:
        """Whether it can change the file at a resolved path unasked, in this conversation or in any other."""
        return True

    async def distrust(self, host: str) -> None:
        """Note that a host is sent a URL that the model made up, which its later answers may repeat."""

    def is_distrusted(self, host: str) -> bool:
        return False

    async def missing(self, urls: Sequence[str]) -> list[str]:
        """Return the URLs that nobody has vouched for. Each must be spelled as written, or in wire form."""
        return list(urls)

    def is_allowed_for_good(self, concern: Concern) -> bool:
        """Whether standing approvals settle the question, so that a later run is not refused either."""
        return False

    async def speakers_words(self) -> str:
        """Return what the person whom the turn works for has written in this conversation."""
        return ""


class Vision:
    """Shows images to a model, at the turn's cost. This base class stands for a call outside any turn."""

    async def ask(self, image: bytes, question: str) -> str:
        """Return the answer about a PNG, JPEG, GIF or WebP image. Raises `ToolError` with cause and cure."""
        raise ToolError("There is no model here to look at an image.")


class ChangedFiles(Protocol):
    """Collects the files that a turn has changed, which `pre_verify` hooks are given."""

    def report(self, path: str) -> None:
        """Record a file that was added, updated or deleted, as the model named it. It is thread-safe."""


class Executor(Protocol):
    """Starts the processes of tools. Each way of starting one raises `OSError` if that fails."""

    async def can_confine(self, settings: Settings) -> bool:
        """Whether the sandbox is switched on, and works on this machine."""

    def start(self, program: Program) -> Process:
        """Start a program of the gateway's own, such as a worker. It is not confined."""

    async def start_confined(self, program: Program, context: ToolContext) -> CommandProcess:
        """Start a command of the model's in the sandbox."""

    async def start_outside(self, program: Program, context: ToolContext) -> CommandProcess:
        """Start a command of the model's that may leave the sandbox, or where there is no sandbox."""

    async def before_input(self, context: ToolContext) -> None:
        """Prepare for input to a command that runs outside, as for a new one. May raise `ToolError`."""


class Checkpoints(Protocol):
    """Keeps the state of folders from before a turn changed them, for /rollback."""

    async def before_change(
        self, folders: Sequence[str], context: ToolContext, *, outlasts_turn: bool = False
    ) -> None:
        """Take a checkpoint of each resolved folder, unless this turn has one of it already.

        `outlasts_turn` says that the change may come after the turn's end, as from a background command.
        """

    def turn_ended(self, turn_id: int) -> None:
        """Drop the turn's checkpoints of the folders that it did not change."""

    async def not_covered(self, folder: str, context: ToolContext, paths: Sequence[str] = ()) -> str:
        """Say in words what a checkpoint of the folder would leave out, or return an empty string.

        With `paths`, only what lies at or below those counts.
        """


class RootTurn(Struct, frozen=True):
    """The turn that a call's work counts towards: its own, or for a child's call, the parent."""

    id: int
    session_id: str
    #: The position in the transcript of the message that it answers.
    first_seq: int | None = None


class PolicyContext(Struct, frozen=True, kw_only=True):
    """All that the policy needs to judge a path or a command. It can be built without a turn."""

    settings: Settings
    #: Standing and session approvals, in the form of `Concern.grants`.
    granted: Collection[str] = ()
    #: Files and folders that extensions run or the model obeys, which no tool may change unasked.
    hook_scripts: Collection[Path] = ()
    #: Where commands run and relative paths start, if not in the workspace. It grants no access.
    workdir: Path | None = None
    #: The model's commands run in the sandbox, unless they are allowed to leave it.
    confined: bool = False
    #: Somebody can be asked.
    attended: bool = True

    @property
    def allowed(self) -> tuple[str, ...]:
        """Every grant that holds, whether a person gave it in a chat or config.yaml lists it."""
        return (*self.granted, *self.settings.command_allowlist)


class ToolContext(PolicyContext, frozen=True, kw_only=True):
    """One call's view of its turn, and the services that a tool may use."""

    source: Source
    session_id: str
    session_key: SessionKey
    turn_id: int
    #: None stands for the call's own turn.
    root_turn: RootTurn | None = None
    call_id: str
    #: The name of the role that the turn runs with.
    role: str
    #: The toolsets or tool names to which the turn is limited, within its role's. None is no limit.
    tool_limit: tuple[str, ...] | None = None
    #: Whether the turn may call the tool with this name. A tool that takes a path needs a file tool's right.
    offers: Callable[[str], bool] = lambda _name: False
    #: The variables that are read by plugins which stand in for a part of the gateway, such as a model.
    plugin_credentials: Callable[[], Collection[str]] = tuple
    #: The turn as extensions know it.
    scope: Scope | None = None
    #: What a person has said yes to before this call began. It is empty if nobody was asked.
    approved: Collection[Concern] = ()
    #: Where each path led when this call first named it, so that `run` acts on what `review` judged.
    located: dict[str, Any] = field(default_factory=dict)

    person: Person
    children: ChildTurns
    state: SessionState
    executor: Executor
    checkpoints: Checkpoints
    changed_files: ChangedFiles
    vouching: Vouching = Vouching()
    vision: Vision = Vision()
    #: Counts minutes of speech against the person's daily limit. Raises `ModelError` past that.
    spend_speech: Callable[[float], None] = lambda _minutes: None
    follow_ups: FollowUps = FollowUps()
    #: Whether the person has sent something for the running turn to read, which should end a mere wait.
    has_new_message: Callable[[], bool] = lambda: False
    #: Lets hooks rewrite a command's output. It takes the command, the output and the exit code.
    filter_output: Callable[[str, str, int], Awaitable[str]]


class Tool(Struct, frozen=True):
    """A tool as the registry holds it. Built-in ones are made by `define_tool`."""

    schema: ToolSchema
    #: The group that settings and roles name: `terminal`, `file`, `messaging`, `mcp-<server>`, ...
    toolset: str
    #: Runs on the gateway's loop, so it must not block. Returns JSON text; cancelling stops the work.
    run: Callable[[Arguments, ToolContext], Awaitable[str]]
    #: Called with the final arguments, perhaps several times. It may raise `ToolError` for bad ones.
    review: Callable[[Arguments, ToolContext], Concern | None] | None = None
    #: Puts the reason for refusing a call into this tool's own shape of result.
    refusal: Callable[[str], str] | None = None
    #: Returns a question for each chat or host that the call would reach and that nobody has vouched for.
    #: It is called once, after `review`. Without it, the URLs among the arguments are looked for.
    destinations: Callable[[Arguments, ToolContext], Awaitable[list[Concern]]] | None = None
    #: For a call that can do all that a command can, it returns a command line with the same effect, and
    #: otherwise None. Whatever blocks or guards `terminal` then holds for the call too.
    as_command: Callable[[Arguments, SessionKey], str | None] | None = None
    #: It comes from a plugin or an MCP server, so it is not known what it does with a URL.
    is_foreign: bool = False
    #: It asks the person, so it is offered only to turns in which somebody can answer.
    needs_person: bool = False
    #: Of the calls in one answer, those to such tools run one after another, since each builds on the last.
    runs_in_order: bool = False
    #: A few words that stand for a rarely used tool in requests, until the model loads it in full.
    summary: str = ""
