"""Having the worker turn a file into text. It is a process, since a crafted file can hang a parser."""

import os
from typing import BinaryIO

from hermes_gateway import outside_json
from hermes_gateway.tools.base import ToolContext, ToolError
from hermes_gateway.tools.documents.cache import TextCache
from hermes_gateway.tools.documents.text import MAX_TEXT_CHARS, Text
from hermes_gateway.tools.worker import worker_program, worker_slots

MAX_SECONDS = 60
MAX_FILE_BYTES = 50 << 20
#: A worker needs less than 50 MiB for a page up to this size, and well under a second.
SMALL_PAGE_BYTES = 1 << 20
_SPLIT = "Split it, or save it as plain text or CSV."

_files: TextCache[Text] = TextCache()


async def convert_file(file: BinaryIO, context: ToolContext) -> Text:
    """Return the text of an open document. Raises `ToolError`."""
    status = os.fstat(file.fileno())
    if status.st_size > MAX_FILE_BYTES:
        raise ToolError(f"It is larger than {MAX_FILE_BYTES >> 20} MiB. {_SPLIT}")
    version = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if (text := _files.get(version)) is None:
        text = await convert(file, context, "document")
        _files.put(version, text, text.content)
    return text


async def convert(file: BinaryIO, context: ToolContext, kind: str, *arguments: str) -> Text:
    """Return the text of an open file. The arguments are those of `worker.read`. Raises `ToolError`.

    The worker gets the descriptor, so it opens no path, and the gateway never holds the file's bytes.
    """
    descriptor = file.fileno()
    program = worker_program(
        "hermes_gateway.tools.documents.worker",
        (str(descriptor), kind, *arguments),
        pass_fds=[descriptor],
        # JSON takes up to six bytes for a character.
        max_bytes=7 * MAX_TEXT_CHARS,
    )
    # A small machine has room for one large job. Ordinary pages do not wait behind it.
    is_small = kind != "document" and os.fstat(descriptor).st_size <= SMALL_PAGE_BYTES
    async with worker_slots("small pages" if is_small else "documents", 1):
        finished = await context.executor.start(program).wait(MAX_SECONDS)
    if finished.timed_out:
        raise ToolError(f"Reading it took more than {MAX_SECONDS} s. {_SPLIT}")
    # A library in C or Rust aborts when it gets no more memory.
    if finished.code > 128:
        raise ToolError(f"The reader ran out of memory or crashed on it. {_SPLIT}")
    if finished.code:
        raise ToolError(finished.stderr.strip().rpartition("\n")[2][:500])
    return outside_json.decode(finished.stdout, Text)
