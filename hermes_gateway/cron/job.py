"""A job as jobs.json describes it."""

import hashlib
import os
import re
from datetime import UTC
from pathlib import Path

from msgspec import Struct

from hermes_gateway.config.paths import Home
from hermes_gateway.config.settings import Settings
from hermes_gateway.cron.schedule import Schedule, parse_time
from hermes_gateway.envelope import Address, Source


class RunFailed(Exception):
    """A run of a job has failed for the reason that the text gives, so no traceback is logged."""


class Repeat(Struct, frozen=True):
    """How often a job is to run, and how often it has."""

    #: None, zero or a negative number means no limit.
    times: int | None = None
    completed: int = 0


class AgentPrompt(Struct, frozen=True):
    """The record that the model wrote a job's prompt, which therefore vouches only for what is listed."""

    #: Of that prompt. Whoever changes the prompt without the `cronjob` tool makes it their own.
    digest: str
    #: The URLs and chats in it that its conversation had vouched for, or that a person approved.
    vouched: tuple[str, ...] = ()
    #: The hosts that a person approved for this job, in the form `host:NAME`.
    grants: tuple[str, ...] = ()


def prompt_digest(prompt: str) -> str:
    """Return a digest that stays the same when an editor changes only white space."""
    return hashlib.sha256(" ".join(prompt.split()).encode(errors="replace")).hexdigest()[:32]


class Job(Struct, frozen=True, kw_only=True):
    """A checked entry of jobs.json. Most fields have the names of its keys."""

    id: str
    name: str = ""
    prompt: str = ""
    schedule: Schedule
    repeat: Repeat = Repeat()
    enabled: bool = True
    state: str = "scheduled"
    deliver: tuple[str, ...] = ()
    #: Who made it, and in which chat. None means that the operator did.
    origin: Source | None = None
    #: The role that its creator had then. Only jobs that were made in a chat with this gateway have one.
    role: str = ""
    script: str = ""
    no_agent: bool = False
    workdir: str = ""
    model: str = ""
    provider: str = ""
    base_url: str = ""
    skills: tuple[str, ...] = ()
    context_from: tuple[str, ...] = ()
    enabled_toolsets: tuple[str, ...] | None = None
    #: The tools of the turns that wrote the job, if those were limited. The job gets no others.
    tool_limit: tuple[str, ...] | None = None
    #: It is read by hermes-agent's rules where those differ from ours. This is worked out, not written.
    is_from_hermes_agent: bool = False
    #: Earlier releases keep a field that begins with `created`, and do not warn of it.
    created_by_agent: AgentPrompt | None = None
    created_at: str = ""
    #: When `hermes cron` or the tool last gave it a new schedule.
    rescheduled_at: str = ""
    #: Each later time that is written here asks for one more run.
    run_requested_at: str = ""
    # These count only until gateway.db knows the job, so that saving an old copy repeats no run.
    next_run_at: str = ""
    last_run_at: str = ""
    last_status: str = ""
    last_error: str = ""

    def __post_init__(self) -> None:
        # An id is also the name of the folder of its reports.
        if not all(re.fullmatch(r"(?!\.)[\w .:@+-]{1,64}", each) for each in (self.id, *self.context_from)):
            raise ValueError("an id is up to 64 letters, digits, spaces and _-.:@+, with no dot first.")
        if not self.script and (self.no_agent or not (self.prompt.strip() or self.skills)):
            raise ValueError("it needs a script." if self.no_agent else "it needs a prompt or a script.")
        for time in filter(None, (self.run_requested_at, self.next_run_at, self.last_run_at)):
            parse_time(time, UTC)

    @property
    def title(self) -> str:
        return " ".join((self.name or self.prompt or self.script or self.id).split())[:60]

    @property
    def is_paused(self) -> bool:
        return not self.enabled or self.state.lower() == "paused"

    @property
    def targets(self) -> list[str]:
        """The targets of its report: `origin`, `local`, `all`, or any that `send_message` takes."""
        written = [target.strip() for each in self.deliver for target in each.split(",")]
        if self.origin and self.origin.chat_id and not self.role:
            # To hermes-agent, the bare name of the platform that a job came from means the chat it came from.
            written = ["origin" if target.lower() == self.origin.platform else target for target in written]
        default = "origin" if self.origin and not self.is_from_hermes_agent else "local"
        return list(filter(None, written)) or [default]

    @property
    def chats(self) -> tuple[str, ...]:
        """Its targets that may be other than a home channel, with `origin` written out."""
        origin = str(self.origin.address) if self.origin and self.origin.chat_id else "local"
        targets = (origin if target.lower() == "origin" else target for target in self.targets)
        return tuple(target for target in targets if Address.parse(target).names_chat)

    @property
    def own_words(self) -> str:
        """The text that vouches for URLs and chats in its runs. A person's prompt counts as a whole."""
        record = self.created_by_agent
        if record and record.digest == prompt_digest(self.prompt):
            return "\n".join(record.vouched)
        return self.prompt

    @property
    def toolset_platform(self) -> str:
        """The platform whose entry in `platform_toolsets` limits the job, or an empty string."""
        if self.is_from_hermes_agent:
            return ""
        return self.origin.platform if self.origin else "cron"

    def toolsets(self, settings: Settings) -> tuple[str, ...] | None:
        """Return the tools and toolsets that the job asks for, or None for all."""
        names = self.enabled_toolsets
        if self.role:
            return names
        if self.is_from_hermes_agent:
            names = names or settings.platform_toolsets.get("cron")
        if names is None or any(name == "all" or name.startswith("hermes-") for name in names):
            return None
        servers = [name for name in settings.mcp_servers if name in names or f"mcp-{name}" in names]
        # hermes-agent adds every MCP server to a list that says nothing about them.
        mentions_mcp = servers or any(name == "no_mcp" or name.startswith("mcp") for name in names)
        if self.is_from_hermes_agent and not mentions_mcp:
            servers = list(settings.mcp_servers)
        return (*names, *(f"mcp-{name}" for name in servers))

    def working_folder(self, settings: Settings) -> Path | None:
        return settings.workspace / os.path.expanduser(self.workdir) if self.workdir else None

    def script_path(self, home: Home) -> Path:
        """Return the path of the job's script. Raises ValueError unless it is a file inside scripts/."""
        folder = (home.root / "scripts").resolve()
        path = (folder / os.path.expanduser(self.script)).resolve()
        if not (path.is_relative_to(folder) and path.is_file()):
            raise ValueError(f"The script {self.script} must be a file inside {folder}. Put it there.")
        return path


def model_name(job: Job, settings: Settings) -> str:
    """Return the name of the job's model, or an empty string for the main model."""
    # hermes-agent writes the main provider into a job, even where that is `custom`.
    is_main = job.provider.lower() in ("", "auto", "custom") and job.provider not in settings.providers
    return job.model if is_main else f"{job.provider}:{job.model or settings.model.default}"


def base_url_problem(job: Job, settings: Settings) -> str:
    """Return an error if the job names its own endpoint, to which no key may be sent, and else ""."""
    if job.base_url.rstrip("/") in ("", settings.model.base_url.rstrip("/")):
        return ""
    return '"base_url" is not read. Add it under `providers` in config.yaml, and set "provider".'
