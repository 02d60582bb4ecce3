"""What extensions need in order to send messages of their own."""

from typing import Any, Protocol


class Sender(Protocol):
    """Sends an extension's own messages to chats."""

    async def send(self, target: str, text: str, origin: str) -> dict[str, Any]:
        """Return `platform`, `chat_id` and `message_id` once it is stored. Raises `Undeliverable`."""

    async def targets(self) -> list[str]: ...
