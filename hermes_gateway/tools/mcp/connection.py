"""One connection to an MCP server, in an older or the current version of the protocol.

Importing this module loads the SDK, which is slow.
"""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import httpx2
import mcp_types
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from hermes_gateway import __version__
from hermes_gateway.config.mcp import McpServerSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.models.base import ToolSchema
from hermes_gateway.system.tasks import start_task
from hermes_gateway.tools.base import Arguments, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.mcp.http import RepairingClient
from hermes_gateway.tools.mcp.limits import McpLimits
from hermes_gateway.tools.mcp.messages import MAX_MESSAGE, UNREADABLE
from hermes_gateway.tools.mcp.stdio import LocalServer, ServerEnded

MAX_PAGES = 100
_OUTCOME_UNKNOWN = "The call may or may not have taken effect."


class Connection:
    """One attempt to connect to a server, and the calls that are made while it lasts."""

    def __init__(self, server: McpServerSettings, settings: Settings, limits: McpLimits) -> None:
        self._server = server
        self._local = LocalServer(server, settings, limits.exit_timeout) if server.command else None
        self._client: Client | None = None
        self._changed = asyncio.Event()
        #: Why the connection ended.
        self._end_reason = ""
        #: What was wrong with the last POST, if the server refused it.
        self._refusal = ""
        #: One for each call that waits for its answer. Making it expire ends that call.
        self._waiting: set[asyncio.Timeout] = set()

    @property
    def is_open(self) -> bool:
        return self._client is not None

    async def run(self, on_tools: Callable[[list[ToolSchema]], None]) -> str:
        """Connect, and pass the tools to `on_tools` whenever they change. Returns why it was disconnected."""
        limit = asyncio.timeout(self._server.connect_timeout)
        try:
            async with limit, contextlib.AsyncExitStack() as stack:
                client = await stack.enter_async_context(await self._new_client(stack))
                listening = await self._listen(client, stack)
                while not self._end_reason:
                    tools = await _list_tools(client)
                    limit.reschedule(None)
                    self._client = client
                    on_tools(tools)
                    await self._changed.wait()
                    self._changed.clear()
                    if listening and listening.done():
                        self._end_reason = "It ended the stream of its changes."
        except Exception as error:
            # Whatever a server or the SDK does, it costs only this connection.
            late = f"It did not answer within {self._server.connect_timeout:g} s (connect_timeout)."
            self._end_reason = self._end_reason or (
                late if limit.expired() else self._refusal or _explain(error)
            )
        finally:
            self._client = None
        stderr = self._local and self._local.stderr_tail
        return f"{self._end_reason} It said: {stderr}" if stderr else self._end_reason

    async def call(self, name: str, arguments: Arguments) -> str | None:
        """Return the tool's result, or raise `ToolError`.

        None means that the server has forgotten this connection, and so has certainly not run the tool.
        """
        assert self._client
        self._waiting.add(wait := asyncio.timeout(None))
        try:
            async with wait:
                return _as_result(await self._client.call_tool(name, arguments, self._server.timeout))
        except SessionNotFoundError:
            self._drop("It has forgotten the session.")
            return None
        except RequestTimeoutError:
            raise ToolError(
                f"There was no answer within {self._server.timeout:g} s. {_OUTCOME_UNKNOWN}"
            ) from None
        except ConnectionClosedError:
            # A local server's transport ends the connection itself, and knows the reason better.
            self._client = None
            if not self._local:
                self._drop("The connection was lost.")
            raise ToolError(f"The connection to the MCP server was lost. {_OUTCOME_UNKNOWN}") from None
        except MCPError as error:
            raise ToolError(error.message) from None
        except (TimeoutError, ValueError):
            raise ToolError(UNREADABLE) from None
        finally:
            self._waiting.discard(wait)

    def _on_lost_answer(self) -> None:
        """Fail the one waiting call, since an answer came that cannot be read and has no id.

        If several calls are waiting, any of them may be meant, so that call is left to time out.
        """
        if len(self._waiting) == 1:
            self._waiting.pop().reschedule(0)

    def _drop(self, reason: str) -> None:
        self._client, self._end_reason = None, reason
        self._changed.set()

    async def _new_client(self, stack: contextlib.AsyncExitStack) -> Client:
        server = self._server

        async def on_message(message: object) -> None:
            if isinstance(message, mcp_types.ToolListChangedNotification):
                self._changed.set()

        async def on_response(response: httpx2.Response) -> None:
            # The SDK's error does not name the status.
            if response.request.method == "POST":
                status = response.status_code
                cure = "the key under `headers`" if status in (401, 403) else "`url`, `transport` and its log"
                self._refusal = f"It answered {status}. Check {cure}." if status >= 400 else ""

        transport: Any
        if self._local:
            transport = self._local.transport(self._on_lost_answer)
        elif server.transport == "sse":
            new_http = partial(RepairingClient, self._on_lost_answer)
            transport = sse_client(
                server.url,
                server.headers,
                server.connect_timeout,
                86400,
                new_http,
                max_sse_event_size=MAX_MESSAGE,
            )
        else:
            # It is built on a thread, since it loads the system's certificates.
            http = await asyncio.to_thread(
                lambda: RepairingClient(
                    self._on_lost_answer,
                    headers=server.headers,
                    timeout=httpx2.Timeout(server.connect_timeout, read=None),
                    event_hooks={"response": [on_response]},
                )
            )
            transport = streamable_http_client(
                server.url, http_client=await stack.enter_async_context(http), max_sse_event_size=MAX_MESSAGE
            )
        return Client(
            transport,
            mode="legacy" if server.transport == "sse" else "auto",
            read_timeout_seconds=server.connect_timeout,
            message_handler=on_message,
            client_info=mcp_types.Implementation(name="hermes-gateway", version=__version__),
            validate_tool_results=False,
            cache=None,
        )

    async def _listen(self, client: Client, stack: contextlib.AsyncExitStack) -> asyncio.Task[None] | None:
        """Subscribe to changes of the tools, which newer servers announce only when asked to."""
        tools = client.server_capabilities.tools
        if client.protocol_version not in MODERN_PROTOCOL_VERSIONS or not (tools and tools.list_changed):
            return None
        try:
            changes = await stack.enter_async_context(client.listen(tools_list_changed=True))
        except MCPError:
            return None

        async def follow() -> None:
            # However the stream ends, connecting again restores it.
            with contextlib.suppress(Exception):
                async for _ in changes:
                    self._changed.set()

        task = start_task(follow())
        task.add_done_callback(lambda _: self._changed.set())
        stack.callback(task.cancel)
        return task


async def _list_tools(client: Client) -> list[ToolSchema]:
    tools: list[ToolSchema] = []
    cursor = None
    for _ in range(MAX_PAGES if client.server_capabilities.tools else 0):
        page = await client.list_tools(cursor=cursor)
        tools += [ToolSchema(tool.name, tool.description or "", tool.input_schema) for tool in page.tools]
        if (cursor := page.next_cursor) is None:
            break
    return tools


def _explain(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup(ServerEnded) or error).exceptions[0]
    return str(error) if isinstance(error, ServerEnded) else f"{type(error).__name__}: {error}"


def _as_result(answer: mcp_types.CallToolResult) -> str:
    text = "\n".join(map(_as_text, answer.content))
    if answer.is_error:
        return result(error=text or "The tool failed, and did not say why.")
    if answer.structured_content is None or not text:
        return result(result=text or answer.structured_content or "")
    return result(result=text, structuredContent=answer.structured_content)


def _as_text(part: mcp_types.ContentBlock) -> str:
    if isinstance(part, mcp_types.TextContent):
        return part.text
    if isinstance(part, mcp_types.ResourceLink):
        return f"[{part.name}: {part.uri}]"
    if not isinstance(part, mcp_types.EmbeddedResource):
        return f"[{part.type} ({part.mime_type}), which cannot be shown]"
    if isinstance(part.resource, mcp_types.TextResourceContents):
        return part.resource.text
    return f"[binary resource {part.resource.uri}]"
