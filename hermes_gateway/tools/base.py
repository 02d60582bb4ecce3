"""What a tool is, and what it is told about the turn that calls it."""

from __future__ import annotations

import shlex
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import force_setattr

from hermes_gateway.envelope import SessionKey
from hermes_gateway.outside_json import whole_characters

if TYPE_CHECKING:
    from hermes_gateway.agent.turn import Turn
    from hermes_gateway.config.settings import Settings
    from hermes_gateway.envelope import Source
    from hermes_gateway.hooks.call import Scope
    from hermes_gateway.models.base import ToolSchema

Arguments = dict[str, Any]


class ToolError(Exception):
    """A failure that the model should read: its text becomes `{"error": text}`."""


class PolicyContext(Struct, frozen=True, kw_only=True):
    """All that the policy needs to judge a path or a command. It can be built without a turn."""

    settings: Settings
    #: Standing and session approvals, in the form of `Concern.grants`.
    granted: Collection[str] = ()
    #: Files that extensions run, which no tool may change unasked.
    hook_scripts: Collection[Path] = ()
    #: Where commands run and relative paths start, if not in the workspace. It grants no access.
    workdir: Path | None = None


class ToolContext(Struct, frozen=True):
    settings: Settings
    source: Source
    session_id: str
    session_key: SessionKey
    #: The name of the role that the turn runs with.
    role: str
    call_id: str
    #: Standing and session approvals, in the form of `Concern.grants`.
    granted: Collection[str]
    #: Files that extensions run, which no tool may change unasked.
    hook_scripts: Collection[Path]
    #: Lets hooks rewrite a command's output: `(command, output, exit code)`.
    filter_output: Callable[[str, str, int], Awaitable[str]]
    #: Tells the turn's chat something later, such as that a background command ended.
    notify: Callable[[str], Awaitable[object]]
    #: The turn as extensions know it.
    scope: Scope | None = None
    #: For a tool that has other calls made with the rights of its own.
    turn: Turn | None = None
    workdir: Path | None = None


class Concern(Struct, frozen=True):
    """Why a call may not run unasked."""

    #: Exactly what would happen, as the person who decides must see it.
    action: str
    reason: str
    #: What to remember so that the like is not asked again: an argv prefix such as `git push`, or
    #: `write:PATH`, `read:PATH`, `tool:NAME`. Empty when it can be allowed only once.
    grants: tuple[str, ...] = ()
    #: A standing refusal, which no answer and no mode overrides.
    forbidden: bool = False
    #: How the operator can allow it, where that is not `hermes approvals allow GRANT`.
    cure: str = ""

    def __post_init__(self) -> None:
        # A path that is not UTF-8 cannot be stored, and once mended it would grant some other file.
        if any(whole_characters(grant) != grant for grant in self.grants):
            force_setattr(self, "grants", ())
        for name in ("action", "reason", "cure"):
            force_setattr(self, name, whole_characters(getattr(self, name)))

    @property
    def how_to_allow(self) -> str:
        if self.cure or not self.grants:
            return self.cure
        return f"To allow it, run: `hermes approvals allow {shlex.join(self.grants)}`"


class Tool(Struct, frozen=True):
    schema: ToolSchema
    #: The group that settings and roles name: `terminal`, `file`, `messaging`, `mcp-<server>`, ...
    toolset: str
    #: Runs on the gateway's loop, so it must not block. Returns JSON text; cancelling stops the work.
    run: Callable[[Arguments, ToolContext], Awaitable[str]]
    #: Called with the final arguments. It may raise `ToolError` for bad ones.
    review: Callable[[Arguments, ToolContext], Concern | None] | None = None
    #: Puts the reason for refusing a call into this tool's own shape of result.
    refusal: Callable[[str], str] | None = None
