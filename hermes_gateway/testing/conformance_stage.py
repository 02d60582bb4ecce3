"""What the steps of the conformance suite act on: a gateway process, a mock platform and a mock model."""

from dataclasses import dataclass
from typing import Any

from hermes_gateway.testing.gateway import GatewayProcess
from hermes_gateway.testing.model import MockModel
from hermes_gateway.testing.platform import MockPlatform
from hermes_gateway.testing.waiting import until


@dataclass
class Stage:
    """A gateway between one platform and a model that echoes."""

    gateway: GatewayProcess
    platform: MockPlatform
    model: MockModel

    async def start(self) -> None:
        """Start the gateway, and wait until it receives from the platform."""
        await self.gateway.start()
        await self.reports("receiving", "ok")
        await self.platform.attached()

    async def reports(self, direction: str, state: str) -> None:
        """Wait until the status gives this `state` for the platform's `receiving` or `sending`."""

        async def reported() -> bool:
            status = await self.gateway.status()
            return bool(status["platforms"][self.platform.name][direction]["state"] == state)

        await until(reported, f"{direction} to be {state}")

    async def queues(self, inbox: int = 0, outbox: int = 0) -> dict[str, Any]:
        """Wait until exactly this many messages are in the inbox and the outbox, and return the status."""

        async def reached() -> dict[str, Any]:
            status = await self.gateway.status()
            waiting = status["inbox"]["waiting"], status["outbox"]["waiting"]
            return status if waiting == (inbox, outbox) else {}

        return await until(reached, f"{inbox} in the inbox and {outbox} in the outbox")

    def copies(self, word: str) -> int:
        """Return how many of the bot's messages hold `word`."""
        return sum(word in message.text for message in self.platform.shown)

    async def shows(self, word: str) -> None:
        """Wait until one of the bot's messages holds `word`."""
        await until(lambda: self.copies(word), f"{word!r} on {self.platform.name}")

    async def echoes(self, word: str, **where: Any) -> None:
        """Say `word`, and wait for its echo. `where` holds further arguments of `MockPlatform.say`."""
        await self.platform.say(word, **where)
        await self.shows(word)
