"""The conversation as it is stored, and the interface of every model client."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct, structs


class Function(Struct, frozen=True):
    name: str
    #: JSON text as the model wrote it, which may be invalid.
    arguments: str


class ToolCall(Struct, frozen=True, tag="function"):
    id: str
    function: Function


#: The line that the agent puts before the text of a user message. A pattern for `re.match`.
MESSAGE_INFO = r"\[Message info: [^\n]*\]\n\n?"


class Extras(Struct, frozen=True, omit_defaults=True):
    """What a message carries that cannot go on the wire as it is."""

    #: Paths of image files, for a user message.
    images: tuple[str, ...] = ()
    #: Reasoning and signatures, which go back unchanged, and only to the `origin` that made them.
    opaque: dict[str, Any] | None = None
    origin: str = ""

    # The rest is private to the agent, which writes it into the request before a client sees the message.
    #: When, where and by whom a user message was said.
    facts: tuple[str, ...] = ()
    #: What a person wrote of a user message: its start and end in the content, or else the words themselves.
    own_words: tuple[int, int] | str = ""
    #: That person's id, in a chat where others write too.
    speaker: str = ""
    #: What hooks and memory added to a user message.
    notes: tuple[str, ...] = ()
    #: The model that made a message's tool calls. Another model may not accept their ids.
    writer: str = ""
    #: The steps by which all or part of the message is kept from a model that refused it.
    withheld: tuple[str, ...] = ()


class Message(Struct, frozen=True, omit_defaults=True):
    """One message. Without `extras`, it encodes to exactly a Chat Completions message."""

    role: Literal["user", "assistant", "tool"]
    content: str | None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    extras: Extras | None = None

    def public(self) -> "Message":
        """Return the message as the transcript and hooks have it, without the agent's private extras."""
        if (extras := self.extras) is None:
            return self
        kept = Extras(extras.images, extras.opaque, extras.origin)
        if kept == extras:
            return self
        is_empty = not (kept.images or kept.opaque or kept.origin)
        return structs.replace(self, extras=None if is_empty else kept)

    def with_extras(self, **changes: Any) -> "Message":
        return structs.replace(self, extras=structs.replace(self.extras or Extras(), **changes))


class ToolSchema(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]


class Usage(Struct, frozen=True):
    #: The whole prompt, cached tokens included.
    prompt_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0


class Reasoning(Struct, frozen=True):
    """What a request asks about the model's reasoning."""

    #: A level such as `high`. An empty string leaves it to the model.
    effort: str = ""
    #: The reply should come with the reasoning in readable form.
    is_shown: bool = False


class Request(Struct, frozen=True):
    system: str
    messages: Sequence[Message]
    #: The same tuple object while the tools are unchanged, so a client may cache its encoding.
    tools: tuple[ToolSchema, ...] = ()
    max_tokens: int | None = None
    temperature: float | None = None
    #: A JSON Schema that the answer should follow.
    answer_schema: dict[str, Any] | None = None
    #: The positions in a fallback chain of the models that are not to be asked.
    skipped_models: tuple[int, ...] = ()
    #: Tools that are not sent, and that the model may call by name all the same.
    unlisted_tools: Sequence[ToolSchema] = ()
    reasoning: Reasoning = Reasoning()

    def tool_named(self, name: str) -> ToolSchema | None:
        return next((tool for tool in (*self.tools, *self.unlisted_tools) if tool.name == name), None)


class Reply(Struct, frozen=True):
    #: Holds only whole tool calls, each with an id of its own. Its content may be empty.
    message: Message
    finish_reason: str
    usage: Usage
    #: The model that really answered.
    model: str
    #: The reasoning in readable form, if the request asked for that and the server sent it.
    reasoning: str = ""
    #: The level of reasoning that the server took, "" for none. It is None from a client that cannot tell.
    effort: str | None = None


#: 403, 404, 500 and 502 are missing on purpose: servers use those for filters and templates too.
_NOT_ABOUT_THE_REQUEST = frozenset({401, 402, 407, 408, 409, 429, *range(503, 600)})


class ModelError(Exception):
    """A failed call. The text gives cause and cure, and is fit to show in a chat."""

    #: The positions in a fallback chain of the models whose failure was no refusal.
    unavailable_models: tuple[int, ...] = ()

    def __init__(
        self,
        text: str,
        *,
        cure: str = "",
        status: int | None = None,
        retryable: bool = False,
        wait: float | None = None,
        is_unavailable: bool = False,
    ) -> None:
        """`is_unavailable` says that no request would be answered, where the status does not show that."""
        super().__init__(f"{text} {cure}".rstrip())
        self.status = status
        self.retryable = retryable
        self.wait = wait
        #: The text without its cure, for when the gateway has found a cure itself.
        self.cause = text
        self._is_unavailable = is_unavailable

    @property
    def may_be_refusal(self) -> bool:
        """Whether another request might be accepted. Not so after an outage, a bad key or a rate limit."""
        status = self.status or 0
        return status >= 400 and status not in _NOT_ABOUT_THE_REQUEST and not self._is_unavailable


class ContextOverflow(ModelError):
    """The request is too long for the model."""

    #: The model's real window in tokens, where the server named it.
    limit: int | None = None

    @property
    def may_be_refusal(self) -> bool:
        return True


class ImageRejected(ModelError):
    """The request held images, and may work without them."""


class Progress(Struct, frozen=True):
    """Callbacks during one `complete`."""

    #: Each new piece of the answer. Never reasoning.
    on_text: Callable[[str], None] | None = None
    #: Each failed attempt, with the number of retries before it. Text so far is void.
    #: It may clear the error's `retryable`, to end the retries.
    on_failure: Callable[[ModelError, int], None] | None = None
    #: Something that the person should know, such as that a tool was left out. It is shown on success.
    on_notice: Callable[[str], None] | None = None
    #: The text so far has turned out to be reasoning, and is void.
    on_restart: Callable[[], None] | None = None
    #: The cost of each further request that the client made for itself, such as a probe of the tools.
    on_usage: Callable[[Usage], None] | None = None


class Model(Protocol):
    """What the agent needs of a model client, whether it is built in or a plugin's."""

    name: str
    provider: str
    base_url: str
    api_mode: str
    context_length: int
    max_tokens: int | None

    async def complete(self, request: Request, progress: Progress | None = None) -> Reply:
        """Return the model's reply. It retries what can be retried, and then raises `ModelError`."""
