"""A platform as a plugin.

The server has two calls, both with a bearer token:
    GET  /messages?after=ID   waits for messages: [{id, chat, user, text, direct, mentions_bot}]
    POST /send                takes {chat, text, key}, and returns {id}. The same key makes one message.

.env needs RELAY_TOKEN, RELAY_URL and RELAY_ALLOWED_USERS, and config.yaml `platforms: {relay: true}`.
"""

import aiohttp
from msgspec import Struct

from hermes_gateway import outside_json
from hermes_gateway.config.options import read_options
from hermes_gateway.envelope import Inbound, Part, Source
from hermes_gateway.markdown import to_markdown
from hermes_gateway.platforms.base import BasePlatformAdapter, Capabilities
from hermes_gateway.platforms.errors import Misconfigured, OutcomeUnknown, PlatformError, Refused, Throttled

MESSAGE_LIMIT = 3000


class Options(Struct):
    url: str


class RelayAdapter(BasePlatformAdapter):
    """It makes single attempts. Retries, order, access rules and approvals are the gateway's."""

    name = "relay"
    capabilities = Capabilities(idempotent=True)

    def __init__(self, settings, host):
        super().__init__(settings, host)
        self.url = read_options(settings, Options).url.rstrip("/")

    async def listen(self):
        after, wait = self.host.recall("after") or 0, 0
        while True:
            messages = await self.request("GET", "/messages", params={"after": after, "wait": wait})
            self.receiving.succeeded()
            wait = 25
            if messages:
                # The position moves only once they are on disk, so a crash loses none.
                await self.host.accept([as_inbound(message) for message in messages])
                self.host.remember("after", after := messages[-1]["id"])

    def render(self, markdown):
        return [Part(text) for text in to_markdown(markdown, MESSAGE_LIMIT)]

    async def _deliver(self, to, part, *, key, reply_to):
        sent = await self.request("POST", "/send", json={"chat": to.chat_id, "text": part.text, "key": key})
        return str(sent["id"])

    async def request(self, method, path, **options):
        options["headers"] = {"Authorization": f"Bearer {self.settings.token}"}
        options["timeout"] = aiohttp.ClientTimeout(total=40)
        try:
            async with self.host.http.request(method, self.url + path, **options) as response:
                if response.status == 401:
                    raise Misconfigured("the relay refuses RELAY_TOKEN")
                if response.status == 429:
                    raise Throttled(float(response.headers.get("Retry-After", 1)))
                if response.status >= 400:
                    kind = Refused if response.status < 500 else PlatformError
                    raise kind(f"the relay answered {response.status}")
                return outside_json.decode(await response.read())
        except aiohttp.ClientConnectorError:
            raise PlatformError("the relay cannot be reached") from None
        except (aiohttp.ClientError, TimeoutError):
            raise OutcomeUnknown("the relay did not answer") from None


def as_inbound(message):
    source = Source("relay", message["chat"], message["user"], "dm" if message["direct"] else "group")
    number = str(message["id"])
    return Inbound(number, source, message["text"], number, addressed=message["mentions_bot"])


def register(ctx):
    ctx.register_platform("relay", "Relay", RelayAdapter)
