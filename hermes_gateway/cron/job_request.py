"""Which jobs a turn may see and change. A job can do nothing that the turn which made it could not."""

import asyncio
import contextlib
import shlex
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.roles import WEBHOOK, Role
from hermes_gateway.config.timezone import zone_of
from hermes_gateway.cron import editing, quota
from hermes_gateway.cron.destinations import review_chats, review_prompt
from hermes_gateway.cron.job import Job
from hermes_gateway.cron.jobs_file import Entry, job_from, read_entries
from hermes_gateway.cron.overview import describe, is_current
from hermes_gateway.cron.rights import works_in_folders
from hermes_gateway.cron.schedule import format_time
from hermes_gateway.cron.scripts import script_command
from hermes_gateway.tools import files
from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.policy.commands import judge_command
from hermes_gateway.tools.registry import ToolRegistry

#: With any of these fields, the model chooses what a job reports or who reads it.
_SHAPES_THE_REPORT = ("prompt", "name", "script", "workdir", "no_agent", "deliver")
_IMPERSONAL = ("id", "state", "schedule", "next_run_at", "last_run_at", "last_status")


def _has_new_prompt(job: Job, before: Job | None) -> bool:
    """Models send the prompt again when they change another field, which leaves its author as it was."""
    return before is None or job.prompt != before.prompt


class JobRequest:
    """One action on the jobs, on behalf of a turn. `fields` are the job's fields that the model gave."""

    def __init__(
        self, registry: ToolRegistry, context: ToolContext, action: str, job_id: str, fields: dict[str, Any]
    ) -> None:
        self._registry = registry
        self._action, self._job_id, self._fields = action, job_id, fields
        self._context = context
        self._settings, source = context.settings, context.source
        self._role = (context.scope and context.scope.role) or Role(context.role)
        self._tools = registry.offered(source.platform, self._role.tools, context.tool_limit).tools
        self._traits = self._settings.traits_of(source.platform)
        is_served = source.platform in self._settings.platforms or self._traits.always_on
        self._in_chat = bool(source.chat_id) and is_served

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (ConfigError, ValueError) as error:
            raise ToolError(self._without_path(str(error))) from None

    def _without_path(self, text: str) -> str:
        path = self._settings.home.jobs
        return text if self._role.is_owner else text.replace(str(path), path.name)

    def review(self) -> Concern | None:
        """Return why a person must approve. Raises `ToolError` for what no approval could allow."""
        if self._action == "list":
            return None
        # A job that makes jobs can multiply, and a webhook has no person whose role a job could take.
        if self._traits.scheduled or self._role.name == WEBHOOK.name:
            raise ToolError("A scheduled job or a webhook can list jobs, but not change them.")
        if not (self._in_chat or self._role.is_owner):
            raise ToolError("Jobs can be changed only from a chat, or by the operator.")
        with self._explained():
            entry = None if self._action == "create" else editing.find(self._visible(), self._job_id)
            concerns = [] if entry is None or self._is_own(entry) else [self._review_foreign_job()]
            if self._action not in ("pause", "remove"):
                concerns += self._review_job(editing.revised(self._settings, entry, self._changes(entry)))
        forbidden = next((each for each in concerns if each and each.forbidden), None)
        return forbidden or files.join_concerns(self._described(entry), concerns)

    async def destinations(self) -> list[Concern]:
        """Return a question for each page and chat of the job that nobody has vouched for."""
        if not self._rewrites(*_SHAPES_THE_REPORT):
            return []
        entry, job, before = self._revision()
        concerns = await review_chats(job, self._tools.get("send_message"), self._context)
        if self._rewrites("prompt") and _has_new_prompt(job, before):
            concerns += (await review_prompt(job, before, self._context))[1]
        return [msgspec.structs.replace(each, action=self._described(entry)) for each in concerns]

    async def run(self) -> str:
        """Carry the action out, and return the tool's result."""
        if self._rewrites("prompt"):
            _, job, before = self._revision()
            if _has_new_prompt(job, before):
                record, _ = await review_prompt(job, before, self._context)
                self._fields = self._fields | {"created_by_agent": msgspec.to_builtins(record)}
        with self._explained():
            return await asyncio.to_thread(self._perform)

    def _rewrites(self, *fields: str) -> bool:
        return self._action in ("create", "update") and not self._fields.keys().isdisjoint(fields)

    def _revision(self) -> tuple[Entry | None, Job, Job | None]:
        """Return the job's entry, the job as it would become, and the job as it is, if that is valid."""
        path, before = self._settings.home.jobs, None
        with self._explained():
            entry = None if self._action == "create" else editing.find(self._visible(), self._job_id)
            with contextlib.suppress(ConfigError):
                before = job_from(entry, path) if entry else None
            return entry, job_from(editing.revised(self._settings, entry, self._changes(entry)), path), before

    def _described(self, entry: Entry | None) -> str:
        given = " ".join(f"{key}={value!r}" for key, value in self._fields.items())
        subject = f" {entry['id']}" if entry else ""
        if entry and self._may_quote(entry):
            subject += f" ({entry.get('name')})"
        return f"cronjob {self._action}{subject} {given}".strip()

    def _perform(self) -> str:
        settings = self._settings
        now = format_time(time.time(), zone_of(settings))
        if self._action == "list":
            entries = self._visible()
            described = zip(entries, describe(settings, entries), strict=True)
            jobs = [self._summary(entry, job) for entry, job in described if is_current(job)]
            return result(success=True, count=len(jobs), jobs=jobs, now=now)
        if self._action == "create":
            entry = editing.create(settings, self._changes(None), self._check_room)
        else:
            entry = editing.find(self._visible(), self._job_id)
            # A new schedule brings back a job that was over, and a new text takes more room.
            grows = self._action == "update" and self._is_own(entry)
            check = partial(self._check_room, counts="schedule" in self._fields)
            entry = editing.apply_action(
                settings, self._action, entry["id"], self._changes(entry), check if grows else None
            )
        job = self._summary(entry, describe(settings, [entry])[0]) if self._action != "remove" else {}
        about = {key: job[key] for key in ("name", "schedule", "next_run_at") if key in job}
        return result(success=True, job_id=entry["id"], **about, job=job or None, now=now)

    def _check_room(self, entry: Entry, others: list[Entry], counts: bool = True) -> None:
        """It runs under the file's lock, since the calls of one round are all reviewed before any is run."""
        zone = zone_of(self._settings)
        if counts:
            held = sum(self._is_own(each) and not editing.is_spent(each, zone) for each in others)
            quota.check_count(held, self._role)
        if not self._role.is_owner:
            quota.check_share(entry, others)

    def _visible(self) -> list[Entry]:
        try:
            entries = read_entries(self._settings.home.jobs)
        except ConfigError:
            if self._role.is_owner:
                raise
            # The cause may quote other people's jobs.
            raise ToolError(
                "The jobs cannot be read. `hermes cron list` tells the bot's owner why."
            ) from None
        return [entry for entry in entries if self._role.is_owner or self._is_own(entry)]

    def _is_own(self, entry: Entry) -> bool:
        origin, source = entry.get("origin"), self._context.source
        if not self._in_chat or not isinstance(origin, dict):
            return not self._in_chat and not origin and self._role.is_owner
        creator = str(origin.get("user_id") or "")
        return bool(creator) and origin.get("platform") == source.platform and creator in source.user_ids

    def _may_quote(self, entry: Entry) -> bool:
        """Whether this chat may be shown the job's name and prompt.

        They are as private as the chat in which they were written, even from another owner.
        """
        origin, source = entry.get("origin"), self._context.source
        is_operator = self._traits.operator_only or not (self._in_chat or source.user_id)
        if is_operator or not isinstance(origin, dict):
            return True
        is_here = origin.get("platform") == source.platform and str(origin.get("chat_id")) in source.chat_ids
        return is_here or (source.chat_type == "dm" and self._is_own(entry))

    def _summary(self, entry: Entry, job: dict[str, Any]) -> dict[str, Any]:
        if not self._may_quote(entry):
            job = {key: job.get(key) for key in _IMPERSONAL} | {"name": "(private to another chat)"}
        return {
            key: self._without_path(value)[:300] if isinstance(value, str) else value
            for key, value in job.items()
            if value
        }

    def _changes(self, entry: Entry | None) -> dict[str, Any]:
        if self._action not in ("create", "update"):
            return {}
        changes, source = dict(self._fields), self._context.source
        if entry is None:
            # A model that has seen this chat's id may write it out.
            if changes.setdefault("deliver", "origin") == str(source.address) and self._in_chat:
                changes["deliver"] = "origin"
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

    def _require(self, tool: str, what: str, cure: str = "") -> None:
        if tool not in self._tools:
            raise ToolError(f"{what} needs the {tool} tool, which is not available here. {cure}".strip())

    def _review_foreign_job(self) -> Concern | None:
        self._require("write_file", "Changing someone else's job")
        path = files.locate(str(self._settings.home.jobs), self._context)
        concern = files.judge_write(path, self._context)
        return concern and Concern("", f"it is someone else's job, and {concern.reason}", concern.grants)

    def _review_job(self, entry: Entry) -> list[Concern | None]:
        job = job_from(entry, self._settings.home.jobs)
        if "schedule" in self._fields:
            quota.check_frequency(job.schedule, self._role, time.time())
        if not self._role.is_owner and len(self._fields.get("prompt", "")) > quota.MAX_PROMPT:
            raise ToolError(f"A job's prompt can have at most {quota.MAX_PROMPT:,} characters. Shorten it.")
        if "workdir" in self._fields and not works_in_folders(self._tools):
            self._require("read_file", "A working folder", "Leave workdir out.")
        if "deliver" in self._fields and not {"origin", "local"}.issuperset(map(str.lower, job.targets)):
            self._require("send_message", "Delivering to another chat", "Leave deliver out for this chat.")
        if not job.script:
            return []
        self._require("terminal", "A job with a script", "For a reminder, give only a prompt.")
        command = shlex.join(script_command(job.script_path(self._settings.home)))
        # A job's script runs outside the sandbox.
        unconfined = msgspec.structs.replace(self._context, confined=False)
        concern = judge_command(command, unconfined, job.workdir or "")
        if concern is None:
            return []
        return [Concern("", f"it runs `{command}`, and {concern.reason}", concern.grants, concern.forbidden)]
