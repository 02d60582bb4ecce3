"""A call of the `cronjob` tool. A job can do nothing that the turn which made it could not."""

import asyncio
import contextlib
import shlex
import time
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.roles import Role
from hermes_gateway.config.timezone import zone_of
from hermes_gateway.cron import editing
from hermes_gateway.cron.jobs_file import Entry, job_from, read_entries
from hermes_gateway.cron.overview import describe, is_current
from hermes_gateway.cron.runs import script_command
from hermes_gateway.cron.schedule import iso, means_no_value
from hermes_gateway.tools import files
from hermes_gateway.tools.base import Arguments, Concern, ToolContext, ToolError
from hermes_gateway.tools.builtin import terminal
from hermes_gateway.tools.calls import parse, result
from hermes_gateway.tools.registry import ToolRegistry

#: For each person who is not an owner.
MAX_JOBS = 20
Line = Annotated[str, Meta(max_length=1000)]
_IMPERSONAL = ("id", "state", "schedule", "next_run_at", "last_run_at", "last_status")


class _Call(Struct, omit_defaults=True):
    action: Literal["create", "list", "update", "pause", "resume", "remove", "run"]
    job_id: str = ""
    name: Line = ""
    schedule: Line = ""
    prompt: Annotated[str, Meta(max_length=10_000)] = ""
    deliver: Line = ""
    script: Line = ""
    workdir: Line = ""
    repeat: int | None = None
    no_agent: bool | None = None


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (ConfigError, ValueError) as error:
        raise ToolError(str(error)) from None


class Request:
    def __init__(self, registry: ToolRegistry, arguments: Arguments, context: ToolContext) -> None:
        self._registry = registry
        if arguments.get("deliver") == "none":
            arguments = {**arguments, "deliver": "local"}
        self._call = parse({key: it for key, it in arguments.items() if not means_no_value(it)}, _Call)
        self._context = context
        self._settings, source = context.settings, context.source
        self._role = (context.scope and context.scope.role) or Role(context.role)
        turn_tools = context.turn.tools if context.turn else None
        self._tools = registry.offered(source.platform, self._role.tools, turn_tools).tools
        self._in_chat = bool(source.chat_id) and source.platform in (*self._settings.platforms, "fake")

    def review(self) -> Concern | None:
        """Raises `ToolError` for what this turn may not do, whoever approves."""
        call, context = self._call, self._context
        if call.action == "list":
            return None
        # A job that makes jobs can multiply, and a webhook has no person whose role a job could take.
        if context.source.platform == "cron" or self._role.name == "webhook":
            raise ToolError("A scheduled job or a webhook can list jobs, but not change them.")
        if not (self._in_chat or self._role.is_owner):
            raise ToolError("Jobs can be changed only from a chat, or by the operator.")
        with _explained():
            visible = self._visible()
            entry = None if call.action == "create" else editing.find(visible, call.job_id)
            concerns = [] if entry is None or self._is_own(entry) else [self._as_a_write()]
            zone = zone_of(self._settings)
            held = sum(not editing.is_spent(each, zone) for each in visible)
            if entry is None and not self._role.is_owner and held >= MAX_JOBS:
                raise ToolError(f"You have {MAX_JOBS} jobs already, which is the limit. Remove some.")
            if call.action not in ("pause", "remove"):
                concerns += self._review_job(editing.revised(self._settings, entry, self._changes(entry)))
        given = " ".join(f"{key}={value!r}" for key, value in self._given().items())
        subject = f" {entry['id']}" if entry else ""
        if entry and self._may_quote(entry):
            subject += f" ({entry.get('name')})"
        action = f"cronjob {call.action}{subject} {given}".strip()
        forbidden = next((each for each in concerns if each and each.forbidden), None)
        return forbidden or files.join_concerns(action, concerns)

    async def run(self) -> str:
        with _explained():
            return await asyncio.to_thread(self._perform)

    def _perform(self) -> str:
        call, settings = self._call, self._settings
        now = iso(time.time(), zone_of(settings))
        if call.action == "list":
            entries = self._visible()
            described = zip(entries, describe(settings, entries), strict=True)
            jobs = [self._brief(entry, job) for entry, job in described if is_current(job)]
            return result(success=True, count=len(jobs), jobs=jobs, now=now)
        if call.action == "create":
            entry = editing.create(settings, self._changes(None))
        else:
            entry = editing.find(self._visible(), call.job_id)
            entry = editing.act(settings, call.action, entry["id"], self._changes(entry))
        job = self._brief(entry, describe(settings, [entry])[0]) if call.action != "remove" else {}
        about = {key: job[key] for key in ("name", "schedule", "next_run_at") if key in job}
        return result(success=True, job_id=entry["id"], **about, job=job or None, now=now)

    def _visible(self) -> list[Entry]:
        entries = read_entries(self._settings.home.jobs)
        return [entry for entry in entries if self._role.is_owner or self._is_own(entry)]

    def _is_own(self, entry: Entry) -> bool:
        origin, source = entry.get("origin"), self._context.source
        if not self._in_chat or not isinstance(origin, dict):
            return not self._in_chat and not origin and self._role.is_owner
        creator = str(origin.get("user_id") or "")
        return bool(creator) and origin.get("platform") == source.platform and creator in source.user_ids

    def _may_quote(self, entry: Entry) -> bool:
        """A job's words are as private as the chat in which they were said, even from another owner."""
        origin, source = entry.get("origin"), self._context.source
        is_operator = source.platform == "cli" or not (self._in_chat or source.user_id)
        if is_operator or not isinstance(origin, dict):
            return True
        is_here = origin.get("platform") == source.platform and str(origin.get("chat_id")) in source.chat_ids
        return is_here or (source.chat_type == "dm" and self._is_own(entry))

    def _brief(self, entry: Entry, job: dict[str, Any]) -> dict[str, Any]:
        if not self._may_quote(entry):
            job = {key: job.get(key) for key in _IMPERSONAL} | {"name": "(private to another chat)"}
        return {key: value[:300] if isinstance(value, str) else value for key, value in job.items() if value}

    def _given(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self._call)
        return {key: value for key, value in fields.items() if key not in ("action", "job_id")}

    def _changes(self, entry: Entry | None) -> dict[str, Any]:
        if self._call.action not in ("create", "update"):
            return {}
        changes, source = self._given(), self._context.source
        if entry is None:
            changes.setdefault("deliver", "origin")
            if self._in_chat:
                changes |= {"origin": msgspec.to_builtins(source), "role": self._role.name}
        if (entry is None or self._is_own(entry)) and self._needs_limit(entry or changes):
            before = entry.get("tool_limit") if entry else None
            changes["tool_limit"] = [
                name for name in self._tools if not isinstance(before, list) or name in before
            ]
        return changes

    def _needs_limit(self, entry: Entry) -> bool:
        """Whether the job could otherwise get a tool that this turn lacks."""
        # A job with a role is held to the toolsets of its chat's platform at each run.
        platform = self._context.source.platform if entry.get("role") else ""
        return "*" not in self._role.tools or len(self._tools) < len(self._registry.offered(platform).tools)

    def _require(self, tool: str, what: str) -> None:
        if tool not in self._tools:
            raise ToolError(f"{what} needs the {tool} tool, which is not available here.")

    def _as_a_write(self) -> Concern | None:
        self._require("write_file", "Changing someone else's job")
        path = files.locate(str(self._settings.home.jobs), self._context)
        concern = files.judge_write(path, self._context)
        return concern and Concern("", f"it is someone else's job, and {concern.reason}", concern.grants)

    def _review_job(self, entry: Entry) -> list[Concern | None]:
        job = job_from(entry, self._settings.home.jobs)
        if self._call.schedule and job.schedule.kind == "interval" and job.schedule.minutes < 1:
            raise ToolError("A job can repeat at most once a minute.")
        if self._call.deliver and not {"origin", "local"}.issuperset(job.targets):
            self._require("send_message", "Delivering to another chat")
        if not job.script:
            return []
        self._require("terminal", "A job with a script")
        command = shlex.join(script_command(job.script_path(self._settings.home)))
        concern = terminal.review({"command": command, "workdir": job.workdir}, self._context)
        reason = concern and f"it runs `{command}`, and {concern.reason}"
        return [concern and Concern("", reason or "", concern.grants, concern.forbidden)]
