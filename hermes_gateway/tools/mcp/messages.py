"""Reading a server's messages, so that one which the SDK would refuse does not leave a call waiting."""

import re
from collections.abc import Callable

import mcp_types
import msgspec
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
    """Return the message, or an error in place of an answer that cannot be read, or None for other text.

    `on_lost_answer` is called for an answer that does not show which request it belongs to.
    """
    if message := _parsed(data) or _parsed(data := outside_json.repair_unicode(data).strip()):
        return message
    if not _is_meant_as_answer(data):
        return _answer_after_text(data)
    if found := _FIRST_ID.match(data) or (b'"jsonrpc"' in data and _LAST_ID.search(data[-100:])):
        error = mcp_types.ErrorData(code=mcp_types.PARSE_ERROR, message=UNREADABLE)
        return mcp_types.JSONRPCError(jsonrpc="2.0", id=int(found[1]), error=error)
    on_lost_answer()
    return None


def _is_meant_as_answer(data: bytes) -> bool:
    """Whether text that is no valid message looks like a broken answer.

    Servers also print JSON for debugging, which is complete and does not name the protocol.
    """
    if not _ANSWER.match(data):
        return False
    if b'"jsonrpc"' in data:
        return True
    try:
        outside_json.decode(data, msgspec.Raw)
    except msgspec.DecodeError:
        # The TypeScript SDK names the protocol after the result, so an answer that is cut off lacks it.
        return data.startswith(b'{"result"')
    return False


def _answer_after_text(data: bytes) -> mcp_types.JSONRPCMessage | None:
    """Return an answer that follows other text, such as progress printed without a line break.

    A request after such text does not count, since it is usually one of ours that the server has logged.
    """
    start = _START.search(data)
    message = _parsed(data[start.start() :]) if start else None
    if isinstance(message, mcp_types.JSONRPCResponse | mcp_types.JSONRPCError):
        return message
    log.debug("Skipped what an MCP server sent, since it is not JSON-RPC")
    return None


def _parsed(data: bytes) -> mcp_types.JSONRPCMessage | None:
    try:
        return mcp_types.jsonrpc_message_adapter.validate_json(data, by_name=False)
    except ValueError:
        return None


def write_message(message: mcp_types.JSONRPCMessage) -> bytes:
    return message.model_dump_json(by_alias=True, exclude_unset=True).encode()
