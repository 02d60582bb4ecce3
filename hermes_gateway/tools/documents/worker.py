"""A child process that turns the bytes on its standard input into text.

It prints a `Text` as JSON. If it fails, the last line of standard error gives the cause and the cure.
Each reader's library is imported only when it is needed.
"""

import resource
import sys

from hermes_gateway import outside_json
from hermes_gateway.tools.documents import charsets
from hermes_gateway.tools.documents.formats import HEAD_BYTES, OLE, PDF, ZIP
from hermes_gateway.tools.documents.text import Text, Unreadable, joined_lines

MAX_MEMORY_BYTES = 512 << 20
_DAMAGED = "Get a new copy, or open it and save it again."


def read(body: bytes, kind: str, charset: str = "", url: str = "") -> Text:
    """`kind` is `document`, `text`, `page`, or `article` for only the main text of a page."""
    if kind == "document":
        return _read_document(body)
    if (text := charsets.decode(body, charset, is_markup=kind != "text")) is None:
        text = _decode_by_guess(body)
    if kind == "text":
        return joined_lines([text])
    from hermes_gateway.tools.documents.html_page import read_html

    return read_html(text, url, full=kind == "page")


def _read_document(body: bytes) -> Text:
    if body.startswith((ZIP, OLE)):
        from hermes_gateway.tools.documents.office import read_office

        return read_office(body)
    if PDF in body[:HEAD_BYTES]:
        from hermes_gateway.tools.documents.pdf import read_pdf

        return read_pdf(body)
    raise Unreadable(f"It is damaged, or is not the kind of file that its name says. {_DAMAGED}")


def _decode_by_guess(body: bytes) -> str:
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
    try:
        text = read(sys.stdin.buffer.read(), *sys.argv[1:])
    except Unreadable as error:
        sys.exit(str(error))
    except MemoryError:
        sys.exit(f"Reading it takes more than {MAX_MEMORY_BYTES >> 20} MiB of memory. Split it.")
    except ImportError as error:
        sys.exit(f"A library is missing: {error}. Install hermes-gateway again, with its dependencies.")
    except Exception as error:
        # Each library has errors of its own for a file that it cannot parse.
        sys.exit(f"It is damaged ({' '.join(str(error).split())[:200] or type(error).__name__}). {_DAMAGED}")
    sys.stdout.buffer.write(outside_json.encode(text))


if __name__ == "__main__":
    main()
