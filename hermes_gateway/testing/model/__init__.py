"""A scripted model server on loopback. It refuses the requests that real servers refuse."""

import asyncio
import contextlib
import inspect
import itertools
import json
import re
import zlib
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Self

from aiohttp import web

from hermes_gateway.models.base import MESSAGE_INFO
from hermes_gateway.system import net
from hermes_gateway.testing.model.anthropic import AnthropicDialect
from hermes_gateway.testing.model.chat_completions import ChatDialect, check_history
from hermes_gateway.testing.model.responses import ResponsesDialect
from hermes_gateway.testing.model.script import Dialect, Invalid, Json, Seen, Step, require
from hermes_gateway.testing.strict_rules import Rule
from hermes_gateway.testing.waiting import until

__all__ = ["MockModel", "Seen", "Step"]

_DIALECTS: dict[str, Callable[[], Dialect]] = {
    "chat_completions": ChatDialect,
    "anthropic_messages": AnthropicDialect,
    "codex_responses": ResponsesDialect,
}

_AUDIO = (".flac", ".m4a", ".mp3", ".mp4", ".mpeg", ".mpga", ".ogg", ".wav", ".webm")

Response = Step | str | None


class MockModel:
    """A model server that speaks the API named by `api_mode`. Use it as `async with`.

    It answers with the next step that a `will` method has queued. If there is none it calls `respond`,
    and without an answer from that it echoes the user's message.
    """

    name = "mock-model"
    api_key = "sk-mock-model-0123456789abcdef"

    def __init__(self, api_mode: str = "chat_completions") -> None:
        self.api_mode = api_mode
        self.base_url = ""
        #: Every well-formed request, in order of arrival.
        self.requests: list[Seen] = []
        #: Why each invalid request was refused. A test usually wants it empty.
        self.refused: list[str] = []
        #: Answers wait while this is clear.
        self.gate = asyncio.Event()
        self.gate.set()
        #: Answers a request when no step is queued. It may be async, and returns None for the echo.
        self.respond: Callable[[Seen], Response | Awaitable[Response]] | None = None
        #: A request with more `tokens` than this is refused as too long.
        self.context_limit: int | None = None
        self.accepts_images = True
        #: Further rules from `strict_rules`. A request that breaks one is still listed in `requests`.
        self.rules: list[Rule] = []
        #: The fields of each request to transcribe. Its answer is the audio's bytes read as text.
        self.transcriptions: list[dict[str, str]] = []
        #: The texts of each request to embed.
        self.embedded: list[list[str]] = []
        #: Turns a text into its vector. By default, texts that share words get similar vectors.
        self.embed: Callable[[str], list[float]] = _count_words
        self._steps: deque[Step] = deque()
        self._call_numbers = itertools.count(1)
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        dialect = _DIALECTS[self.api_mode]()
        routes = [web.post(dialect.path, partial(self._complete, dialect))]
        routes += [
            web.post("/v1/audio/transcriptions", self._transcribe),
            web.post("/v1/embeddings", self._embed),
        ]
        port = await self._stack.enter_async_context(net.serve("127.0.0.1", 0, routes, max_body=64 << 20))
        self.base_url = f"http://127.0.0.1:{port}/v1"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def env(self) -> dict[str, str]:
        return {"MOCK_MODEL_API_KEY": self.api_key}

    def config(self) -> dict[str, Any]:
        model = {"provider": "custom", "default": self.name, "base_url": self.base_url}
        return {"model": model | {"api_key": "${MOCK_MODEL_API_KEY}", "api_mode": self.api_mode}}

    def will(self, *steps: Step) -> None:
        """Queue these answers, one for each coming request."""
        self._steps.extend(steps)

    def will_say(self, text: str | None, **options: Any) -> None:
        """Queue an answer of text, or of null content for None. `options` are fields of `Step`."""
        self.will(Step(text, **options))

    def will_call(self, name: str, arguments: Json | str | None = None, **options: Any) -> None:
        """Queue an answer that calls one tool. `options` are fields of `Step`."""
        self.will_call_all((name, arguments or {}), **options)

    def will_call_all(self, *calls: tuple[str, Json | str], **options: Any) -> None:
        """Queue one answer that calls several tools, each given as its name and its arguments."""
        self.will(Step(calls=list(calls), **options))

    def will_fail(
        self, status: int = 500, text: str = "It broke.", *, times: int = 1, **options: Any
    ) -> None:
        """Queue an HTTP error `times` times.

        Unless `headers` are given, it asks for a wait of 1 ms, so that retries cost a test no time.
        """
        options.setdefault("headers", {"retry-after-ms": "1"})
        self.will(*[Step(text, status=status, **options)] * times)

    async def asked(self, count: int = 1) -> Seen:
        """Wait for request number `count`, counted from 1, and return it."""
        await until(lambda: len(self.requests) >= count, f"request {count} to the model")
        return self.requests[count - 1]

    def _is_authorized(self, request: web.Request) -> bool:
        bearer = request.headers.get("Authorization") == f"Bearer {self.api_key}"
        return bearer or request.headers.get("x-api-key") == self.api_key

    async def _transcribe(self, request: web.Request) -> web.Response:
        if not self._is_authorized(request):
            raise web.HTTPUnauthorized
        form = await request.post()
        audio = form.get("file")
        if not (isinstance(audio, web.FileField) and audio.filename.endswith(_AUDIO) and form.get("model")):
            raise web.HTTPBadRequest(text=f"It takes a model and a file that ends in one of {_AUDIO}.")
        self.transcriptions.append({key: str(form[key]) for key in form} | {"file": audio.filename})
        with audio.file:
            return web.json_response({"text": audio.file.read().decode(errors="replace")})

    async def _embed(self, request: web.Request) -> web.Response:
        if not self._is_authorized(request):
            raise web.HTTPUnauthorized
        body = await request.json()
        texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
        if not (0 < len(texts) <= 2048 and all(texts)):
            raise web.HTTPBadRequest(text="It takes 1 to 2048 texts, none of them empty.")
        self.embedded.append(texts)
        data = [
            {"object": "embedding", "index": at, "embedding": self.embed(t)} for at, t in enumerate(texts)
        ]
        return web.json_response({"object": "list", "model": body["model"], "data": data})

    async def _complete(self, dialect: Dialect, request: web.Request) -> web.StreamResponse:
        if not self._is_authorized(request):
            return web.json_response(dialect.error("Incorrect API key.", "authentication_error"), status=401)
        raw = await request.read()
        try:
            require(request.content_type == "application/json", "the body must be JSON")
            seen = dialect.parse(json.loads(raw), request.headers)
            require(seen.body["model"] and seen.body.get("stream"), "this mock only streams")
            check_history(seen)
            seen.messages = list(map(_without_message_info, seen.messages))
        except (Invalid, LookupError, TypeError, ValueError) as problem:
            self.refused.append(str(problem) if isinstance(problem, Invalid) else repr(problem))
            return web.json_response(dialect.error(self.refused[-1], "invalid_request_error"), status=400)
        seen.tokens, seen.headers = len(raw) // 4, request.headers
        seen.port = request.get_extra_info("peername", ("", 0))[1]
        self.requests.append(seen)
        if self.context_limit and seen.tokens > self.context_limit:
            return web.json_response(dialect.overflow(seen.tokens, self.context_limit), status=400)
        await self.gate.wait()
        step = await self._next_step(seen)
        if step.raw is not None:
            headers = {"Content-Type": "text/event-stream"} | step.headers
            return web.Response(body=step.raw, status=step.status, headers=headers)
        if step.status != 200:
            kind = "invalid_request_error" if step.status < 500 else "server_error"
            error = dialect.error(step.text or "", kind, step.code)
            return web.json_response(error, status=step.status, headers=step.headers)
        return await self._stream(dialect, request, step, seen)

    async def _next_step(self, seen: Seen) -> Step:
        if not self.accepts_images and seen.images:
            return Step("This model does not support image input.", status=400)
        if broken := next((rule for rule in self.rules if rule.refuses(seen)), None):
            return broken.refusal()
        if self._steps:
            return self._steps.popleft()
        response = self.respond(seen) if self.respond else None
        response = await response if inspect.isawaitable(response) else response
        if response is None:
            return Step(f"echo: {seen.user_text}")
        return Step(response) if isinstance(response, str) else response

    async def _stream(
        self, dialect: Dialect, request: web.Request, step: Step, seen: Seen
    ) -> web.StreamResponse:
        calls = [
            (f"call_{next(self._call_numbers)}", name, given if isinstance(given, str) else json.dumps(given))
            for name, given in step.calls
        ]
        events = list(dialect.events(step, calls, seen))
        if step.breaks:
            del events[len(events) // 2 :]
        if step.breaks == "error":
            events.append({"type": "error"} | dialect.error("Overloaded.", "overloaded_error"))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            if step.pause:
                await response.write(
                    "".join(map(_frame, events[: len(events) // 2])).encode(errors="backslashreplace")
                )
                del events[: len(events) // 2]
                await step.pause.wait()
            await response.write("".join(map(_frame, events)).encode(errors="backslashreplace"))
            if step.breaks == "stall":
                await asyncio.Event().wait()
            if step.breaks == "cut" and request.transport:
                request.transport.close()
        return response


def _without_message_info(message: Json) -> Json:
    """Remove the line that the gateway adds to a user's message. `Seen.body` still has it.

    Scripts can then read and echo exactly what the person wrote.
    """
    if message["role"] != "user":
        return message
    content, strip = message["content"], partial(re.sub, f"(?m)^{MESSAGE_INFO}", "")
    if isinstance(content, str):
        return message | {"content": strip(content)}
    parts = [part | {"text": strip(part["text"])} if "text" in part else part for part in content]
    return message | {"content": parts}


def _count_words(text: str) -> list[float]:
    vector = [0.0] * 64
    for word in re.findall(r"\w+", text.lower()) or [text]:
        vector[zlib.crc32(word.encode()) % len(vector)] += 1
    return vector


def _frame(event: Json | str) -> str:
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n"
