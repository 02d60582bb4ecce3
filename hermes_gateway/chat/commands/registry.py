"""Slash commands: recognising one, letting hooks decide, and running it."""

import re
from collections.abc import Awaitable, Callable, Iterable

import structlog
from msgspec import Struct
from msgspec.structs import replace

from hermes_gateway.agent.budget import CapReached
from hermes_gateway.chat.sessions.manager import is_shared
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.roles import OWNER, Role
from hermes_gateway.envelope import Inbound, SessionKey, Source
from hermes_gateway.hooks import events
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.store import sessions
from hermes_gateway.store.database import Database
from hermes_gateway.store.inbox import Prompt

log = structlog.get_logger("hermes.commands")

_SLASH = re.compile(r"/([A-Za-z][\w-]{0,63})(?:\s+(.*))?", re.DOTALL)


class Invocation(Struct, frozen=True):
    #: The inbox's id for the message.
    id: int
    message: Inbound
    #: As typed, in lower case.
    name: str
    args: str
    role: Role
    session_key: SessionKey
    #: What is staged on it commits together with the reply, so it happens exactly once.
    uow: UnitOfWork

    @property
    def source(self) -> Source:
        return self.message.source


class Command(Struct, frozen=True):
    name: str
    description: str
    #: Returns the reply, if there is one, or the turn to run in its place.
    run: Callable[[Invocation], Awaitable[str | Prompt | None]]
    aliases: tuple[str, ...] = ()
    args_hint: str = ""
    #: It overtakes the session's running turn, so it must not change the session.
    urgent: bool = False
    #: Its reply goes ahead of the other messages that wait for the chat.
    reply_overtakes: bool = False
    #: It changes a conversation for all who share it.
    reshapes: bool = False
    #: The name and first arguments of the command that it is short for.
    stands_for: tuple[str, str] | None = None
    #: It only asks the model to follow a skill, so it is for those who can read that skill.
    is_skill: bool = False


def parse(text: str) -> tuple[str, str] | None:
    match = _SLASH.fullmatch(text.strip()) if text.lstrip().startswith("/") else None
    return (match[1].lower(), match[2] or "") if match else None


def name_in(text: str) -> str:
    """The command that the text begins with, or nothing."""
    return typed[0] if (typed := parse(text)) else ""


class CommandRegistry:
    def __init__(self, settings: LiveSettings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._quick: object = None
        self._groups: dict[str, list[Command]] = {}
        self._by_name: dict[str, Command] = {}
        #: Gives the skill that a name stands for, on a platform and for a role. Skills are not in the menu.
        self.skill_called_by: Callable[[str, str, Role], str] = lambda *_: ""

    def provide(self, provider: str, commands: Iterable[Command]) -> None:
        """Replace all that this provider offers. Of two with one name, the earlier provider's counts."""
        self._groups[provider] = list(commands)
        by_name: dict[str, Command] = {}
        for group in self._groups.values():
            for command in group:
                for name in (command.name, *command.aliases):
                    by_name.setdefault(name.replace("_", "-"), command)
        self._by_name = by_name

    def all(self) -> list[Command]:
        self._follow_settings()
        return list({command.name: command for command in self._by_name.values()}.values())

    def find(self, name: str) -> Command | None:
        self._follow_settings()
        # Telegram's menu allows no hyphens.
        return self._by_name.get(name.lower().replace("_", "-"))

    def resolve(self, name: str, args: str) -> tuple[Command, str] | None:
        """The command and arguments that are meant. An alias has its target's hooks and permissions."""
        command = self.find(name) or self._for_skill(name)
        if command and command.stands_for and (target := self.find(command.stands_for[0])):
            return target, f"{command.stands_for[1]} {args}".strip()
        return (command, args) if command else None

    def _for_skill(self, name: str) -> Command | None:
        if not (skill := name and self.skill_called_by(name, "", OWNER)):
            return None

        async def run(call: Invocation) -> Prompt:
            return Prompt(f"Read the skill {skill} with skill_view, and follow it.\n\n{call.args}".strip())

        return Command(name.replace("_", "-"), "", run, is_skill=True)

    def _follow_settings(self) -> None:
        if (quick := self._settings.now.quick_commands) is self._quick or not (quick or self._quick):
            return
        from hermes_gateway.chat.commands.quick import quick_commands

        self._quick = quick
        ours = quick_commands(self._settings, self._database)
        self.provide("quick", ours)
        for each in ours:
            if self.find(each.name) is not each or parse(f"/{each.name}") != (each.name, ""):
                log.warning(
                    f"quick_commands.{each.name} is not used. Give it a name that no other command has, "
                    "of letters, digits, _ and -."
                )

    async def decide(self, command: Command, call: Invocation) -> tuple[Command, Invocation] | str:
        """What to run after the hooks have had their say, or what to reply instead."""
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
        if decision.action != "redirect":
            return decision.message or (
                "" if decision.action == "handled" else f"/{call.name} was blocked by a hook."
            )
        name = decision.values["name"]
        other = self.resolve(name, decision.values["args"])
        if other is None or self._refusal(other[0], call):
            return f"A hook turned this into /{name}, which is not available."
        return other[0], replace(call, name=name, args=other[1])

    def _refusal(self, command: Command, call: Invocation) -> str:
        key, role = call.session_key, call.role
        if command.is_skill:
            is_available = bool(self.skill_called_by(command.name, call.source.platform, role))
        else:
            is_available = role.may_use_command(command.name)
        if not is_available:
            refusal = f"/{command.name} is not available to you."
        elif (
            command.reshapes
            and not role.is_owner
            and is_shared(call.source, key)
            and (row := sessions.current(self._database.reader, key))
            and row.has_owner
        ):
            refusal = f"An owner takes part in this conversation, so only an owner can use /{command.name}."
        else:
            return ""
        log.info("Refused a command", command=command.name, user=call.source.user_id, role=role.name)
        return refusal

    async def run(self, command: Command, call: Invocation) -> str | Prompt | None:
        try:
            return await command.run(call)
        except CapReached as error:
            return str(error)
        except Exception as error:
            # The sender hears of it, and the message is not tried again.
            log.error("A command failed", command=command.name, exc_info=error)
            return f"/{command.name} failed. `hermes logs` has the details."
