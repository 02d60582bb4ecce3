"""The times that govern the connection to an MCP server, apart from those in its settings."""

from msgspec import Struct


class McpLimits(Struct, frozen=True):
    """All are in seconds."""

    #: How long a local server has to end by itself once its input is closed.
    exit_timeout: float = 0.3
    #: The longest that a call waits for a server that is down to come back.
    reconnect_timeout: float = 15
    #: A connection that lasted this long was a success, so the back-off starts small again.
    stable_after: float = 30
