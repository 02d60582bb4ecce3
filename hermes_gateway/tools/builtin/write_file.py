"""The `write_file` tool. A file is replaced whole, so a crash leaves the old content or the new."""

import asyncio
import os

from msgspec import Struct

from hermes_gateway.config.secrets import MASK, Secrets
from hermes_gateway.tools import files
from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import define_tool
from hermes_gateway.tools.editing import EDIT_LOCK, MAX_EDITED_BYTES, mode_to_keep, preview


class Call(Struct):
    path: str
    content: str


def review(call: Call, context: ToolContext) -> Concern | None:
    path = files.locate(call.path, context)
    return files.join_concerns(f"write {path}\n{preview(call.content)}", [files.judge_write(path, context)])


async def run(call: Call, context: ToolContext) -> str:
    path, content = files.locate(call.path, context), call.content.encode()

    def write() -> str:
        with EDIT_LOCK, files.explained(path):
            new_folder = not os.path.isdir(os.path.dirname(path))
            mode = mode_to_keep(path, context.settings.home)
            if mode is not None and MASK in call.content:
                _keep_secrets(path, context)
            files.replace_file(path, content, mode)
        context.changed_files.report(call.path)
        return result(bytes_written=len(content), dirs_created=new_folder)

    return await asyncio.to_thread(write)


def _keep_secrets(path: str, context: ToolContext) -> None:
    """Raise `ToolError` if the file holds a secret. The model read it masked, and would write the mask."""
    text = files.read_start(path, context.settings.home, MAX_EDITED_BYTES).decode(errors="replace")
    if Secrets(context.settings).mask(text) != text:
        raise ToolError(f"{path} holds a secret, which {MASK} would overwrite. Use patch on the other lines.")


TOOL = define_tool(
    "write_file",
    "Create or overwrite a file, and its folders.",
    toolset="file",
    arguments=Call,
    run=run,
    review=review,
)
