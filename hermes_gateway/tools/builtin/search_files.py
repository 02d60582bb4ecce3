"""The `search_files` tool. It runs in a process of its own, since a slow pattern cannot be interrupted."""

import json
import os
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from hermes_gateway.config.paths import PACKAGE
from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.definition import define_tool
from hermes_gateway.tools.files import explained, rule_for
from hermes_gateway.tools.located import find, read_concern
from hermes_gateway.tools.policy.path_rule import SCRATCH_FOLDER
from hermes_gateway.tools.program import Program, python_argv
from hermes_gateway.tools.sandbox.scratch import scratch_for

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


def review(call: Call, context: ToolContext) -> Concern | None:
    """Only the path itself can raise a concern: the search skips any credentials that lie below it."""
    root = find(call.path, context)
    # Even the names in another conversation's /tmp are private.
    is_judged = call.target == "content" or f"/{SCRATCH_FOLDER}/" in f"{root.name.lower()}/"
    return read_concern(root, context) if is_judged else None


async def run(call: Call, context: ToolContext) -> str:
    rule, settings = rule_for(context), context.settings
    root = find(call.path, context)
    request = {
        **msgspec.structs.asdict(call),
        "folders": (rule.home, rule.workspace, rule.user_home, rule.configured),
        "path": root.path,
        "name": root.name,
        # A search that starts among credentials has been approved.
        "approved": bool(root.privacy),
        "working_folder": find("", context).name,
        "max_chars": settings.tool_output.max_bytes,
    }
    timeout = min(MAX_SECONDS, settings.terminal.timeout)
    with explained(root.name):
        settings.workspace.mkdir(parents=True, exist_ok=True)
        if root.in_scratch:
            scratch_for(context)
        os.stat(root.path)
        worker = Program(
            python_argv("-c", _START, str(PACKAGE.parent)),
            # Not msgspec, which refuses a path that is not UTF-8.
            stdin=json.dumps(request).encode(),
            max_bytes=(1 << 20) + 8 * settings.tool_output.max_bytes,
        )
        finished = await context.executor.start(worker).wait(timeout)
    if finished.timed_out:
        raise ToolError(
            f"The search was stopped after {timeout:g} s. Narrow the path or simplify the pattern."
        )
    if finished.code:
        raise ToolError(finished.stderr.strip().rpartition("\n")[2] or "The search was killed.")
    return finished.stdout


TOOL = define_tool(
    "search_files",
    "Search under path for a regex in file contents, or for a glob in file names (target files).",
    toolset="file",
    arguments=Call,
    run=run,
    review=review,
)
