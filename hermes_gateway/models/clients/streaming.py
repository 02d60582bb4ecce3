"""What all streaming clients share. A client adds only its API's request and events.

Servers that claim the same API differ in what they accept, and say so in a 400. Each client
lists such *quirks*: the request is sent again at once with the quirk allowed for, and if that
works, later requests allow for it from the start.
"""

import asyncio
import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import aiohttp
import msgspec
import structlog

from hermes_gateway.models.base import (
    ContextOverflow,
    ImageRejected,
    Message,
    Progress,
    Reasoning,
    Reply,
    Request,
    ToolSchema,
    Usage,
)
from hermes_gateway.models.clients.answer import Answer
from hermes_gateway.models.clients.images import Images, read_images
from hermes_gateway.models.clients.sse import MAX_EVENT_BYTES, EventParser
from hermes_gateway.models.clients.transport import MAX_ANSWER_BYTES, Transport
from hermes_gateway.models.failures import Refusal
from hermes_gateway.models.live_text import LiveText
from hermes_gateway.models.providers import Endpoint
from hermes_gateway.models.reasoning_effort import EffortTrial, Form
from hermes_gateway.models.tool_calls.call_markers import has_own_notation
from hermes_gateway.models.tool_calls.tool_offers import ToolOffers

log = structlog.get_logger("hermes.models")

Json = dict[str, Any]
#: A request's tools as they go on the wire.
Tools = msgspec.Raw | None

#: The quirk of a model that takes tools only while its reasoning is switched off.
REASONING_OFF = "tools need reasoning off"

_NO_PROGRESS = Progress()
#: After reasoning with no opening tag, this many answers get no preview until their closing tag has come.
_HELD_ANSWERS = 5
_MOST_NAMED = 10
_NOT_RUN = (
    "The model {model} wrote a call of `{tool}` that may be an example or a quotation, so it was not run. "
    "If that keeps happening, switch on tool calling in the model's server, or choose another model."
)


class StreamingModel(ABC):
    """The base of the built-in clients: it sends a request, adapts to refusals, and reads the stream."""

    #: For each quirk, the pattern that finds it in the text of a refusal.
    QUIRKS: ClassVar[dict[str, str]]
    #: These quirks concern one request and not the server, so they are not remembered.
    TRANSIENT_QUIRKS = frozenset({"no answer schema", "no old reasoning"})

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
        self._effort_forms_that_work: dict[Reasoning, int] = {}
        self._offers = ToolOffers(endpoint.name, self._tool, endpoint.limits.refused_tools_expiry)
        # A budget for thinking in `extra_body` would not fit under a small cap.
        self._probe_request = Request(
            "", [Message("user", "Say OK.")], max_tokens=None if endpoint.extra_body else 64
        )
        self._answers_to_hold = 0

    @abstractmethod
    def _prepare(
        self, request: Request, images: Images, quirks: frozenset[str], tools: Tools
    ) -> tuple[Json, Answer]:
        """Return the body to post, in which None leaves a key out, and the reader of the response."""

    @abstractmethod
    def _tool(self, tool: ToolSchema) -> Json:
        """Return the tool's definition as this API wants it."""

    @abstractmethod
    def _effort_forms(self, request: Request) -> list[Form]:
        """Return the ways to ask this API for the request's reasoning, the best first."""

    async def complete(self, request: Request, progress: Progress | None = None) -> Reply:
        progress = progress or _NO_PROGRESS
        paths = [path for message in request.messages if message.extras for path in message.extras.images]
        images = await asyncio.to_thread(read_images, paths) if paths else {}
        attempt = partial(self._attempt, request, images, progress)
        return await self._transport.retrying(attempt, progress.on_failure)

    async def _attempt(self, request: Request, images: Images, progress: Progress) -> Reply:
        offer = self._offers.of(request.tools)
        while True:
            tools = offer.encoded
            try:
                answer = await self._exchange(request, images, tools, progress)
                break
            except Refusal as refusal:
                error = refusal.explain(self.name, self._transport.key, bool(images))
                blames_image = isinstance(error, ImageRejected) and "image" in refusal.text.lower()
                if blames_image or isinstance(error, ContextOverflow) or not error.may_be_refusal:
                    raise error from None
                probe = partial(self._probe, refusal.status, progress)
                if not await self._offers.adapt(offer, tools, refusal, probe):
                    raise error from None
        offer.has_worked = True
        reply = answer.reply(request, self.name, self._origin, self._answers_to_hold > 0)
        self._answers_to_hold = (
            _HELD_ANSWERS if answer.had_unopened_reasoning else max(self._answers_to_hold - 1, 0)
        )
        if notify := progress.on_notice:
            # Each new conversation is told too.
            if offer.needs_notice or (offer.left_out and all(it.role == "user" for it in request.messages)):
                offer.needs_notice = False
                notify(_left_out_notice(self.name, offer.left_out))
            if answer.call_not_run:
                notify(_NOT_RUN.format(model=self.name, tool=answer.call_not_run))
        return reply

    async def _exchange(self, request: Request, images: Images, tools: Tools, progress: Progress) -> Answer:
        """Send the request, again for each new quirk. Raises a `Refusal` that no quirk explains."""
        quirks = self._quirks
        effort = EffortTrial(self._effort_forms(request), self._effort_forms_that_work, request.reasoning)
        while True:
            body, answer = self._prepare(request, images, quirks, tools)
            body, answer.effort = effort.form.fields | body, answer.effort or effort.form.level
            if progress.on_text:
                answer.live = LiveText(
                    progress.on_text,
                    progress.on_restart,
                    has_tools=bool(request.tools),
                    has_own_notation=has_own_notation(self.name),
                    expects_reasoning=self._answers_to_hold > 0,
                )
            try:
                await self._transport.post(self._transport.encode(body), partial(self._read, answer))
            except Refusal as refusal:
                if answer.has_text and progress.on_restart:
                    progress.on_restart()
                named = {name for name, words in self.QUIRKS.items() if re.search(words, refusal.text)}
                is_overflow = isinstance(refusal.explain(self.name, ""), ContextOverflow)
                if refusal.status not in (400, 422) or is_overflow:
                    raise
                # While a level is asked for, a refusal that names its field is about that level.
                if new := named - quirks - ({REASONING_OFF} if effort.form.fields else set()):
                    log.info("Adapting the request to the server", model=self.name, to=sorted(new))
                    quirks |= new
                elif effort.adapt(refusal.text):
                    log.info("Trying another level of reasoning", model=self.name, to=effort.form.level)
                else:
                    raise
            else:
                effort.has_worked()
                self._quirks |= quirks - self.TRANSIENT_QUIRKS
                return answer

    async def _probe(self, refused_with: int, progress: Progress, tools: msgspec.Raw) -> bool:
        """Return whether the server takes these tools. Raises `ModelError` if it fails in a new way."""

        async def attempt() -> bool:
            try:
                answer = await self._exchange(self._probe_request, {}, tools, _NO_PROGRESS)
            except Refusal as refusal:
                if refusal.status not in (400, 422, refused_with):
                    raise
                return False
            if progress.on_usage:
                # A server that reports nothing would be charged for the whole conversation instead.
                usage = answer.plausible_usage()
                progress.on_usage(usage if usage.prompt_tokens else Usage(len(tools) // 4))
            return True

        return await self._transport.retrying(attempt)

    async def _read(self, answer: Answer, response: aiohttp.ClientResponse) -> None:
        content_type = response.headers.get("Content-Type", "")
        if content_type.startswith(("application/json", "text/html")):
            answer.read(await self._transport.read_body(response, MAX_EVENT_BYTES))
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
                    raise self._transport.too_large()
            if not content.is_eof():
                # The connection can be used again only if the response's last bytes are read.
                with contextlib.suppress(TimeoutError, aiohttp.ClientError):
                    async with asyncio.timeout(0.05):
                        await content.wait_eof()
        answer.close()
        if not answer.finish_reason:
            raise self._transport.failure("stopped in the middle of its answer")

    def _opaque(self, message: Message) -> Json:
        """Return the message's reasoning and signatures if this very model made them, and else nothing."""
        extras = message.extras
        return extras.opaque if extras and extras.opaque and extras.origin == self._origin else {}


def _left_out_notice(model: str, tools: Sequence[str]) -> str:
    named = ", ".join(f"`{name}`" for name in tools[:_MOST_NAMED])
    more = f" and {len(tools) - _MOST_NAMED} more, which the log lists" if len(tools) > _MOST_NAMED else ""
    return f"The model {model} is working without the tools that its server refuses: {named}{more}."
