"""Having the worker turn bytes into text. It is a process, since a crafted file can hang a parser."""

import asyncio
import os
from typing import BinaryIO

import msgspec

from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.documents.cache import TextCache
from hermes_gateway.tools.documents.text import MAX_TEXT_CHARS, Text
from hermes_gateway.tools.worker import worker_program, worker_slots

MAX_SECONDS = 60
MAX_FILE_BYTES = 50 << 20
_SPLIT = "Split it, or save it as plain text or CSV."

_files: TextCache[Text] = TextCache()


async def convert(body: bytes, context: ToolContext, *arguments: str) -> Text:
    """Return the text of a download. `arguments` are those of `worker.read`. Raises `ToolError`."""
    async with worker_slots("documents"):
        return await _run_worker(body, context, *arguments)


async def convert_file(file: BinaryIO, context: ToolContext) -> Text:
    """Return the text of an open document. The worker gets its bytes, and never opens a path itself."""
    status = os.fstat(file.fileno())
    if status.st_size > MAX_FILE_BYTES:
        raise ToolError(f"It is larger than {MAX_FILE_BYTES >> 20} MiB. {_SPLIT}")
    version = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if (text := _files.get(version)) is None:
        # Calls that wait for a slot hold no file in memory.
        async with worker_slots("documents"):
            text = await _run_worker(await asyncio.to_thread(file.read, status.st_size), context, "document")
        _files.put(version, text, text.content)
    return text


async def _run_worker(body: bytes, context: ToolContext, *arguments: str) -> Text:
    # JSON takes up to six bytes for a character.
    program = worker_program(
        "hermes_gateway.tools.documents.worker", arguments, stdin=body, max_bytes=7 * MAX_TEXT_CHARS
    )
    finished = await context.executor.start(program).wait(MAX_SECONDS)
    if finished.timed_out:
        raise ToolError(f"Reading it took more than {MAX_SECONDS} s. {_SPLIT}")
    # A library in C or Rust aborts when it gets no more memory.
    if finished.code > 128:
        raise ToolError(f"The reader ran out of memory or crashed on it. {_SPLIT}")
    if finished.code:
        raise ToolError(finished.stderr.strip().rpartition("\n")[2][:500])
    return msgspec.json.decode(finished.stdout, type=Text)
