"""Wiring of skills."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from hermes_gateway.agent.turn import Turn
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.roles import Role
from hermes_gateway.tools.base import Tool
from hermes_gateway.tools.registry import Toolbox, ToolRegistry

if TYPE_CHECKING:
    from hermes_gateway.tools.skills.library import SkillLibrary


class Skills:
    """Offers skills to the model, once there is a folder of them or a plugin provides one."""

    def __init__(
        self, settings: LiveSettings, tools: ToolRegistry, toolbox_of: Callable[[Turn], Toolbox]
    ) -> None:
        self._settings = settings
        self._tools = tools
        self._toolbox_of = toolbox_of
        self._library: SkillLibrary | None = None

    def library(self) -> SkillLibrary:
        """Return the library, which the first call builds."""
        if self._library is None:
            from hermes_gateway.tools.skills.library import SkillLibrary

            self._library = SkillLibrary(self._settings)
        return self._library

    def are_in_use(self) -> bool:
        now = self._settings.now
        return self._library is not None or any(folder.is_dir() for folder in now.skills.folders(now.home))

    def paths(self) -> list[Path]:
        """Return everything that skills are read from, or will be once it exists."""
        now = self._settings.now
        return [*now.skills.folders(now.home), *(self._library.paths_elsewhere() if self._library else ())]

    def with_secrets(self, tools: list[Tool]) -> list[Tool]:
        """Return the tools, with a terminal that passes on the variables which skills have declared."""
        passing = self.library().secrets.passing_variables
        return [passing(tool) if tool.schema.name == "terminal" else tool for tool in tools]

    async def reload(self) -> None:
        """Read the skills' folders again, and offer `skill_view` if there are any skills."""
        await asyncio.to_thread(self.library().reload)
        self._tools.provide("skills", self.library().tools())

    def prompt_section(self, turn: Turn) -> str:
        return self._library.prompt(turn.source.platform, self._toolbox_of(turn)) if self._library else ""

    def called_by(self, command: str, platform: str, role: Role) -> str:
        """Return the name of the skill that a slash command stands for, if the role can read it there."""
        if self._library is None or "skill_view" not in self._tools.offered(platform, role.tools, None).tools:
            return ""
        skill = self._library.called_by(command, platform)
        return skill.name if skill else ""
