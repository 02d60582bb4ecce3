"""What a slash command is, and how a built-in one is declared.

Built-in commands come in groups. A group is a class that holds the parts which its commands use, and
each method that is marked with `@command` is one command. `app/commands.py` lists the groups.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct

from hermes_gateway.config.roles import Role
from hermes_gateway.envelope import Inbound, SessionKey, Source
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.store.inbox import Prompt

Group = TypeVar("Group")
#: The text to reply with, a prompt for the agent to answer instead, or None for no reply.
Reply = str | Prompt | None


class Invocation(Struct, frozen=True):
    """One use of a command: who sent it, where, and with which arguments."""

    #: The inbox's id for the message.
    id: int
    message: Inbound
    #: The name as it was typed, in lower case. It may be an alias.
    name: str
    args: str
    role: Role
    session_key: SessionKey
    #: Writes that are staged on it are committed together with the reply, so they happen exactly once.
    uow: UnitOfWork

    @property
    def source(self) -> Source:
        return self.message.source


class Command(Struct, frozen=True):
    """A slash command, whether it is built in or comes from a plugin, a skill or `quick_commands`."""

    name: str
    #: Shown in /help and in the platforms' menus. A command with no description is left out of both.
    description: str
    run: Callable[[Invocation], Awaitable[Reply]]
    aliases: tuple[str, ...] = ()
    args_hint: str = ""
    #: It runs at once, without waiting for the session's turn to end, so it must not change the session.
    urgent: bool = False
    #: Its reply goes ahead of the other messages that are waiting to be sent to the chat.
    reply_overtakes: bool = False
    #: In a shared conversation that an owner takes part in, only an owner may use such a command.
    changes_conversation: bool = False
    #: For an alias from `quick_commands`, the name and first arguments of its target.
    stands_for: tuple[str, str] | None = None
    #: It only asks the model to follow a skill, so whoever can read that skill may use it.
    is_skill: bool = False


class _Declared(Struct, frozen=True):
    """What `@command` leaves in a group's class, until `commands_of` binds it to an instance."""

    bind: Callable[[Any], Command]


def command(
    name: str,
    description: str,
    *,
    aliases: tuple[str, ...] = (),
    args_hint: str = "",
    urgent: bool = False,
    reply_overtakes: bool = False,
    changes_conversation: bool = False,
) -> Callable[[Callable[[Group, Invocation], Awaitable[Reply]]], _Declared]:
    """Declare a method of a group as a slash command. The arguments are the fields of `Command`."""

    def declare(method: Callable[[Group, Invocation], Awaitable[Reply]]) -> _Declared:
        return _Declared(
            lambda group: Command(
                name,
                description,
                partial(method, group),
                aliases=aliases,
                args_hint=args_hint,
                urgent=urgent,
                reply_overtakes=reply_overtakes,
                changes_conversation=changes_conversation,
            )
        )

    return declare


def commands_of(group: object) -> list[Command]:
    """Return the commands that the group's class declares, in the order in which it declares them."""
    return [each.bind(group) for each in vars(type(group)).values() if isinstance(each, _Declared)]
