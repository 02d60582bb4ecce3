"""Handing what the running plugins provide to the parts that use it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hermes_gateway.agent.turn import Turn
    from hermes_gateway.app.core import Core
    from hermes_gateway.tools.base import Tool


class PluginContributions:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._last: dict[str, list[Any]] = {}
        core.prompt.sections.append(self._prompt)

    def publish(self) -> None:
        core, skills_before = self._core, self._last.get("skills", [])
        if self._changed("tools") | self._changed("tool_checks"):
            core.tools.provide("plugins", ())
            core.tools.provide("plugins", self._tools())
        if self._changed("skills"):
            for name, *_ in skills_before:
                core.skills.unregister(name)
            for skill in self._last["skills"]:
                if skill[1].exists():
                    core.skills.register(*skill)
            core.tools.provide("skills", core.skills.tools())
        if self._changed("model_providers") | self._changed("model_wrappers"):
            core.models.forget()
        self._changed("prompt_sections")

    def _changed(self, sort: str) -> bool:
        before = self._last.get(sort, [])
        self._last[sort] = self._core.extensions.provided(sort)
        return self._last[sort] != before

    def _tools(self) -> list[Tool]:
        taken, tools = set(self._core.tools.all()), []
        for offer in self._last["tools"]:
            name = offer.tool.schema.name
            if name in taken and not offer.may_override:
                offer.refuse()
            elif offer.is_available:
                taken.add(name)
                tools.append(offer.tool)
        return tools

    def _prompt(self, turn: Turn) -> str:
        sections = () if turn.bare else self._last.get("prompt_sections", ())
        return "\n\n".join(filter(None, (section(turn.session.id) for section in sections)))
