"""The base of adapters for platforms on which programs, not people, start turns.

Such a platform has no chat to answer in and no sender to look up in an allow-list. Its adapter says
itself with which role and tools a turn runs, and where the reply goes. For that it is given a
`TurnStarter` beside the usual `Host`.
"""

from collections.abc import Mapping
from typing import Protocol

from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.envelope import Address, Inbound, Part, SessionKey
from hermes_gateway.platforms.base import BasePlatformAdapter, Host
from hermes_gateway.platforms.errors import Refused
from hermes_gateway.system.health import Faults


class TurnStarter(Protocol):
    """Starts turns that nobody attends, and says which targets and tools they can be given."""

    async def start(
        self,
        message: Inbound,
        *,
        deliver_to: tuple[Address, ...],
        role: str,
        tools: tuple[str, ...],
        verbatim: bool,
    ) -> bool:
        """Store the message, and return False if it is a duplicate. `verbatim` delivers it without a turn."""

    def backlog(self, session_key: SessionKey) -> int:
        """Count the turns that wait in this session, together with the messages that wait to be sent."""

    async def resolve(self, target: str) -> Address:
        """Return the chat that a target names. Raise `Refused` if nothing can be sent there."""

    async def toolsets(self) -> Mapping[str, str]:
        """Return the toolset of every tool by the tool's name, once MCP servers have had time to connect."""

    def offers(self, platform: str, name: str) -> bool:
        """Whether the settings let turns on this platform use the tool or toolset."""


class UnattendedAdapter(BasePlatformAdapter):
    """An adapter that only receives, and whose messages nobody waits to see answered."""

    def __init__(self, settings: PlatformSettings, host: Host, turns: TurnStarter, faults: Faults) -> None:
        super().__init__(settings, host)
        self.turns = turns
        self.faults = faults

    async def keep_checking(self) -> None:
        """Report the faults of its own settings until cancelled. It starts once all adapters are built."""

    def render(self, markdown: str) -> list[Part]:
        return [Part(markdown)]

    async def _deliver(self, to: Address, part: Part, *, key: str, reply_to: str) -> str:
        raise Refused(f"a {self.name} is not a chat, so nothing can be sent to it")
