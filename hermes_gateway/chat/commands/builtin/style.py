"""/personality and /reasoning: the model's manner, and how hard it thinks."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import get_args

from msgspec import Struct

from hermes_gateway.agent.models import ModelClients
from hermes_gateway.agent.prompt import PromptBuilder
from hermes_gateway.agent.reasoning import choose_effort, chosen_effort, is_shown_on
from hermes_gateway.agent.session import Session
from hermes_gateway.chat.commands.command import Invocation, command
from hermes_gateway.chat.outbound.quoting import excerpt, quoted
from hermes_gateway.chat.sessions.manager import SessionManager
from hermes_gateway.config.agent_style import Effort
from hermes_gateway.config.convert import Keys
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.edit import Changes
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.models.base import ModelError
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.store.database import Database

_LEVELS = get_args(Effort)
_NO_PERSONALITY = ("none", "default", "neutral")
_DISPLAY_WORDS = {"show": True, "on": True, "hide": False, "off": False}
#: Phones turn two hyphens into a dash.
_FOR_ALL = ("--global", "—global", "–global")
_REASONING_USAGE = (
    f"Send /reasoning with a level ({', '.join(_LEVELS)}), and add `--global` to save it for every "
    "conversation. `reset` goes back to the saved level. `show` and `hide` switch the display of reasoning."
)


class StyleCommands(Struct, frozen=True):
    """The commands that change how the model answers."""

    settings: LiveSettings
    database: Database
    sessions: SessionManager
    models: ModelClients
    prompt: PromptBuilder
    #: Reads the settings again. It raises `ConfigError` if they cannot be used.
    reload_settings: Callable[[], Awaitable[object]]

    @command("personality", "Show or change the personality", args_hint="[name|none]")
    async def personality(self, call: Invocation) -> str:
        name, known = call.args.strip().lower(), self.settings.now.agent.personalities_by_name()
        if name in _NO_PERSONALITY or name in known:
            text = "" if name in _NO_PERSONALITY else known[name].text
            if problem := await self._save(("agent", "system_prompt"), text):
                return problem
            self.prompt.drop_start_up_personality()
            return f"The personality is now {quoted(name)}, in every chat." if text else "No personality now."
        lines = [f"There is no personality called {quoted(name)}."] if name else []
        if not known:
            example = "`hermes config set agent.personalities.brief 'Answer in one sentence.'`"
            return " ".join((*lines, f"No personalities are set up. To add one, run {example}"))
        for each, entry in known.items():
            mark = " (current)" if entry.text and entry.text == self.prompt.personality() else ""
            lines.append(
                f"- {quoted(each)}{mark}: {excerpt(self.settings.shown(entry.description or entry.text))}"
            )
        return "\n".join((*lines, "", "Send /personality with a name, or with `none`."))

    @command(
        "reasoning",
        "Show or change how hard the model thinks",
        args_hint="[level|reset|show|hide] [--global]",
        changes_conversation=True,
    )
    async def reasoning(self, call: Invocation) -> str:
        words = call.args.lower().split()
        wanted = " ".join(word for word in words if word not in _FOR_ALL)
        is_for_all = any(word in _FOR_ALL for word in words)
        if not words:
            return f"{self._describe_reasoning(call)}\n\n{_REASONING_USAGE}"
        if wanted not in (*_LEVELS, *_DISPLAY_WORDS, "reset"):
            return _REASONING_USAGE
        if (is_for_all or wanted in _DISPLAY_WORDS) and not call.role.is_owner:
            return "That changes other people's conversations too, so only an owner can do it."
        if wanted in _DISPLAY_WORDS:
            return await self._display(call.source.platform, _DISPLAY_WORDS[wanted])
        level = "" if wanted == "reset" else wanted
        if is_for_all and (problem := await self._save(("agent", "reasoning_effort"), level)):
            return problem
        chosen = "" if is_for_all else level
        # A cached session would keep the old level.
        self.sessions.forget(call.session_key)
        row = self.sessions.peek(call.session_key)
        if row is None and chosen:
            row = Session.begin(call.uow, call.source, call.session_key).row
        if row:
            call.uow.stage(choose_effort(row.id, chosen))
        return ("Saved. " if is_for_all else "") + self._describe_level(call, chosen)

    async def _display(self, platform: str, is_shown: bool) -> str:
        problem = await self._save(("display", "platforms", platform, "show_reasoning"), is_shown)
        hidden = "Reasoning is now hidden. The model thinks as before, and `/reasoning none` stops that."
        return problem or (
            f"Reasoning is now shown on {platform}, if the model sends it." if is_shown else hidden
        )

    def _describe_reasoning(self, call: Invocation) -> str:
        row = self.sessions.peek(call.session_key)
        level = self._describe_level(call, chosen_effort(self.database, row.id) if row else "")
        return (
            f"{level} It is {'shown' if is_shown_on(call.source.platform, self.settings.now) else 'hidden'}."
        )

    def _describe_level(self, call: Invocation, chosen: str) -> str:
        if chosen:
            return f"Reasoning is `{chosen}` in this conversation."
        agent, row = self.settings.now.agent, self.sessions.peek(call.session_key)
        name = (row.model if row else "") or self.sessions.chat_settings(call.source).model
        try:
            level = agent.effort_for(self.models.for_platform(call.source.platform, name).name)
        except ModelError as error:
            return str(error)
        key = "reasoning_effort" if level == agent.reasoning_effort else "reasoning_overrides"
        return f"Reasoning is `{level}`, from `agent.{key}`." if level else "Reasoning is left to the model."

    async def _save(self, keys: Keys, value: object) -> str:
        """Save a value in config.yaml and apply it. Return why that failed, or an empty string."""
        try:
            await asyncio.to_thread(Changes(config={keys: value}).save, self.settings.now.home, load_settings)
            await self.reload_settings()
        except ConfigError as error:
            return f"Nothing was changed: {error}"
        return ""
