"""Running in UTF-8 whatever the locale is.

Python takes the encoding of file names, variables, arguments and `open` from the locale, once, as it
starts. So do the programs that the gateway runs. In a locale such as zh_CN.GBK the command therefore
starts itself again in a UTF-8 one, which its children inherit. Only the command's own arguments
and standard streams stay in the person's encoding, which their terminal and their other programs use.
"""

import codecs
import contextlib
import io
import locale
import os
import sys

#: An option of the interpreter and not a variable, so that a restart keeps it and no child inherits it.
_ENCODING_OPTION = "hermes_terminal_encoding"
_ESCAPE_ERRORS = "hermes.escape"
_LOCALE_VARIABLES = (
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "LC_COLLATE",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NUMERIC",
    "LC_TIME",
)


def switch_to_utf8() -> None:
    """Start this command again in a UTF-8 locale, unless its locale is one already."""
    encoding = codecs.lookup(locale.getencoding()).name
    if encoding == "utf-8" or _ENCODING_OPTION in sys._xoptions:
        return
    locales = {name: _in_utf8(value) for name in _LOCALE_VARIABLES if (value := os.environ.get(name))}
    environment = {**os.environ, "LANG": "C.UTF-8", **locales}
    environment.pop("PYTHONIOENCODING", None)
    # The C library decoded the arguments, and knows characters that Python's codec lacks, such as GBK's €.
    words = [word.encode(sys.getfilesystemencoding(), _ESCAPE_ERRORS) for word in sys.orig_argv[1:]]
    # The C locale says nothing about the terminal, and nearly all of them speak UTF-8.
    options = ("-X", "utf8", "-X", f"{_ENCODING_OPTION}={'utf-8' if encoding == 'ascii' else encoding}")
    os.execve(sys.executable, (sys.executable, *options, *words), environment)


def _in_utf8(name: str) -> str:
    """Return the UTF-8 locale of the same language and region if it is installed, or else C.UTF-8."""
    with contextlib.suppress(locale.Error, ValueError):
        return locale.setlocale(locale.LC_CTYPE, f"{name.partition('.')[0].partition('@')[0]}.UTF-8")
    return "C.UTF-8"


def terminal_encoding() -> str:
    """Return the encoding of the locale in which the person ran the command."""
    return str(sys._xoptions.get(_ENCODING_OPTION, "utf-8"))


def arguments() -> list[str]:
    """Return the command line as text that can be stored. A path keeps its bytes, so that it is found."""
    return [
        word if word.isascii() or _is_path(word) else os.fsencode(word).decode(terminal_encoding(), "replace")
        for word in sys.argv[1:]
    ]


def _is_path(word: str) -> bool:
    """Whether it names something on disk, up to its last part that is not ASCII."""
    path = word.partition("=")[2] if word.startswith("--") else word
    # A plain word is text, even if a file happens to have that name.
    if "/" not in path and "." not in path:
        return False
    while os.path.basename(path).isascii() and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return os.path.lexists(path)


def set_up_streams() -> None:
    """Give the standard streams the person's encoding, in a way that no character raises an error.

    JSON is not affected, since it is printed as UTF-8 bytes.
    """
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding=terminal_encoding(), errors="replace")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=terminal_encoding(), errors=_ESCAPE_ERRORS)


def for_display(utf8: bytes, descriptor: int) -> bytes:
    """Convert a log record to the person's encoding for a terminal. A journal or a file keeps UTF-8."""
    if terminal_encoding() == "utf-8" or not os.isatty(descriptor):
        return utf8
    return utf8.decode(errors="replace").encode(terminal_encoding(), "backslashreplace")


def _escape(error: UnicodeError) -> tuple[str | bytes, int]:
    """A file's name is printed as the bytes that it has, and any other character as an escape."""
    assert isinstance(error, UnicodeEncodeError)
    try:
        return codecs.lookup_error("surrogateescape")(error)
    except UnicodeError:
        return codecs.backslashreplace_errors(error)


codecs.register_error(_ESCAPE_ERRORS, _escape)
