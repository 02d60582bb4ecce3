"""What the mock Discord holds: one server, its channels, direct chats and messages."""

import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

from hermes_gateway.testing.discord.gateway import DIRECT_MESSAGES, GUILD_MESSAGES, GUILDS, Json, MockGateway

TOKEN = "OTAwMDAwMDAwMDAwMDAwMDAx.mock00.not-a-real-discord-token"
BOT, APPLICATION, GUILD, BOT_ROLE = (str(900_000_000_000_000_000 + n) for n in range(1, 5))
TEXT, DM, THREAD = 0, 1, 11


def user_object(user: str) -> Json:
    return {"id": user, "username": f"user{user[-3:]}", "global_name": None, "bot": user == BOT}


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat()


class Server:
    """The state of the mock Discord. Changing it through these methods sends the bot the matching events."""

    def __init__(self) -> None:
        self.url = ""
        self.gateway = MockGateway(TOKEN, self._greeting)
        self.channels: dict[str, Json] = {}
        #: The messages by channel, and then by id.
        self.messages: defaultdict[str, dict[str, Json]] = defaultdict(dict)
        #: Role ids by user.
        self.roles: dict[str, list[str]] = {}
        #: Channels that the bot may not see, and those whose history it may not read.
        self.hidden: set[str] = set()
        self.without_history: set[str] = set()
        self.files: dict[str, bytes] = {}
        #: Part of every attachment's URL. Change it, and the URLs given out so far have expired.
        self.signature = "first"
        self.joined_at = time.time() - 30 * 86400
        self._ids: set[int] = set()

    def new_id(self, age: float = 0.0) -> str:
        """Return an unused snowflake id, dated `age` seconds ago."""
        number = int((time.time() - age - 1_420_070_400) * 1000) << 22
        while number in self._ids:
            number += 1
        self._ids.add(number)
        return str(number)

    def add_channel(self, channel: str, name: str, kind: int = TEXT, **fields: object) -> Json:
        self.channels[channel] = made = {
            "id": channel,
            "type": kind,
            "name": name,
            "guild_id": GUILD,
            **fields,
        }
        event = "THREAD_CREATE" if kind == THREAD else "CHANNEL_CREATE"
        self.gateway.dispatch(event, made, intent=GUILDS)
        return made

    def add_thread(self, thread: str, parent: str, name: str, owner: str) -> Json:
        state = {"archived": False, "locked": False}
        return self.add_channel(thread, name, THREAD, parent_id=parent, owner_id=owner, thread_metadata=state)

    def direct_chat(self, user: str) -> Json:
        """Return the user's direct chat, and make it if need be. Its id differs from the user's."""
        channel = str(int(user) + 10**17)
        return self.channels.setdefault(
            channel, {"id": channel, "type": DM, "recipients": [user_object(user)]}
        )

    def attach(self, name: str, content: bytes, mime_type: str | None) -> Json:
        """Store a file, and return its attachment object."""
        self.files[file := self.new_id()] = content
        return {"id": file, "filename": name, "size": len(content), "content_type": mime_type}

    def post(self, channel: str, user: str, content: str, *, age: float = 0.0, **fields: object) -> Json:
        """Add a message. `fields` go into its JSON, and `age` dates it back by that many seconds."""
        message: Json = {
            "id": self.new_id(age),
            "channel_id": channel,
            "type": 0,
            "author": user_object(user),
            "content": content,
            "timestamp": timestamp(time.time() - age),
            "edited_timestamp": None,
            "mentions": [],
            "mention_roles": [],
            "attachments": [],
            **fields,
        }
        self.messages[channel][message["id"]] = message
        self.channels[channel]["last_message_id"] = message["id"]
        self.channels[channel].get("thread_metadata", {})["archived"] = False
        self.announce("MESSAGE_CREATE", message)
        return message

    def announce(self, event: str, message: Json) -> None:
        """Send the bot an event about a message, unless the message's channel is hidden from it."""
        channel, author = self.channels[message["channel_id"]], message["author"]["id"]
        if channel["type"] == DM:
            self.gateway.dispatch(event, self.view(message), intent=DIRECT_MESSAGES)
        elif channel["id"] not in self.hidden:
            data = self.view(message) | {"guild_id": GUILD, "member": {"roles": self.roles.get(author, [])}}
            private = BOT not in (author, *(user["id"] for user in message["mentions"]))
            self.gateway.dispatch(event, data, intent=GUILD_MESSAGES, private=private)

    def view(self, message: Json) -> Json:
        """Return a message as REST gives it: without `guild_id` or `member`, and with fresh links."""
        files = [
            file | {"url": f"{self.url}/attachments/{file['id']}?hm={self.signature}"}
            for file in message["attachments"]
        ]
        return message | {"attachments": files}

    def guild_channels(self, *, threads: bool = False) -> list[Json]:
        """Return the server's channels, hidden ones included, or else its active threads."""
        return [
            dict(channel)
            for channel in self.channels.values()
            if channel["type"] != DM
            and (channel["type"] == THREAD) == threads
            and not channel.get("thread_metadata", {}).get("archived")
        ]

    def _greeting(self, session: str) -> Iterator[tuple[str, Json]]:
        ready = {
            "session_id": session,
            "resume_gateway_url": self.url.replace("http", "ws", 1) + "/resume",
            "user": user_object(BOT),
            "application": {"id": APPLICATION},
            "guilds": [{"id": GUILD, "unavailable": True}],
            "private_channels": [],
        }
        yield "READY", ready
        guild: Json = {"id": GUILD, "name": "Home", "joined_at": timestamp(self.joined_at)}
        guild["channels"] = [
            {key: value for key, value in channel.items() if key != "guild_id"}
            for channel in self.guild_channels()
        ]
        yield "GUILD_CREATE", guild | {"threads": self.guild_channels(threads=True)}
