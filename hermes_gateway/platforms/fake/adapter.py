"""A platform that needs no account: the terminal and the control socket talk to it."""

import asyncio
import contextlib
import itertools
import os
import time
from collections.abc import Callable, Iterator

from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.envelope import Address, Inbound, Part, Source
from hermes_gateway.platforms.base import BasePlatformAdapter, Capabilities, Host

Viewer = Callable[[Address, str, Part], object]


class FakeAdapter(BasePlatformAdapter):
    """Makes up incoming messages on request, and shows outgoing ones to whoever is viewing."""

    name = "fake"
    capabilities = Capabilities(buttons=True, uploads=True)
    shows_file_contents = False

    def __init__(self, settings: PlatformSettings, host: Host) -> None:
        super().__init__(settings, host)
        self._viewers: list[Viewer] = []
        self._ids = (f"{os.getpid()}-{int(time.time())}-{n}" for n in itertools.count(1))

    def compose(self, text: str, user: str, chat: str = "", addressed: bool = True) -> Inbound:
        """Make a message from this user. Without `chat` it is in their direct chat, and else in a group."""
        is_direct = chat in ("", user)
        source = Source(FakeAdapter.name, chat or user, user, "dm" if is_direct else "group", user_name=user)
        message_id = next(self._ids)
        return Inbound(os.urandom(8).hex(), source, text, message_id, time.time(), addressed)

    @contextlib.contextmanager
    def viewed_by(self, viewer: Viewer) -> Iterator[None]:
        """Inside the block, pass the address, id and content of each outgoing message to the viewer."""
        self._viewers.append(viewer)
        try:
            yield
        finally:
            self._viewers.remove(viewer)

    async def listen(self) -> None:
        self.receiving.succeeded()
        await asyncio.Future()

    def render(self, markdown: str) -> list[Part]:
        return [Part(markdown)]

    async def _deliver(self, to: Address, part: Part, *, key: str, reply_to: str) -> str:
        message_id = next(self._ids)
        if part.upload:
            # The path is of a copy that is gone once it counts as sent.
            part = Part(f"[File: {part.upload.name}]")
        for viewer in self._viewers:
            viewer(to, message_id, part)
        return message_id
