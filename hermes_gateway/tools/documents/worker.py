"""A child process that turns an open file into text.

Its arguments are the file's descriptor, and then those of `read`.
It prints a `Text` as JSON. If it fails, the last line of standard error gives the cause and the cure.
Each reader's library is imported only when it is needed.
"""

import contextlib
import json
import resource
import sys
from typing import BinaryIO

from hermes_gateway.tools.documents import charsets
from hermes_gateway.tools.documents.formats import HEAD_BYTES, OLE, PDF, ZIP
from hermes_gateway.tools.documents.text import Text, Unreadable, joined_lines

MAX_MEMORY_BYTES = 512 << 20
_DAMAGED = "Get a new copy, or open it and save it again."


def read(file: BinaryIO, kind: str, charset: str = "", url: str = "") -> Text:
    """`kind` is `document`, `text`, `xml`, `page`, or `article` for only the main text of a page."""
    file.seek(0)
    if kind == "document":
        return _read_document(file)
    if kind in ("text", "xml"):
        return joined_lines([_decoded(file.read(), charset, is_markup=kind == "xml")], is_page=True)
    from hermes_gateway.tools.documents.html_page import read_html

    # As a string, a page with one emoji takes four bytes for every character.
    markup = _decoded(file.read(), charset, is_markup=True).encode(errors="replace")
    return read_html(markup, url, full=kind == "page")


def _read_document(file: BinaryIO) -> Text:
    head = file.read(HEAD_BYTES)
    file.seek(0)
    if head.startswith((ZIP, OLE)):
        from hermes_gateway.tools.documents.office import read_office

        return read_office(file, head)
    if PDF in head:
        from hermes_gateway.tools.documents.pdf import read_pdf

        return read_pdf(file)
    raise Unreadable(f"It is damaged, or is not the kind of file that its name says. {_DAMAGED}")


def _decoded(body: bytes, charset: str, is_markup: bool) -> str:
    if (text := charsets.decode(body, charset, is_markup)) is not None:
        return text
    # A few stray bytes do not make UTF-8 something else.
    text = body.decode(errors="replace")
    if 10 * text.count("\ufffd") < len(text) - len(text.encode("ascii", "ignore")):
        return text
    import chardet

    sample = b"\n".join(line for line in body.splitlines() if not line.isascii())[: 1 << 15]
    return charsets.decode_as(body, chardet.detect(sample)["encoding"] or "cp1252") or text


def main() -> None:
    for limit, wanted in ((resource.RLIMIT_DATA, MAX_MEMORY_BYTES), (resource.RLIMIT_CORE, 0)):
        present, most = resource.getrlimit(limit)
        if present == resource.RLIM_INFINITY or present > wanted:
            resource.setrlimit(limit, (wanted, most))
    # On a small machine, the kernel should end this process and not the gateway. Only Linux has the file.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    try:
        with open(int(sys.argv[1]), "rb") as file:
            text = read(file, *sys.argv[2:])
    except Unreadable as error:
        sys.exit(str(error))
    except MemoryError:
        sys.exit(f"Reading it takes more than {MAX_MEMORY_BYTES >> 20} MiB of memory. Split it.")
    except ImportError as error:
        sys.exit(f"A library is missing: {error}. Install hermes-gateway again, with its dependencies.")
    except Exception as error:
        # Each library has errors of its own for a file that it cannot parse.
        sys.exit(f"It is damaged ({' '.join(str(error).split())[:200] or type(error).__name__}). {_DAMAGED}")
    # A lone surrogate becomes a JSON escape, which the gateway replaces.
    sys.stdout.buffer.write(json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace"))


if __name__ == "__main__":
    main()
