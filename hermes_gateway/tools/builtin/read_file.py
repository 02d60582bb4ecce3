"""The `read_file` tool. For a text file, its memory use follows the page asked for, not the file's size."""

import asyncio
import codecs
import io
import os
from typing import Annotated, BinaryIO

from msgspec import Meta, Struct

from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.definition import define_tool
from hermes_gateway.tools.documents.formats import HEAD_BYTES, is_document
from hermes_gateway.tools.files import explained
from hermes_gateway.tools.located import find, open_located, read_concern

MAX_FILE_BYTES = 1 << 30
#: Reading this much takes less time than handing the work to a thread.
_SMALL_BYTES = 1 << 15
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".ico")


class Call(Struct):
    path: str
    offset: Annotated[int, Meta(ge=0)] = 1
    limit: Annotated[int, Meta(ge=1, le=1 << 30)] = 500


def review(call: Call, context: ToolContext) -> Concern | None:
    return read_concern(find(call.path, context), context)


async def run(call: Call, context: ToolContext) -> str:
    found = find(call.path, context)
    with explained(found.name), open_located(found, context) as file:
        if (size := os.fstat(file.fileno()).st_size) > MAX_FILE_BYTES:
            raise ToolError(f"{found.name} is larger than 1 GiB. Use head, tail or grep in the terminal.")
        page = (found.name, size, max(call.offset, 1), call.limit, context.settings.file_read_max_chars)
        if size and is_document(os.pread(file.fileno(), HEAD_BYTES, 0), found.name):
            content, note = await _document_text(file, found.name, context)
            return await asyncio.to_thread(read_page, io.BytesIO(content), *page, note=note)
        # Files under /proc claim a size of 0.
        return (
            read_page(file, *page)
            if 0 < size <= _SMALL_BYTES
            else await asyncio.to_thread(read_page, file, *page)
        )


async def _document_text(file: BinaryIO, name: str, context: ToolContext) -> tuple[bytes, str]:
    """Return a document's text, and a note on what that leaves out."""
    from hermes_gateway.tools.documents.conversion import convert_file

    try:
        text = await convert_file(file, context)
    except ToolError as error:
        raise ToolError(f"{name} cannot be read. {error}") from None
    return text.content.encode(), text.note


def read_page(
    file: BinaryIO,
    path: str,
    size: int,
    first: int,
    limit: int,
    max_chars: int,
    chunk_bytes: int = 1 << 16,
    note: str = "",
) -> str:
    """Return the result for `limit` lines from line `first`. The whole file is read, to count its lines."""
    window, newlines, last = bytearray(), 0, b"\n"
    chunk = file.read(chunk_bytes) or b""
    if b"\0" in chunk[:8192]:
        image = path.lower().endswith(_IMAGES)
        return result(
            content="", total_lines=0, file_size=size, truncated=False, is_binary=True, is_image=image
        )
    chunk = chunk.removeprefix(codecs.BOM_UTF8)
    while chunk and file.tell() <= MAX_FILE_BYTES:
        to_skip, count = max(first - 1 - newlines, 0), chunk.count(b"\n")
        if to_skip <= count and len(window) <= 4 * max_chars:
            window += chunk.split(b"\n", to_skip)[-1]
        newlines, last = newlines + count, chunk[-1:]
        chunk = file.read(chunk_bytes)
    total = newlines + (last != b"\n")
    lines = window.decode(errors="replace").split("\n", limit)[: max(min(limit, total - first + 1), 0)]
    content = "\n".join(f"{number}|{line.removesuffix(chr(13))}" for number, line in enumerate(lines, first))
    truncated = len(content) > max_chars or first + len(lines) <= total
    if len(content) > max_chars:
        content = content[: max_chars + 1].rpartition("\n")[0] or content[:max_chars]
    return result(
        content=content,
        total_lines=total,
        file_size=size,
        truncated=truncated,
        is_binary=False,
        is_image=False,
        **({"note": note} if note else {}),
    )


TOOL = define_tool(
    "read_file",
    "Read a text, PDF, docx or xlsx file as numbered lines, from line offset (1), at most limit (500).",
    toolset="file",
    arguments=Call,
    run=run,
    review=review,
)
