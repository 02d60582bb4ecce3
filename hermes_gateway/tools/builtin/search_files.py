"""The `search_files` tool. It runs in a child, since a slow regular expression cannot be interrupted."""

import json
import os
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from hermes_gateway.config.paths import PACKAGE
from hermes_gateway.system.child_process import BARE_PYTHON, run_child
from hermes_gateway.tools.base import Arguments, Concern, ToolContext, ToolError
from hermes_gateway.tools.calls import parse
from hermes_gateway.tools.files import explained, judge_read, locate, rule_for

MAX_SECONDS = 30
_START = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from hermes_gateway.tools.builtin.search_worker import main; main()"
)


class Call(Struct):
    pattern: str
    target: Literal["content", "files"] = "content"
    path: str = "."
    file_glob: str = ""
    limit: Annotated[int, Meta(ge=1)] = 50
    offset: Annotated[int, Meta(ge=0)] = 0
    output_mode: Literal["content", "files_only", "count"] = "content"
    context: Annotated[int, Meta(ge=0, le=100)] = 0


def review(arguments: Arguments, context: ToolContext) -> Concern | None:
    """Only the path itself can raise a concern: the search skips any credentials that lie below it."""
    call = parse(arguments, Call)
    return judge_read(locate(call.path, context), context) if call.target == "content" else None


async def run(arguments: Arguments, context: ToolContext) -> str:
    call, rule, settings = parse(arguments, Call), rule_for(context), context.settings
    call.path = locate(call.path, context)
    request = {
        **msgspec.structs.asdict(call),
        "folders": (rule.home, rule.workspace, rule.user_home),
        "working_folder": locate("", context),
        "max_chars": settings.tool_output.max_bytes,
    }
    timeout = min(MAX_SECONDS, settings.terminal.timeout)
    with explained(call.path):
        settings.workspace.mkdir(parents=True, exist_ok=True)
        os.stat(call.path)
        finished = await run_child(
            (*BARE_PYTHON, "-c", _START, str(PACKAGE.parent)),
            env={},
            # Not msgspec, which refuses a path that is not UTF-8.
            stdin=json.dumps(request).encode(),
            timeout=timeout,
            max_bytes=(1 << 20) + 8 * settings.tool_output.max_bytes,
        )
    if finished.timed_out:
        raise ToolError(
            f"The search was stopped after {timeout:g} s. Narrow the path or simplify the pattern."
        )
    if finished.code:
        raise ToolError(finished.stderr.strip().rpartition("\n")[2] or "The search was killed.")
    return finished.stdout
