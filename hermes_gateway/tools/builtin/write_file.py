"""The `write_file` tool. A file is replaced whole, so a crash leaves the old content or the new."""

import asyncio
import os

from msgspec import Struct

from hermes_gateway.config.secrets import MASK, Secrets
from hermes_gateway.tools import editing, files
from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import define_tool
from hermes_gateway.tools.located import Located, find, read_located

_MACHINES_UNCHANGED = (
    "This is in the sandbox's own /tmp. The machine's /tmp has a file of the same name, which is unchanged."
)


class Call(Struct):
    path: str
    content: str


def review(call: Call, context: ToolContext) -> Concern | None:
    file = find(call.path, context, writing=True)
    if not (concern := editing.write_concern(file, context)):
        return None
    return files.join_concerns(
        f"write {file.name}\n{editing.preview(call.content, [file], context)}", [concern]
    )


async def run(call: Call, context: ToolContext) -> str:
    file, content = find(call.path, context, writing=True), call.content.encode()

    def write() -> str:
        with editing.EDIT_LOCK, files.explained(file.name):
            new_folder = not os.path.isdir(os.path.dirname(file.path))
            mode = editing.mode_to_keep(file, context)
            if mode is not None and MASK in call.content:
                _keep_secrets(file, context)
            files.write_resolved(file.path, content, mode)
        context.changed_files.report(call.path)
        more = {"note": _MACHINES_UNCHANGED} if file.in_scratch and os.path.lexists(file.name) else {}
        return result(bytes_written=len(content), dirs_created=new_folder, **more)

    await editing.before_change([file], context)
    return await asyncio.to_thread(write)


def _keep_secrets(file: Located, context: ToolContext) -> None:
    """Raise `ToolError` if the file holds a secret. The model read it masked, and would write the mask."""
    text = read_located(file, context, editing.MAX_EDITED_BYTES).decode(errors="replace")
    if Secrets(context.settings).mask(text) != text:
        raise ToolError(
            f"{file.name} holds a secret, which {MASK} would overwrite. Use patch on the other lines."
        )


TOOL = define_tool(
    "write_file",
    "Create or overwrite a file, and its folders.",
    toolset="file",
    arguments=Call,
    run=run,
    review=review,
)
