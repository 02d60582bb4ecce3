"""The table of all slash commands, and the checks that come before one is run.

Commands come from providers: the built-in groups, plugins, and `quick_commands` in config.yaml. A name
that none of them offers may still stand for a skill.
"""

from collections.abc import Callable, Iterable
from functools import partial

import structlog
from msgspec.structs import replace

from hermes_gateway.agent.budget import CapReached
from hermes_gateway.chat.commands.command import Command, Invocation, Reply
from hermes_gateway.chat.commands.parsing import ANY_NAME, parse
from hermes_gateway.chat.commands.quick import quick_commands
from hermes_gateway.chat.sessions.manager import is_shared
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.roles import OWNER, Role
from hermes_gateway.hooks import events
from hermes_gateway.store import sessions
from hermes_gateway.store.database import Database
from hermes_gateway.store.inbox import Prompt

log = structlog.get_logger("hermes.commands")

#: Given a command's name, a platform and a role, it returns the name of the skill that the command stands
#: for. It returns an empty string if there is no such skill, or if the role cannot read it on that platform.
SkillLookup = Callable[[str, str, Role], str]

MAX_STACKED_SKILLS = 5


class CommandRegistry:
    """Finds the command that a name stands for, decides whether its sender may run it, and runs it."""

    def __init__(self, settings: LiveSettings, database: Database, skill_called_by: SkillLookup) -> None:
        self._settings = settings
        self._database = database
        self._skill_called_by = skill_called_by
        #: The `quick_commands` setting from which the table was last built.
        self._quick_setting: object = None
        self._by_provider: dict[str, list[Command]] = {}
        self._by_name: dict[str, Command] = {}

    def provide(self, provider: str, commands: Iterable[Command]) -> None:
        """Replace all commands of this provider. If two providers use one name, the earlier one keeps it."""
        self._by_provider[provider] = list(commands)
        by_name: dict[str, Command] = {}
        for provided in self._by_provider.values():
            for command in provided:
                for name in (command.name, *command.aliases):
                    by_name.setdefault(name.replace("_", "-"), command)
        self._by_name = by_name

    def all(self) -> list[Command]:
        """Return every command once, in the order of /help. Skills are not among them."""
        self._refresh_quick_commands()
        return list({command.name: command for command in self._by_name.values()}.values())

    def find(self, name: str) -> Command | None:
        """Return the command that has this name or alias. Skills are not looked up."""
        self._refresh_quick_commands()
        # Telegram's menu allows no hyphens, so an underscore counts as one.
        return self._by_name.get(name.lower().replace("_", "-"))

    def parse(self, text: str) -> tuple[str, str] | None:
        """Return the name and arguments of a command. An unusual name counts only if a skill has it."""
        if typed := parse(text):
            return typed
        typed = parse(text, ANY_NAME)
        return typed if typed and self._for_skill(typed[0]) else None

    def resolve(self, name: str, args: str) -> tuple[Command, str] | None:
        """Return the command to run and its arguments, or None if the name is no command and no skill.

        An alias from `quick_commands` resolves to its target, so the target's hooks and permissions apply.
        """
        command = self.find(name) or self._for_skill(name)
        if command and command.stands_for and (target := self.find(command.stands_for[0])):
            return target, f"{command.stands_for[1]} {args}".strip()
        return (command, args) if command else None

    def _for_skill(self, name: str) -> Command | None:
        skill = self._skill_called_by(name, "", OWNER) if name else ""
        if not skill:
            return None

        return Command(name.replace("_", "-"), "", partial(self._follow_skills, skill), is_skill=True)

    async def _follow_skills(self, first: str, call: Invocation) -> Reply:
        """Ask for a turn with this skill, and with those whose commands come next, as in `/a /b text`."""
        skills, text = [first], call.args
        while (typed := self.parse(text)) and not self.find(typed[0]) and self._for_skill(typed[0]):
            if not (skill := self._skill_called_by(typed[0], call.source.platform, call.role)):
                return f"/{typed[0]} is not available to you."
            if len(skills) == MAX_STACKED_SKILLS:
                return f"One message can call at most {MAX_STACKED_SKILLS} skills."
            skills.append(skill)
            text = typed[1]
        names = tuple(dict.fromkeys(skills))
        request = f"Follow the skill{'s' if names[1:] else ''} {', '.join(names)}."
        return Prompt(f"{request}\n\n{text}".strip(), skills=names)

    def _refresh_quick_commands(self) -> None:
        setting = self._settings.now.quick_commands
        if setting is self._quick_setting or not (setting or self._quick_setting):
            return
        self._quick_setting = setting
        commands = quick_commands(self._settings, self._database)
        self.provide("quick", commands)
        for each in commands:
            if self.find(each.name) is not each or parse(f"/{each.name}") != (each.name, ""):
                log.warning(
                    f"quick_commands.{each.name} is not used. Give it a name that no other command has, "
                    "of letters, digits, _ and -."
                )

    async def decide(self, command: Command, call: Invocation) -> tuple[Command, Invocation] | str:
        """Check the sender's rights and ask the hooks. Return what to run, or else the text to reply."""
        if refusal := self._refusal(command, call):
            return refusal
        source = call.source
        outcome = await call.uow.emit(
            events.Command(
                platform=source.platform,
                user_id=source.user_id,
                chat_id=source.chat_id,
                command=command.name,
                raw_command=call.name,
                args=call.args,
                raw_args=call.args,
            )
        )
        if (decision := outcome.decision) is None:
            return command, call
        log.info(
            "A hook decided on a command", command=command.name, hook=outcome.by, decision=decision.action
        )
        if decision.action == "handled":
            return decision.message or ""
        if decision.action != "redirect":
            return decision.message or f"/{call.name} was blocked by a hook."
        name = decision.values["name"]
        redirected = self.resolve(name, decision.values["args"])
        if redirected is None or self._refusal(redirected[0], call):
            return f"A hook turned this into /{name}, which is not available."
        target, args = redirected
        return target, replace(call, name=name, args=args)

    def _refusal(self, command: Command, call: Invocation) -> str:
        """Return why the sender may not run the command, or an empty string if they may."""
        role = call.role
        if command.is_skill:
            is_available = bool(self._skill_called_by(command.name, call.source.platform, role))
        else:
            is_available = role.may_use_command(command.name)
        if not is_available:
            refusal = f"/{command.name} is not available to you."
        elif command.changes_conversation and not role.is_owner and self._is_shared_with_an_owner(call):
            refusal = f"An owner takes part in this conversation, so only an owner can use /{command.name}."
        else:
            return ""
        log.info("Refused a command", command=command.name, user=call.source.user_id, role=role.name)
        return refusal

    def _is_shared_with_an_owner(self, call: Invocation) -> bool:
        if not is_shared(call.source, call.session_key):
            return False
        row = sessions.current(self._database.reader, call.session_key)
        return row is not None and row.has_owner

    async def run(self, command: Command, call: Invocation) -> Reply:
        """Run the command. If it fails, the reply says so, and the message is not tried again."""
        try:
            return await command.run(call)
        except CapReached as error:
            return str(error)
        except Exception as error:
            log.error("A command failed", command=command.name, exc_info=error)
            return f"/{command.name} failed. `hermes logs` has the details."
