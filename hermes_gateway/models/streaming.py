"""What all streaming clients share. A client adds only its API's request and events.

Servers that claim the same API differ in what they accept, and say so in a 400. Each client
lists such *quirks*: the request is sent again at once with the quirk allowed for, and if that
works, later requests allow for it from the start.
"""

import asyncio
import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import aiohttp
import msgspec
import structlog

from hermes_gateway import outside_json
from hermes_gateway.models.answer import Answer
from hermes_gateway.models.base import ContextOverflow, Message, Progress, Reply, Request, ToolSchema
from hermes_gateway.models.failures import Refusal
from hermes_gateway.models.images import Images, read_images
from hermes_gateway.models.providers import Endpoint
from hermes_gateway.models.sse import MAX_EVENT_BYTES, EventParser
from hermes_gateway.models.transport import MAX_ANSWER_BYTES, Transport

log = structlog.get_logger("hermes.models")

Json = dict[str, Any]
OnText = Callable[[str], None] | None

_SILENT = Progress()


class StreamingModel(ABC):
    #: Name -> how a refusal words it.
    QUIRKS: ClassVar[dict[str, str]]
    #: Those that tell of one request, not of the server.
    PASSING_QUIRKS = frozenset({"no answer schema", "no old reasoning"})

    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        self.name = endpoint.name
        self.provider = endpoint.provider
        self.base_url = endpoint.base_url
        self.api_mode = endpoint.api_mode
        self.context_length = endpoint.context_length
        self.max_tokens = endpoint.max_tokens
        self._transport = transport
        self._origin = f"{endpoint.api_mode} {transport.host} {endpoint.name}"
        self._quirks: frozenset[str] = frozenset()
        self._tools: tuple[ToolSchema, ...] = ()
        self._encoded_tools = msgspec.Raw(b"[]")

    @abstractmethod
    def _prepare(
        self, request: Request, images: Images, quirks: frozenset[str], on_text: OnText
    ) -> tuple[Json, Answer]:
        """The body to post, where None leaves a key out, and what will read the response."""

    @abstractmethod
    def _tool(self, tool: ToolSchema) -> Json: ...

    async def complete(self, request: Request, progress: Progress | None = None) -> Reply:
        progress = progress or _SILENT
        paths = [path for message in request.messages if message.extras for path in message.extras.images]
        images = await asyncio.to_thread(read_images, paths) if paths else {}
        attempt = partial(self._attempt, request, images, progress.on_text)
        return await self._transport.retrying(attempt, progress.on_failure)

    async def _attempt(self, request: Request, images: Images, on_text: OnText) -> Reply:
        quirks = self._quirks
        while True:
            body, answer = self._prepare(request, images, quirks, on_text)
            try:
                await self._transport.post(self._transport.encode(body), partial(self._read, answer))
            except Refusal as refusal:
                error = refusal.explain(self.name, self._transport.key, bool(images))
                named = {name for name, words in self.QUIRKS.items() if re.search(words, refusal.text)}
                if refusal.status not in (400, 422) or named <= quirks or isinstance(error, ContextOverflow):
                    raise error from None
                log.info("Adapting the request to the server", model=self.name, to=sorted(named - quirks))
                quirks |= named
            else:
                self._quirks |= quirks - self.PASSING_QUIRKS
                return answer.reply(self.name, self._origin)

    async def _read(self, answer: Answer, response: aiohttp.ClientResponse) -> None:
        content_type = response.headers.get("Content-Type", "")
        if content_type.startswith(("application/json", "text/html")):
            answer.read(await self._transport.whole(response, MAX_EVENT_BYTES))
        else:
            parser, content = EventParser(), response.content
            while not answer.ended:
                chunk = await content.readany()
                # Some servers leave out the blank line after their last event.
                for event in parser.feed(chunk or b"\n\n"):
                    if event:
                        answer.read(event)
                if not chunk:
                    break
                if content.total_bytes > MAX_ANSWER_BYTES:
                    raise self._transport.too_much()
            if not content.is_eof():
                # The connection can be used again only if the response's last bytes are read.
                with contextlib.suppress(TimeoutError, aiohttp.ClientError):
                    async with asyncio.timeout(0.05):
                        await content.wait_eof()
        if not answer.finish_reason:
            raise self._transport.failure("stopped in the middle of its answer")

    def _tools_of(self, request: Request) -> msgspec.Raw | None:
        if request.tools and request.tools is not self._tools:
            self._encoded_tools = msgspec.Raw(outside_json.encode(list(map(self._tool, request.tools))))
            self._tools = request.tools
        return self._encoded_tools if request.tools else None

    def _opaque(self, message: Message) -> Json:
        extras = message.extras
        return extras.opaque if extras and extras.opaque and extras.origin == self._origin else {}
