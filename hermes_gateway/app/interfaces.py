"""What the core needs from the process that it runs in. Only type checkers import this module."""

from typing import Any, Protocol

from hermes_gateway.agent.turn import Turn
from hermes_gateway.compat.host_api.installed import RunningGateway
from hermes_gateway.hooks.call import CauseLink
from hermes_gateway.hooks.slot import ExtensionSlot
from hermes_gateway.plugins.interfaces import GatewayState
from hermes_gateway.tools.vouching.chats import Chat


class ChatSender(Protocol):
    """Sends to chats: directly in the gateway, and through the control socket in any other command."""

    async def send(self, target: str, text: str, origin: str, turn: Turn | None = None) -> dict[str, Any]: ...

    async def find_chat(self, target: str) -> Chat: ...

    async def targets(self) -> list[str]: ...


class GatewayLink(GatewayState, RunningGateway, Protocol):
    """The gateway as its core sees it. Plugins and host modules each see one of the two base classes."""

    def extensions_changed(self) -> None:
        """React to a change in the running extensions, or in what they provide."""

    async def start_late(self, slot: ExtensionSlot) -> None:
        """Give `gateway:startup` to an extension that was loaded after the start."""

    def open_turn(self, turn: Turn) -> None:
        """Add to a turn that begins what else has happened in its chat."""

    async def prepare_turn(self, turn: Turn) -> None:
        """Add to a turn, begun or resumed, what was overheard in its group."""

    def remember_causes(self, at: float, chain: tuple[CauseLink, ...]) -> None:
        """Note which extensions caused the event that was logged at this time."""
