"""Reading a server's messages, so that one which the SDK would refuse does not leave a call waiting."""

import re
from collections.abc import Callable

import mcp_types
import structlog

from hermes_gateway import outside_json

log = structlog.get_logger("hermes.mcp")

MAX_MESSAGE = 16 << 20
UNREADABLE = "The MCP server's answer cannot be read. The call may or may not have taken effect."

#: The SDKs write the id first or last. One in between belongs to the result.
_FIRST_ID = re.compile(rb'\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*"?(\d{1,18})"?\s*,')
_LAST_ID = re.compile(rb'"id"\s*:\s*"?(\d{1,18})"?\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*\Z')
_ANSWER = re.compile(rb'\{\s*(?:"(?:jsonrpc|id)"\s*:[^,]{1,40},\s*){0,2}"(?:result|error)"\s*:')
_START = re.compile(rb'\{\s*"(?:jsonrpc|id|result|error|method)"')


def read_message(data: bytes, on_lost_answer: Callable[[], None]) -> mcp_types.JSONRPCMessage | None:
    """The message, or an error in place of an answer that cannot be read. None for anything else.

    `on_lost_answer` is called for an answer that does not show which request it belongs to.
    """
    if message := _parsed(data):
        return message
    # A server that prints progress without a line break puts it in front of its next message.
    start = _START.search(data)
    data = data[start.start() :] if start else b""
    if message := _parsed(outside_json.mended(data)):
        return message
    # A log line in JSON can begin with "error" too, but does not name the protocol.
    if not (_ANSWER.match(data) and (b'"jsonrpc"' in data or data.startswith(b'{"result"'))):
        log.debug("Skipped what an MCP server sent, since it is not JSON-RPC")
    elif found := _FIRST_ID.match(data) or (b'"jsonrpc"' in data and _LAST_ID.search(data[-100:])):
        error = mcp_types.ErrorData(code=mcp_types.PARSE_ERROR, message=UNREADABLE)
        return mcp_types.JSONRPCError(jsonrpc="2.0", id=int(found[1]), error=error)
    else:
        on_lost_answer()
    return None


def _parsed(data: bytes) -> mcp_types.JSONRPCMessage | None:
    try:
        return mcp_types.jsonrpc_message_adapter.validate_json(data, by_name=False)
    except ValueError:
        return None


def write_message(message: mcp_types.JSONRPCMessage) -> bytes:
    return message.model_dump_json(by_alias=True, exclude_unset=True).encode()
