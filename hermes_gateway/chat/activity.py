"""How the parts that wait on chats learn that something has happened, without polling.

Each change names its *topics*: a chat's address, a session's key or a message's id. A `Watcher` is woken
only for the topics that it follows, so a thousand of them add nothing to the cost of another chat's message.
Whoever is woken checks their own condition again.
"""

import asyncio
from collections.abc import Hashable
from typing import Literal
from weakref import WeakSet, WeakValueDictionary

from hermes_gateway.envelope import Address, Part

#: How a message ended. A command that ran counts as `answered`.
Outcome = Literal[
    "answered",
    "empty",  # This and the next five are how its turn ended, if without an answer.
    "stopped",
    "timeout",
    "max_turns",
    "capped",
    "failed",
    "steered",  # A turn that was running took it in.
    "ignored",  # The access rules, a hook or a limit kept it out.
    "duplicate",
    "parked",
]


class Watcher:
    """Hears of changes to the topics that it follows, for as long as somebody holds it."""

    def __init__(self) -> None:
        self._changed = asyncio.Event()
        #: For each topic that this follows, all its watchers. Nothing else keeps such a set alive.
        self.topics: dict[Hashable, WeakSet[Watcher]] = {}

    def wake(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def next_change(self) -> None:
        await self._changed.wait()

    def on_stored(self, item_id: int) -> None:
        """Take note of the inbox's id for a message that this follows."""

    def on_sent(self, part: Part) -> None:
        """Take note that a part was sent to a chat that this follows."""

    def on_ended(self, outcome: Outcome) -> None:
        """Take note of how a message that this follows has ended."""


class ChatActivity:
    """Tells those who wait that a queued job or a message has ended, a part is sent or a question opens."""

    def __init__(self) -> None:
        self._of_everything = Watcher()
        self._watchers = WeakValueDictionary[Hashable, WeakSet[Watcher]]()

    def follow(self, watcher: Watcher, *topics: Hashable) -> None:
        for topic in topics:
            watcher.topics[topic] = self._watchers.setdefault(topic, WeakSet())
            watcher.topics[topic].add(watcher)

    async def next_change(self, *topics: Hashable) -> None:
        """Wait for a change to one of these topics, or with none, for any change."""
        watcher = Watcher() if topics else self._of_everything
        self.follow(watcher, *topics)
        await watcher.next_change()

    def notify(self, *topics: Hashable) -> None:
        """Wake the watchers of these topics, and those who wait for any change."""
        self._of_everything.wake()
        for topic in topics:
            for watcher in self._watchers.get(topic, ()):
                watcher.wake()

    def part_sent(self, to: Address, part: Part) -> None:
        """Tell the chat's watchers that its platform has accepted this part of a message."""
        for watcher in self._watchers.get(to, ()):
            watcher.on_sent(part)

    def message_ended(self, item_id: int, outcome: Outcome) -> None:
        for watcher in self._watchers.get(item_id, ()):
            watcher.on_ended(outcome)

    def message_became(self, topic: Hashable, item_id: int) -> None:
        """Have a message's watchers follow the id under which it was stored, or into which it was merged."""
        for watcher in self._watchers.get(topic, ()):
            watcher.on_stored(item_id)
            self.follow(watcher, item_id)
