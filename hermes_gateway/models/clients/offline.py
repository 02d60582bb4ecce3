"""A stand-in for when no model is configured, so that hooks and tools can be tried at once."""

import itertools
import os
import re

import msgspec

from hermes_gateway.models.base import (
    MESSAGE_INFO,
    Function,
    Message,
    Progress,
    Reply,
    Request,
    ToolCall,
    Usage,
)

_NOTICE = (
    "I am the offline stand-in, not a language model. To get a real one, put OPENROUTER_API_KEY, "
    "OPENAI_API_KEY or ANTHROPIC_API_KEY in ~/.hermes/.env. A running gateway uses the key as soon as you "
    "save the file, and `hermes chat` does from its next start.\n"
    'Until then, `!ls` runs a command and `!read_file {"path": "notes.txt"}` calls a tool.'
)


class OfflineModel:
    """Echoes the user, turns `!command` into a tool call, and repeats the results of tools."""

    name = provider = api_mode = "offline"
    base_url = ""
    context_length = 128_000
    max_tokens: int | None = None

    async def complete(self, request: Request, progress: Progress | None = None) -> Reply:
        message = _answer(request)
        if message.content and progress and progress.on_text:
            progress.on_text(message.content)
        return Reply(message, "tool_calls" if message.tool_calls else "stop", Usage(), self.name)


def _answer(request: Request) -> Message:
    results = list(itertools.takewhile(lambda message: message.role == "tool", reversed(request.messages)))
    if results:
        return Message("assistant", "\n".join(result.content or "(empty)" for result in reversed(results)))
    text = re.sub(f"^{MESSAGE_INFO}", "", request.messages[-1].content or "").strip()
    # Hooks may have added context after a blank line, which is no part of a command.
    command = text.partition("\n\n")[0][1:].strip() if text.startswith("!") else ""
    if not command:
        return Message("assistant", f"{_NOTICE}\n\nYou said: {text}")
    named = re.fullmatch(r"([\w-]+)(?:\s*(\{.*))?", command, re.S)
    if named and request.tool_named(named[1]):
        function = Function(named[1], named[2] or "{}")
    else:
        function = Function("terminal", msgspec.json.encode({"command": command}).decode())
    return Message("assistant", None, (ToolCall(f"call_{os.urandom(12).hex()}", function),))
