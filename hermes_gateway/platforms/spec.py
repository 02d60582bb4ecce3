"""The description of a built-in platform: all that the gateway knows of it before its adapter is loaded.

Each platform's folder has a `spec.py` with one `PlatformSpec`, called `SPEC`. Every command that loads
the settings imports all of them, so they import their adapter and any library only inside functions.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from hermes_gateway.config.platforms import KnownPlatform
from hermes_gateway.envelope import split_chat_and_thread

if TYPE_CHECKING:
    import aiohttp

    from hermes_gateway.config.platforms import PlatformSettings
    from hermes_gateway.platforms.base import BasePlatformAdapter


class PlatformSpec(KnownPlatform, frozen=True, kw_only=True):
    """A built-in platform. `name`, `credentials`, `defaults` and `traits` come from `KnownPlatform`."""

    #: Imports the adapter's module and returns its class.
    adapter_class: Callable[[], type[BasePlatformAdapter]]
    #: Splits what follows `PLATFORM:` in a target into a chat id and a thread id, which may be empty.
    split_target: Callable[[str], tuple[str, str]] = split_chat_and_thread
    #: `hermes setup` shows this before it asks for the credentials.
    setup_hint: str = ""
    #: Whether a bot can get the messages of a group that do not mention it, and what /listen says that needs.
    delivers_group_talk: bool = True
    listening_hint: str = ""
    #: Gives the id of a user's direct chat, where that follows from the user's id, so that `hermes setup`
    #: can make it the home channel. It raises `ValueError`, with advice, for an id that cannot be right.
    direct_chat_of: Callable[[str], str] | None = None
    #: Tries the credentials for `hermes setup` and `hermes doctor`. It returns a sentence that says that
    #: they work, or raises a `PlatformError`. Without it, the adapter connects and takes no message.
    probe: Callable[[PlatformSettings, aiohttp.ClientSession], Awaitable[str]] | None = None
    #: Laid over the adapter's own options when those two commands connect it, so that it changes nothing.
    probe_options: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies an empty default)
    #: For an adapter that reads missed messages from the platform's history, and remembers how far it has
    #: read under keys that end in `:position`. Given a time, it returns the position that skips all earlier
    #: messages. `hermes restore` stores that, since those messages may have been answered.
    position_at: Callable[[float], object] | None = None
