"""The `vision_analyze` tool: a model's answer about an image in a file or at a URL."""

import asyncio
import base64
import binascii
from typing import Annotated
from urllib.parse import unquote, urlsplit

from msgspec import Meta, Struct

from hermes_gateway.models.clients.images import MAX_BYTES
from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import Advertised, define_tool
from hermes_gateway.tools.located import Located, find, read_concern, read_located
from hermes_gateway.tools.policy.hosts import allowed_networks


class Call(Struct):
    image_url: Annotated[str, Meta(min_length=1, description="A file's path, or an http(s) URL")]
    question: Annotated[str, Meta(max_length=20_000), Advertised(required=True)] = ""


def review(call: Call, context: ToolContext) -> Concern | None:
    file = _local_file(call, context)
    return read_concern(file, context) if file else None


async def run(call: Call, context: ToolContext) -> str:
    question = call.question.strip() or "Describe this image in detail."
    return result(success=True, analysis=await context.vision.ask(await _image(call, context), question))


def _local_file(call: Call, context: ToolContext) -> Located | None:
    """Return the file that the call names, or None if it gives a URL."""
    path = call.image_url.strip()
    if path[:8].lower().startswith(("http://", "https://", "data:")):
        return None
    if not (context.offers("read_file") or context.offers("terminal")):
        raise ToolError(
            "Looking at a file needs the `file` toolset, which is not available here. Give a URL."
        )
    return find(unquote(urlsplit(path).path) if path.lower().startswith("file://") else path, context)


async def _image(call: Call, context: ToolContext) -> bytes:
    if file := _local_file(call, context):
        return await asyncio.to_thread(read_located, file, context, MAX_BYTES + 1)
    url = call.image_url.strip()
    if url[:5].lower() == "data:":
        try:
            return base64.b64decode(url.partition(",")[2])
        except (binascii.Error, ValueError):
            raise ToolError("The data: URL does not hold valid base64.") from None
    # The rules on URLs are slow to import, and many gateways fetch nothing.
    from hermes_gateway.tools.vouching.visit import Visit
    from hermes_gateway.tools.web.fetch import fetch

    allowed = allowed_networks(context.settings.web.allowed_addresses)
    return (await fetch(await Visit.begin(url, context), allowed, lambda _type: MAX_BYTES)).body


TOOL = define_tool(
    "vision_analyze",
    "Look at an image (PNG, JPEG, GIF or WebP) and answer a question about it.",
    toolset="vision",
    arguments=Call,
    run=run,
    review=review,
    summary="describe a picture",
)
