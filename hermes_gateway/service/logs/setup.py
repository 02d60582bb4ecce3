"""One log for structlog, the standard library's `logging` and `print`.

A record is `<time> [LEVEL] <logger> - <text> key=value ...`. Only its first line starts at the margin,
so no value can forge another. Secrets are masked before anything is written.
"""

from __future__ import annotations

import atexit
import io
import json
import logging
import os
import re
import stat
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

import structlog

from hermes_gateway.service.logs import journal
from hermes_gateway.service.logs.sinks import BackgroundWriter, RotatingFile, write_to_stderr

if TYPE_CHECKING:
    from hermes_gateway.config.secrets import Secrets
    from hermes_gateway.config.settings import Settings

#: A longer record loses its middle.
MAX_RECORD = 32_000
INDENT = "    "

_LEVELS = {name.lower(): number for name, number in logging.getLevelNamesMapping().items()}
_NEEDS_QUOTES = re.compile(r'[\s"=]|^$')
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")
#: At INFO these log each request, and at DEBUG what people wrote.
_VERBOSE_LIBRARIES = ("asyncio", "discord", "httpcore", "httpx", "markdown_it", "mcp", "watchfiles")
#: The fields that say what a task serves. They end a record, in this order.
_TASK_FIELDS = ("platform", "chat", "turn")


def _with_bound(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Add the fields that are bound in this context, whose own order differs from run to run."""
    bound = structlog.contextvars.get_contextvars()
    last = {name: bound.pop(name) for name in _TASK_FIELDS if name in bound}
    return bound | dict(fields) | {name: value for name, value in last.items() if name not in fields}


class _Log:
    """Formats and masks records, and writes them to the file and the console. The process has one."""

    def __init__(self) -> None:
        self.level = logging.INFO
        self.mask: Callable[[str], str] = str
        self.file: RotatingFile | None = None
        self.console: Callable[[int, str, str, dict[str, str], bytes], None] | None = None
        self.background: BackgroundWriter | None = None
        self._clock = (0, "")

    def emit(self, level: int, logger: str, text: str, fields: dict[str, Any], error: Any = None) -> None:
        values = {key: _text_of(value) for key, value in fields.items()}
        for key, value in values.items():
            shown = json.dumps(value, ensure_ascii=False) if _NEEDS_QUOTES.search(value) else value
            text += f" {key}={shown}"
        if error:
            text += _traceback(error)
        text = self.mask(text)
        if len(text) > MAX_RECORD:
            half = MAX_RECORD // 2
            text = f"{text[:half]} [{len(text) - MAX_RECORD} characters cut] {text[-half:]}"
        line = self.line(level, logger, text)
        if self.file:
            self.file.write(line)
        if self.console:
            self.console(level, logger, text, values, line)

    def line(self, level: int, logger: str, text: str) -> bytes:
        now = time.time()
        second, stamp = self._clock
        if int(now) != second:
            self._clock = second, stamp = int(now), time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(now))
        line = f"{stamp},{int((now - second) * 1000):03} [{logging.getLevelName(level)}] {logger} - {text}"
        if not line.isprintable():
            line = _escaped(line).replace("\n", "\n" + INDENT)
        return (line + "\n").encode(errors="backslashreplace")

    def loss_notice(self, count: int) -> bytes:
        return self.line(logging.WARNING, "hermes.logs", f"Log records could not be written count={count}")

    def open_console(self) -> None:
        write: Callable[[bytes], None] = write_to_stderr
        if "JOURNAL_STREAM" in os.environ and self._open_journal():
            return
        if not stat.S_ISREG(os.fstat(2).st_mode):
            self.background = self.background or BackgroundWriter(write_to_stderr, self.loss_notice)
            write = self.background.write
        self.console = lambda _level, _logger, _text, _values, line: write(line)

    def _open_journal(self) -> bool:
        if not (connection := journal.connect()):
            return False
        self.background = writer = BackgroundWriter(
            lambda record: connection.sendto(record, journal.SOCKET),
            lambda count: journal.encode(logging.WARNING, "hermes.logs", f"{count} records were dropped", {}),
        )

        def send(level: int, logger: str, text: str, values: dict[str, str], _line: bytes) -> None:
            fields = {key: self.mask(value) for key, value in values.items()}
            writer.write(journal.encode(level, logger, _escaped(text), fields))

        self.console = send
        del os.environ["JOURNAL_STREAM"]  # A child's output may well go elsewhere.
        return True


_log = _Log()


def configure_logging(
    settings: Settings, secrets: Secrets, *, level: str | None = None, console: bool = True
) -> None:
    """Set up the log, or apply new settings to it. `level` overrides the configured level."""
    _log.level = _LEVELS[(level or settings.logging.level).lower()]
    _log.mask = secrets.mask
    limit = int(settings.logging.max_size_mb * (1 << 20))
    if _log.file and _log.file.path == settings.home.log:
        _log.file.max_bytes, _log.file.backups = limit, settings.logging.backup_count
    else:
        _log.file = RotatingFile(settings.home.log, limit, settings.logging.backup_count, _log.loss_notice)
    if not console or sys.__stderr__ is None:
        _log.console = None
    elif not _log.console:
        _log.open_console()

    structlog.configure(
        processors=[_from_structlog],
        wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG),
        logger_factory=_NamedLogger,
        cache_logger_on_first_use=True,
    )
    logging.root.addHandler(_handler)
    logging.root.setLevel(_log.level)
    logging.captureWarnings(True)
    for name in _VERBOSE_LIBRARIES:
        logging.getLogger(name).setLevel(max(_log.level, logging.WARNING))


def capture_prints() -> None:
    """Make each line printed from now on a record. The terminal itself is still `sys.__stdout__`."""
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_PrintCapture(descriptor, level), "utf-8", "backslashreplace", write_through=True)
        for descriptor, level in ((1, logging.INFO), (2, logging.WARNING))
    )
    threading.excepthook = _thread_failed


def divert_console(receive: Callable[[int, str, str, dict[str, str]], None]) -> None:
    """Send the console's records to `receive`, as level, logger, masked text and fields.

    It is called on the thread that logs.
    """
    _log.console = lambda level, logger, text, values, _line: receive(level, logger, text, values)


def log_fatal(text: str, error: BaseException | None = None) -> None:
    """Log why the process ends. It reaches the console whatever the level, even if the console is off."""
    if not _log.console and sys.__stderr__:
        _log.open_console()
    _log.emit(logging.CRITICAL, "hermes", text, {}, error)
    flush_logs()


@atexit.register
def flush_logs(timeout: float = 0.3) -> None:
    """Wait for the console to catch up. It runs at exit, so call it only before `os._exit` or `exec`."""
    if _log.background:
        _log.background.flush(timeout)


class _NamedLogger:
    """The logger that structlog wraps. It only carries a name, since `_from_structlog` does the writing."""

    def __init__(self, name: str = "hermes", *_: object) -> None:
        self.name = name


def _from_structlog(logger: Any, method: str, fields: MutableMapping[str, Any]) -> Any:
    if (level := _LEVELS.get(method, logging.ERROR)) >= _log.level:
        text, error = _text_of(fields.pop("event", "")), fields.pop("exc_info", None)
        _log.emit(level, logger.name, text, _with_bound(fields), error)
    raise structlog.DropEvent


class _StdlibHandler(logging.Handler):
    """Passes the records of the standard library's `logging` to the log."""

    def handle(self, record: logging.LogRecord) -> bool:
        try:
            text = record.getMessage()
        except Exception:
            # A mistake in a log call must not fail its caller.
            text = f"{_text_of(record.msg)} (its arguments do not fit, at {record.pathname}:{record.lineno})"
        _log.emit(record.levelno, record.name, text, _with_bound({}), record.exc_info)
        return True


_handler = _StdlibHandler()


class _PrintCapture(io.BufferedIOBase):
    """Stands in for standard output or error, and turns each printed line into a record."""

    name = "<log>"

    def __init__(self, descriptor: int, level: int) -> None:
        self._descriptor, self._level = descriptor, level
        # `print` writes a line in pieces, and those of two threads must not mix.
        self._thread = threading.local()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        pending: bytearray = vars(self._thread).setdefault("pending", bytearray())
        pending += data
        if pending.endswith(b"\n") or len(pending) > MAX_RECORD:
            self.flush()
        return len(data)

    def flush(self) -> None:
        text = vars(self._thread).pop("pending", b"").decode(errors="replace").rstrip()
        if text and self._level >= _log.level:
            _log.emit(self._level, "print", text, _with_bound({}))

    def close(self) -> None:
        """Do nothing, or a script that wraps `sys.stdout.buffer` anew would close it for everyone."""


def _thread_failed(failure: threading.ExceptHookArgs) -> None:
    if failure.exc_type is not SystemExit:
        fields = _with_bound({"thread": threading.current_thread().name})
        _log.emit(logging.ERROR, "hermes", "A thread ended with an error", fields, failure.exc_value)


def _text_of(value: Any) -> str:
    try:
        return str(value)
    except Exception:
        # The record is worth more than the one value.
        return f"<unprintable {type(value).__name__}>"


def _traceback(error: Any) -> str:
    if not isinstance(error, BaseException):
        error = error[1] if isinstance(error, tuple) else sys.exception()
    return "\n" + "".join(traceback.format_exception(error)).rstrip() if error else ""


def _escaped(text: str) -> str:
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
