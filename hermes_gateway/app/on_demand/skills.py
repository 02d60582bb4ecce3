"""Wiring of skills."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from hermes_gateway.agent.turn import Turn
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.roles import Role
from hermes_gateway.tools.base import Arguments, Tool, ToolContext
from hermes_gateway.tools.registry import Toolbox, ToolRegistry
from hermes_gateway.tools.skills.definitions import skill_tools

if TYPE_CHECKING:
    from hermes_gateway.tools.skills.inline_shell import CallTool
    from hermes_gateway.tools.skills.library import SkillLibrary
    from hermes_gateway.tools.skills.workings import SkillWorkings

#: The tools whose programs get the secrets that skills declare.
_RUN_PROGRAMS = ("terminal", "execute_code")


class Skills:
    """Offers the tools for skills, and loads the library once there is a skill or a tool is called."""

    def __init__(
        self,
        settings: LiveSettings,
        tools: ToolRegistry,
        toolbox_of: Callable[[Turn], Toolbox],
        call_tool: CallTool,
    ) -> None:
        self._settings = settings
        self._tools = tools
        self._toolbox_of = toolbox_of
        self._call_tool = call_tool
        self._library: SkillLibrary | None = None
        self._workings: SkillWorkings | None = None

    def library(self) -> SkillLibrary:
        """Return the library, which the first call builds."""
        if self._library is None:
            from hermes_gateway.tools.skills.library import SkillLibrary

            self._library = SkillLibrary(self._settings, self._offer_tools)
        return self._library

    def paths(self) -> list[Path]:
        """Return everything that skills are read from, or will be once it exists."""
        now = self._settings.now
        return [*now.skills.folders(now.home), *(self._library.paths_elsewhere() if self._library else ())]

    def with_secrets(self, tools: list[Tool]) -> list[Tool]:
        """Return the tools. Those that run programs pass on the variables which skills have declared."""
        return [self._passing_secrets(tool) if tool.schema.name in _RUN_PROGRAMS else tool for tool in tools]

    async def reload(self) -> None:
        """Read the skills' folders again, if there are any, and offer the tools."""
        now = self._settings.now
        if self._library or any(folder.is_dir() for folder in now.skills.folders(now.home)):
            await asyncio.to_thread(self.library().reload)
        self._offer_tools()

    def prompt_section(self, turn: Turn) -> str:
        return self._library.prompt(turn.source.platform, self._toolbox_of(turn)) if self._library else ""

    def called_by(self, command: str, platform: str, role: Role) -> str:
        """Return the name of the skill that a slash command stands for, if the role can read it there."""
        library = self._readable_by(platform, role)
        skill = library.called_by(command, platform) if library else None
        return skill.name if skill else ""

    def as_commands(self, query: str, platform: str, role: Role) -> dict[str, str]:
        """Return the descriptions of the skills that fit the query, or of all, by their slash commands."""
        if (library := self._readable_by(platform, role)) is None:
            return {}
        from hermes_gateway.tools.skills.library import command_name

        own_first = sorted(library.listed(platform), key=lambda skill: skill.name in library.bundled)
        skills = library.search(query, platform) if query else own_first
        return {command_name(skill.name): skill.description for skill in skills}

    def _readable_by(self, platform: str, role: Role) -> SkillLibrary | None:
        return (
            self._library if "skill_view" in self._tools.offered(platform, role.tools, None).tools else None
        )

    def _offer_tools(self) -> None:
        has_skills = self._library is not None and not self._library.is_empty
        self._tools.provide("skills", skill_tools(self._load_workings, has_skills))

    def _load_workings(self) -> SkillWorkings:
        if self._workings is None:
            from hermes_gateway.tools.skills.workings import SkillWorkings

            self._workings = SkillWorkings(self.library(), self._call_tool)
        return self._workings

    def _passing_secrets(self, tool: Tool) -> Tool:
        async def run(arguments: Arguments, context: ToolContext) -> str:
            if self._library and (skills := self._library.declaring_variables(context.source.platform)):
                from hermes_gateway.tools.skills.secrets import with_secrets_passed

                context = with_secrets_passed(skills, context)
            return await tool.run(arguments, context)

        return replace(tool, run=run)
