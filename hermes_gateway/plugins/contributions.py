"""Handing the tools, skills, models and prompt sections of the running plugins to the parts that use them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hermes_gateway.agent.turn import Turn
    from hermes_gateway.tools.base import Tool
    from hermes_gateway.tools.registry import ToolRegistry
    from hermes_gateway.tools.skills.library import SkillLibrary


class PluginContributions:
    """Remembers what the plugins provided last time, and passes on only the sorts that have changed."""

    def __init__(
        self,
        provided: Callable[[str], list[Any]],
        tools: ToolRegistry,
        skill_library: Callable[[], SkillLibrary],
        forget_models: Callable[[], None],
    ) -> None:
        """`provided` lists all items of one sort. `skill_library` is called only if a plugin has skills."""
        self._provided = provided
        self._tools = tools
        self._skill_library = skill_library
        self._forget_models = forget_models
        self._current: dict[str, list[Any]] = {}

    def publish(self) -> None:
        """Catch up after a plugin was loaded or removed, or has registered something more."""
        skills_before = self._current.get("skills", [])
        if self._refresh("tools", "tool_checks"):
            # The old ones go first, so that their names do not count as taken.
            self._tools.provide("plugins", ())
            self._tools.provide("plugins", self._available_tools())
        if self._refresh("skills"):
            self._replace_skills(skills_before)
        if self._refresh("model_providers", "model_wrappers"):
            self._forget_models()
        self._refresh("prompt_sections")

    def prompt_section(self, turn: Turn) -> str:
        """Return the paragraphs that plugins add to this turn's system prompt."""
        sections = () if turn.bare else self._current.get("prompt_sections", ())
        return "\n\n".join(filter(None, (section(turn.session.id) for section in sections)))

    def _refresh(self, *sorts: str) -> bool:
        """Read these sorts again, and return whether any of them has changed."""
        latest = {sort: self._provided(sort) for sort in sorts}
        has_changed = any(items != self._current.get(sort, []) for sort, items in latest.items())
        self._current |= latest
        return has_changed

    def _available_tools(self) -> list[Tool]:
        taken, tools = set(self._tools.all()), []
        for offer in self._current["tools"]:
            name = offer.tool.schema.name
            if name in taken and not offer.may_override:
                offer.refuse()
            elif offer.is_available:
                taken.add(name)
                tools.append(offer.tool)
        return tools

    def _replace_skills(self, before: list[Any]) -> None:
        library = self._skill_library()
        for name, _path, _description in before:
            library.unregister(name)
        for name, path, description in self._current["skills"]:
            if path.exists():
                library.register(name, path, description)
