"""What a mock model is asked and what it answers, apart from any API's wire format."""

import asyncio
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

Json = dict[str, Any]


@dataclass
class Step:
    """One scripted answer of the mock model."""

    text: str | None = None
    #: Each tool call's name and arguments. Arguments given as text are sent as they are, even if invalid.
    calls: list[tuple[str, Json | str]] = field(default_factory=list)
    #: Later requests that hold this answer are refused unless they hold its reasoning too.
    reasoning: str | None = None
    #: The model ran out of output tokens.
    truncated: bool = False
    #: After half of the stream: `cut` the socket, `end` it cleanly, `stall`, or send an `error` event.
    breaks: str = ""
    #: After half of the stream, wait for this.
    pause: asyncio.Event | None = None
    #: Any status other than 200 sends `text` as an error message.
    status: int = 200
    code: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    #: The response's body, byte for byte.
    raw: bytes | None = None
    #: The stream ends properly, but never says why the model stopped.
    without_finish_reason: bool = False
    #: With a seed, text, reasoning and arguments are streamed in pieces of random sizes.
    seed: int | None = None


@dataclass
class Seen:
    """One request, as the mock model received it."""

    #: The request's JSON, as it was posted.
    body: Json
    system: str
    #: The history without the system prompt, in the form of Chat Completions whichever API was called.
    messages: list[Json]
    tools: list[str]
    #: The body's bytes divided by four.
    tokens: int = 0
    headers: Mapping[str, str] = field(default_factory=dict)
    #: The client's port, which tells one connection from another.
    port: int = 0

    @property
    def user_text(self) -> str:
        """The text of the last user message."""
        return next(text_of(message) for message in reversed(self.messages) if message["role"] == "user")

    @property
    def tool_results(self) -> list[str]:
        """The tool results at the end of the history, in order."""
        last = max(index for index, message in enumerate(self.messages) if message["role"] != "tool")
        return [message["content"] for message in self.messages[last + 1 :]]

    @property
    def images(self) -> list[str]:
        """Every image in the history, as a data URL."""
        contents = [message["content"] for message in self.messages if isinstance(message["content"], list)]
        return [part["image_url"]["url"] for parts in contents for part in parts if "image_url" in part]


class Invalid(Exception):
    """A request that a real server would answer with 400."""


class Dialect(ABC):
    """One API's wire format and rules."""

    path: str

    @abstractmethod
    def parse(self, body: Json, headers: Mapping[str, str]) -> Seen:
        """Read a request. Raises `Invalid` if a real server would refuse it."""

    @abstractmethod
    def events(self, step: Step, calls: list[tuple[str, str, str]], seen: Seen) -> Iterator[Json | str]:
        """Yield the events that stream an answer. Each of `calls` is an id, a name and the arguments."""

    def error(self, message: str, kind: str, code: str = "") -> Json:
        """Return the body of an error response."""
        return {"error": {"message": message, "type": kind, "param": None, "code": code or None}}

    def overflow(self, tokens: int, limit: int) -> Json:
        """Return the body of the error for a request that is too long."""
        text = f"This model's maximum context length is {limit} tokens. Your messages have {tokens} tokens."
        return self.error(text, "invalid_request_error", "context_length_exceeded")


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Invalid(problem)


def text_of(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(p["text"] for p in content if "text" in p)


def pieces(text: str, seed: int | None = None) -> list[str]:
    """Cut text into at most about fifty pieces for streaming, small enough to split words and tags.

    With a seed, their sizes are random. Sizes are counted in UTF-16, as servers in JavaScript and Java
    count them, so a cut can halve an emoji.
    """
    units = text.encode("utf-16-le", "surrogatepass")
    size, cuts = max(5, len(text) // 50), [0]
    rng = None if seed is None else random.Random(seed)
    while cuts[-1] < len(units):
        cuts.append(cuts[-1] + 2 * (rng.choice((1, 1, 2, 3, size, 8 * size)) if rng else size))
    return [units[start:end].decode("utf-16-le", "surrogatepass") for start, end in pairwise(cuts)]
