"""What jobs and skills need that this gateway does not have."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hermes_gateway.agent.models import ModelClients
from hermes_gateway.compat.migration.imports import missing_in_script
from hermes_gateway.compat.migration.tool_names import missing_tools
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.settings import Settings
from hermes_gateway.cron.job import Job, base_url_problem, model_name
from hermes_gateway.cron.jobs_file import job_from, read_entries
from hermes_gateway.cron.scripts import script_command
from hermes_gateway.envelope import Address
from hermes_gateway.models.base import ModelError
from hermes_gateway.models.resolve import Resolver
from hermes_gateway.system.health import Finding
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.registry import SECOND_TOOLSETS, ToolRegistry
from hermes_gateway.tools.skills.front_matter import Skill
from hermes_gateway.tools.skills.library import SkillLibrary

#: This many skills get a line of their own. The rest share one.
MAX_SKILL_LINES = 8
_CURE = "Reword it, or add a plugin or MCP server that does this."


class RequirementChecker:
    """Compares jobs and skills with the tools, skills, models and platforms of a gateway that has loaded."""

    def __init__(
        self,
        settings: Settings,
        tools: ToolRegistry,
        skills: SkillLibrary,
        models: ModelClients,
        model_providers: Mapping[str, Any],
    ) -> None:
        self._settings = settings
        self._skills = skills
        self._models = models
        self._resolver = Resolver(settings, dict(model_providers))
        toolsets = {tool.toolset for tool in tools.all().values()}
        self._offered = {*tools.all(), *toolsets, *SECOND_TOOLSETS.values()}

    def check_jobs(self) -> Iterator[Finding]:
        for job in self._current_jobs():
            about = f'The job "{job.title}"'
            for text in self._failures(job):
                yield Finding("warning" if job.is_paused else "problem", "cron", f"{about}: {text}")
            if not job.no_agent:
                for text in self._missing_for_job(job):
                    yield Finding("warning", "cron", f"{about} {text}")

    def check_boot_file(self) -> Iterator[Finding]:
        text = _text_of(self._settings.home.root / "BOOT.md")
        if tools := missing_tools(text, self._offered):
            yield Finding("warning", "BOOT.md", f"BOOT.md names {_absent(tools)}. {_CURE}")

    def check_skills(self) -> Iterator[Finding]:
        """Warn of skills that name missing tools. hermes-agent's dozens of bundled ones share one line."""
        bundled_names = self._skills.bundled
        lacking = {
            each.name: tools for each in self._skills.listed("") if (tools := self._missing_for_skill(each))
        }
        own = [name for name in lacking if name not in bundled_names]
        for name in own[:MAX_SKILL_LINES]:
            yield Finding("warning", "skills", f"The skill {name} names {_absent(lacking[name])}.")
        if rest := own[MAX_SKILL_LINES:]:
            text = f"These skills also name tools that are not here: {', '.join(rest)}."
            yield Finding("warning", "skills", text)
        if bundled := [name for name in lacking if name in bundled_names]:
            text = f"These skills of hermes-agent's own name tools that are not here: {', '.join(bundled)}."
            yield Finding("warning", "skills", text)
        if lacking:
            text = "The model must do without those tools. To hide a skill, list it in skills.disabled."
            yield Finding("warning", "skills", text)

    def _current_jobs(self) -> Iterator[Job]:
        path = self._settings.home.jobs
        # Another check of `hermes doctor` reports the jobs that cannot be read.
        with contextlib.suppress(ConfigError):
            for entry in read_entries(path):
                with contextlib.suppress(ConfigError):
                    if (job := job_from(entry, path)).state.lower() != "completed":
                        yield job

    def _failures(self, job: Job) -> Iterator[str]:
        """Yield the reasons why every run of the job will fail, or will reach nobody."""
        if job.script:
            try:
                path = job.script_path(self._settings.home)
                if script_command(path)[0] == sys.executable:
                    yield from missing_in_script(path, self._settings)
            except (ValueError, OSError) as error:
                yield str(error)
        if not job.no_agent and (problem := base_url_problem(job, self._settings)):
            yield problem
        elif not job.no_agent and model_name(job, self._settings):
            yield from self._model_failures(job)
        for target in job.targets:
            platform = Address.parse(target).platform.strip()
            if platform == "origin" and job.origin and job.origin.chat_id:
                platform = job.origin.platform
            is_served = platform in self._settings.platforms or self._settings.traits_of(platform).local
            if not is_served and platform not in ("origin", "local", "all"):
                yield f"its report goes to {platform}, which is not served here. Change its `deliver`."

    def _model_failures(self, job: Job) -> Iterator[str]:
        name = model_name(job, self._settings)
        if name != job.model and self._resolver.renamed(name).default == name:
            yield f'there is no provider "{job.provider}". Change or remove its `provider` and `model`.'
            return
        # A mistake in the main model's settings has been reported once already.
        with contextlib.suppress(ModelError):
            self._models.configured()
            try:
                self._models.configured(name)
            except ModelError as error:
                yield str(error)

    def _missing_for_job(self, job: Job) -> Iterator[str]:
        """Yield the tools and skills that the model will be told to use, and will not find."""
        toolsets = self._unknown(job.enabled_toolsets or ())
        if tools := [*missing_tools(job.prompt, self._offered), *toolsets]:
            yield f"names {_absent(tools)}. {_CURE}"
        for name in job.skills:
            try:
                if tools := self._missing_for_skill(self._skills.named(name, "cron")):
                    yield f"follows the skill {name}, which names {_absent(tools)}."
            except ToolError:
                yield f"follows the skill {name}, which is missing or switched off. Take it out, or add it."

    def _missing_for_skill(self, skill: Skill) -> list[str]:
        text = _text_of(skill.path)
        named = (name for name in missing_tools(text, self._offered) if name not in skill.fallback_for)
        return [*self._unknown(skill.requires), *named]

    def _unknown(self, names: Sequence[str]) -> list[str]:
        """Return the names that are no tool or toolset. MCP tools pass, since a check starts no server."""
        known = {*self._offered, *self._settings.mcp_servers, "*", "all", "no_mcp"}
        return [name for name in names if name not in known and not name.startswith(("mcp", "hermes-"))]


def _text_of(path: Path) -> str:
    """Return a file's text, or "" if it cannot be read, since it then names no tool."""
    try:
        return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    except OSError:
        return ""


def _absent(tools: Sequence[str]) -> str:
    names = list(dict.fromkeys(tools))
    more = f" and {len(names) - 4} more" if len(names) > 4 else ""
    subject = "tools that are" if len(names) > 1 else "a tool that is"
    return f"{subject} not here: {', '.join(names[:4])}{more}"
