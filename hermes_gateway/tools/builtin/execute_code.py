"""The `execute_code` tool: a Python script that can call other tools, and is confined like a command."""

import os
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from hermes_gateway.envelope import SessionKey
from hermes_gateway.tools.base import Concern, Tool, ToolContext
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.code_execution.turn_tools import TurnTools
from hermes_gateway.tools.definition import define_tool


class Call(Struct):
    code: Annotated[str, Meta(min_length=1, max_length=200_000)]


def review(call: Call, context: ToolContext) -> Concern | None:
    # The workings are loaded by the first script.
    from hermes_gateway.tools.code_execution.script import judge_script

    return judge_script(call.code, context)


async def run(tools: TurnTools, call: Call, context: ToolContext) -> str:
    from hermes_gateway.tools.code_execution.script import run_script

    return await run_script(call.code, tools, context)


def as_command(call: Call, _key: SessionKey) -> str:
    # The text stands unquoted, so that a hook which looks for words finds them.
    end = "EOF"
    while end in call.code:
        end = f"EOF_{os.urandom(4).hex()}"
    return f"python3 - <<'{end}'\n{call.code}\n{end}"


def _refusal(reason: str) -> str:
    return result(
        status="blocked", output="", exit_code=-1, tool_calls_made=0, duration_seconds=0, error=reason
    )


def execute_code_tool(tools: TurnTools) -> Tool:
    return define_tool(
        "execute_code",
        "Run a Python script in the workspace, and get what it prints. Use it to calculate, or to loop over "
        "many tool calls and print only what matters. No input, and no state between calls. "
        "`from hermes_tools import` any of these, if you have that tool. Each returns a dict, with `error` "
        "if it failed:\n"
        "web_search(query, limit=5) -> {data: {web: [{title, url, description}]}}\n"
        "web_extract(urls) -> {results: [{url, title, content, error}]}\n"
        'read_file(path, offset=1, limit=500) -> {content: lines as "1|text"}; open() gives a whole file\n'
        "write_file(path, content)\n"
        "patch(path, old_string, new_string, replace_all=False)\n"
        'search_files(pattern, target="content", path=".", file_glob=None) -> '
        "{matches: [{path, line, content}]}, or {files} for target files\n"
        "terminal(command, timeout=None, workdir=None) -> {output, exit_code}\n"
        "Also json_parse(text), shell_quote(text) and retry(function, max_attempts=3, delay=2).",
        toolset="code_execution",
        arguments=Call,
        run=partial(run, tools),
        review=review,
        refusal=_refusal,
        as_command=as_command,
        summary="run a Python script that can call tools",
    )
