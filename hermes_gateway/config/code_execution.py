"""The limits of the `execute_code` tool."""

from msgspec import Struct

from hermes_gateway.config.amounts import Allowance, Seconds


class CodeExecutionSettings(Struct, frozen=True):
    """The `code_execution` section. Each limit is for one script."""

    timeout: Seconds = 300
    max_tool_calls: Allowance = 50
