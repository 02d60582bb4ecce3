"""Every event, declared once: its name, kind, keys, when it fires and what a return value does.

The docstrings become docs/reference/events.md, and `hermes hooks events` lists the first line of each.
A handler gets the fields as a plain dict.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from msgspec import Struct

from hermes_gateway.hooks import effects
from hermes_gateway.hooks.effects import Effect
from hermes_gateway.models.base import Message


class Event(Struct, frozen=True, kw_only=True):
    """The base of all events. Each subclass in this module that sets `name` is part of the catalog."""

    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    kind: ClassVar[Literal["observe", "collect", "transform", "decide"]] = "observe"
    #: How many seconds the gateway waits for all observers together.
    observer_timeout: ClassVar[float] = 0.05
    #: Which failures block the action when a hook does not set `fail_closed`.
    fails_closed_on: ClassVar[Literal["nothing", "timeout", "anything"]] = "nothing"
    #: The field that a transform replaces, and whether it may block instead.
    rewrites: ClassVar[str] = ""
    can_block: ClassVar[bool] = False

    @classmethod
    def read(cls, returned: object) -> Effect | None:
        """Turn a handler's return value into an effect. Raises `UnknownReturn` if it means nothing here."""
        return effects.read_rewrite(returned, cls.rewrites, cls.can_block)


class GatewayStartup(Event, frozen=True, kw_only=True):
    """The gateway has started, though its platforms may not be connected yet.

    Messages wait up to 2 s for the handlers. A hook that is added or reloaded later gets this event when it
    loads, with `reloaded` true.
    """

    name = "gateway:startup"
    observer_timeout = 2.0
    platforms: list[str]
    reloaded: bool = False


class GatewayShutdown(Event, frozen=True, kw_only=True):
    """The gateway is stopping. It waits up to half a second for the handlers."""

    name = "gateway:shutdown"
    observer_timeout = 0.5
    reason: str


class HooksReloaded(Event, frozen=True, kw_only=True):
    """A reload changed some extensions. Each key lists their names."""

    name = "hooks:reloaded"
    loaded: list[str]
    removed: list[str]
    failed: list[str]


class _SessionEvent(Event, frozen=True, kw_only=True):
    platform: str
    user_id: str
    session_id: str
    session_key: str


class SessionStart(_SessionEvent, frozen=True, kw_only=True):
    """A new or reset session got its first message."""

    name = "session:start"


class SessionEnd(_SessionEvent, frozen=True, kw_only=True):
    """A session ended.

    `reason` is `new_session` (/new), `idle`, `daily`, `resumed_other` (/resume), or `completed` for a
    background task or a webhook's turn.
    """

    name = "session:end"
    reason: str


class SessionReset(SessionEnd, frozen=True, kw_only=True):
    """Fires straight after `session:end`, with the same keys."""

    name = "session:reset"


class SessionCompress(Event, frozen=True, kw_only=True):
    """The history sent to the model was shortened. The stored transcript is unchanged."""

    name = "session:compress"
    platform: str
    session_id: str
    old_session_id: str
    in_place: bool = True
    compression_count: int


class AgentStart(Event, frozen=True, kw_only=True):
    """A turn in a chat is about to start.

    `message` holds the first 500 characters of the user's message.
    """

    name = "agent:start"
    platform: str
    user_id: str
    chat_id: str
    thread_id: str
    chat_type: str
    session_id: str
    message: str


class AgentStep(Event, frozen=True, kw_only=True):
    """A turn in a chat is about to call the model.

    The turn does not wait for the handlers. `tool_names` and `tools` (`name`, `arguments`, `result`)
    describe the previous round of tool calls.
    """

    name = "agent:step"
    observer_timeout = 0.0
    platform: str
    user_id: str
    session_id: str
    iteration: int
    tool_names: list[str]
    tools: list[dict[str, Any]]


class AgentEnd(AgentStart, frozen=True, kw_only=True):
    """A turn in a chat has ended, and its reply is not sent yet.

    `response` holds the first 500 characters of the reply.
    """

    name = "agent:end"
    response: str


class Command(Event, frozen=True, kw_only=True):
    """A known slash command is about to run.

    Subscribe to `command:new` for /new alone, or `command:*` for all commands. To stop the command, return
    `{"decision": "deny"}` or `{"decision": "handled"}`, with an optional `message`. To run another command,
    return `{"decision": "rewrite", "command_name": ..., "raw_args": ...}`. The first decision wins.
    """

    name = "command:*"
    kind = "decide"
    platform: str
    user_id: str
    chat_id: str
    command: str
    raw_command: str
    args: str
    raw_args: str

    @classmethod
    def read(cls, returned: object) -> Effect | None:
        return effects.read_command_decision(returned)


class _ChatText(Event, frozen=True, kw_only=True):
    kind = "transform"
    rewrites = "text"
    can_block = True
    platform: str
    chat_id: str
    thread_id: str
    user_id: str
    text: str


class MessageInbound(_ChatText, frozen=True, kw_only=True):
    """An allowed sender's message is about to become a command or a turn.

    Return new text, or `{"action": "drop"}`. With `overheard`, it is anyone's message in a listening group:
    it is only kept, and is not in the event log.
    """

    name = "message:inbound"
    user_name: str
    chat_type: str
    message_id: str
    overheard: bool = False


class PreGatewayDispatch(MessageInbound, frozen=True, kw_only=True):
    """A message arrived, and its sender has not been checked yet.

    Globs never match this event. Return `{"action": "skip"}` to drop the message, or
    `{"action": "rewrite", "text": ...}`.
    """

    name = "pre_gateway_dispatch"


class MessageOutbound(_ChatText, frozen=True, kw_only=True):
    """A text is about to be sent. `origin` says what produced it.

    Return new text, or `{"action": "block"}`. If a handler fails, the text waits until the handler works.
    """

    name = "message:outbound"
    fails_closed_on = "anything"
    origin: str
    session_id: str


class MessageSent(Event, frozen=True, kw_only=True):
    """The platform accepted the last part of a message.

    `duration_ms` counts from when the message was stored.
    """

    name = "message:sent"
    observer_timeout = 0.0
    platform: str
    chat_id: str
    thread_id: str
    origin: str
    session_id: str
    message_id: str
    parts: int
    duration_ms: float


class OnSessionStart(Event, frozen=True, kw_only=True):
    """A session's first turn is starting, in a chat, a job or `hermes chat`."""

    name = "on_session_start"
    session_id: str
    model: str
    platform: str


class OnSessionFinalize(Event, frozen=True, kw_only=True):
    """A session ended, or the process that served it is stopping.

    `reason` is `shutdown` or a reason of `session:end`, except that `idle` and `daily` become
    `session_expired`. A stopping gateway fires this event for the latest 1,000 open sessions that it
    served, and waits up to 2 s for the handlers. Those sessions continue after the next start.
    """

    name = "on_session_finalize"
    session_id: str
    platform: str
    reason: str
    old_session_id: str
    new_session_id: str


class OnSessionReset(OnSessionFinalize, frozen=True, kw_only=True):
    """The user sent /new. `session_id` is the new session."""

    name = "on_session_reset"


class _TurnEvent(Event, frozen=True, kw_only=True):
    session_id: str
    task_id: str
    turn_id: str


class _ModelEvent(_TurnEvent, frozen=True, kw_only=True):
    model: str
    platform: str


class PreLlmCall(_ModelEvent, frozen=True, kw_only=True):
    """A turn is about to make its first model call.

    Return text or `{"context": text}` to add up to 10,000 characters to the user's message for this turn.
    The model sees the addition, but the transcript does not keep it.
    """

    name = "pre_llm_call"
    kind = "collect"
    user_message: str
    conversation_history: Sequence[Message]
    is_first_turn: bool
    sender_id: str

    @classmethod
    def read(cls, returned: object) -> Effect | None:
        return effects.read_note(returned)


class TransformLlmOutput(Event, frozen=True, kw_only=True):
    """The model gave its final answer.

    Return text to replace the answer in the chat and in the history.
    """

    name = "transform_llm_output"
    kind = "transform"
    rewrites = "response_text"
    response_text: str
    session_id: str
    model: str
    platform: str


class PreVerify(Event, frozen=True, kw_only=True):
    """A turn that wrote files is about to end.

    Return `{"action": "continue", "message": ...}` to send the model back to work, at most 3 times.
    """

    name = "pre_verify"
    kind = "collect"
    session_id: str
    platform: str
    model: str
    coding: bool = True
    attempt: int
    final_response: str
    changed_paths: list[str]

    @classmethod
    def read(cls, returned: object) -> Effect | None:
        return effects.read_continuation(returned)


class PostLlmCall(_ModelEvent, frozen=True, kw_only=True):
    """A turn finished with an answer."""

    name = "post_llm_call"
    user_message: str
    assistant_response: str
    conversation_history: Sequence[Message]


class OnSessionEnd(_ModelEvent, frozen=True, kw_only=True):
    """A turn ended. For the end of a session, use `on_session_finalize`."""

    name = "on_session_end"
    completed: bool
    interrupted: bool
    failed: bool
    turn_exit_reason: str


class _ApiEvent(_ModelEvent, frozen=True, kw_only=True):
    api_request_id: str
    provider: str
    base_url: str
    api_mode: str
    api_call_count: int
    started_at: float


class PreApiRequest(_ApiEvent, frozen=True, kw_only=True):
    """A model call is about to be made."""

    name = "pre_api_request"
    user_message: str
    conversation_history: Sequence[Message]
    request_messages: Sequence[Message]
    request: dict[str, Any]
    message_count: int
    tool_count: int
    approx_input_tokens: int
    request_char_count: int
    max_tokens: int | None


class PostApiRequest(_ApiEvent, frozen=True, kw_only=True):
    """The model replied. `api_duration` is in seconds."""

    name = "post_api_request"
    api_duration: float
    ended_at: float
    finish_reason: str
    message_count: int
    response_model: str
    response: dict[str, Any]
    assistant_message: Message | None
    assistant_content_chars: int
    assistant_tool_call_count: int
    usage: dict[str, int]


class ApiRequestError(_ApiEvent, frozen=True, kw_only=True):
    """An attempt at a model call failed. The turn does not wait for the handlers."""

    name = "api_request_error"
    observer_timeout = 0.0
    api_duration: float
    ended_at: float
    status_code: int | None
    retry_count: int
    max_retries: int
    retryable: bool
    reason: str
    error: dict[str, str]
    request: dict[str, Any]


class ToolEvent(_TurnEvent, frozen=True, kw_only=True):
    tool_name: str
    args: dict[str, Any]
    tool_call_id: str
    api_request_id: str
    middleware_trace: tuple[str, ...] = ()


class PreToolCall(ToolEvent, frozen=True, kw_only=True):
    """A tool is about to run.

    Return `{"action": "block", "message": ...}` to stop the call, `{"action": "ask", "message": ...}` to
    ask the user, or `{"action": "modify", "args": {...}}` to merge values into the arguments. The first
    block wins. By default, a handler that times out blocks the call.
    """

    name = "pre_tool_call"
    aliases = ("before_tool_call",)
    kind = "decide"
    fails_closed_on = "timeout"

    @classmethod
    def read(cls, returned: object) -> Effect | None:
        return effects.read_tool_verdict(returned)


class PostToolCall(ToolEvent, frozen=True, kw_only=True):
    """A tool call finished or was blocked. `status` is `ok`, `error` or `blocked`."""

    name = "post_tool_call"
    result: str
    duration_ms: float
    status: str
    error_type: str | None
    error_message: str | None


class TransformToolResult(PostToolCall, frozen=True, kw_only=True):
    """A tool's result is about to go to the model, after `post_tool_call`.

    Return text to replace the result.
    """

    name = "transform_tool_result"
    aliases = ("after_tool_call",)
    kind = "transform"
    rewrites = "result"


class TransformTerminalOutput(Event, frozen=True, kw_only=True):
    """The `terminal` tool ran a command. Return text to replace the output."""

    name = "transform_terminal_output"
    kind = "transform"
    rewrites = "output"
    command: str
    output: str
    returncode: int
    task_id: str
    env_type: str = "local"


class PreApprovalRequest(Event, frozen=True, kw_only=True):
    """A user is about to be asked for approval."""

    name = "pre_approval_request"
    command: str
    description: str
    pattern_key: str
    pattern_keys: list[str]
    session_key: str
    surface: str


class PostApprovalResponse(PreApprovalRequest, frozen=True, kw_only=True):
    """An approval request was answered or timed out.

    `choice` is `once`, `session`, `always`, `deny` or `timeout`.
    """

    name = "post_approval_response"
    choice: str


class _Subagent(Event, frozen=True, kw_only=True):
    parent_session_id: str
    parent_turn_id: str
    child_session_id: str
    child_subagent_id: str
    child_role: str


class SubagentStart(_Subagent, frozen=True, kw_only=True):
    """A child of `delegate_task` begins its task. It does not fire again when the child resumes.

    `child_subagent_id` is the id of the child's turn. `parent_subagent_id` is null unless its parent is a
    child too. `child_role` is `leaf` or `orchestrator`.
    """

    name = "subagent_start"
    parent_subagent_id: str | None
    child_goal: str


class SubagentStop(_Subagent, frozen=True, kw_only=True):
    """A child of `delegate_task` has ended.

    `child_status` is `completed`, `failed`, `interrupted`, `timeout` or `error`.
    """

    name = "subagent_stop"
    child_summary: str
    child_status: str
    duration_ms: int


class CronStart(Event, frozen=True, kw_only=True):
    """A job is about to run. `due_at` is an ISO 8601 time."""

    name = "cron:start"
    job_id: str
    job_name: str
    due_at: str


class CronEnd(CronStart, frozen=True, kw_only=True):
    """A job's run ended.

    `status` is `ok`, `error` or `interrupted`. An interrupted run is reported when the gateway next starts.
    `response` holds the first 500 characters of the report, and is empty if there was nothing to report.
    """

    name = "cron:end"
    status: str
    error: str
    delivery_error: str
    response: str
    duration_ms: float


class CronMissed(CronStart, frozen=True, kw_only=True):
    """A job missed runs because the gateway was down or the job was still running.

    `count` is the number of missed runs, and `due_at` is when the first was due.
    """

    name = "cron:missed"
    count: int
    reason: str
