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
        await self.gateway.start()
        await self.reports("receiving", "ok")
        await self.platform.attached()

    async def reports(self, direction: str, state: str) -> None:
        async def reported() -> bool:
            status = await self.gateway.status()
            return bool(status["platforms"][self.platform.name][direction]["state"] == state)

        await until(reported, f"{direction} to be {state}")

    async def queues(self, inbox: int = 0, outbox: int = 0) -> dict[str, Any]:
        """The status, once this many messages are waiting."""

        async def reached() -> dict[str, Any]:
            status = await self.gateway.status()
            return (
                status if (status["inbox"]["waiting"], status["outbox"]["waiting"]) == (inbox, outbox) else {}
            )

        return await until(reached, f"{inbox} in the inbox and {outbox} in the outbox")

    def copies(self, word: str) -> int:
        return sum(word in message.text for message in self.platform.shown)

    async def shows(self, word: str) -> None:
        await until(lambda: self.copies(word), f"{word!r} on {self.platform.name}")

    async def echoes(self, word: str, **where: Any) -> None:
        await self.platform.say(word, **where)
        await self.shows(word)
