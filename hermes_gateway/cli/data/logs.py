"""`hermes logs`: the end of gateway.log, by whole records."""

import contextlib
import itertools
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import click

from hermes_gateway.config.paths import Home
from hermes_gateway.service.utf8_locale import for_display

LEVELS = ("debug", "info", "warning", "error", "critical")
#: A record begins with its date, and its further lines are indented.
_BETWEEN_RECORDS = re.compile(rb"\n(?=\d{4}-)")
_BLOCK_BYTES = 1 << 16


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Keep showing new records.")
@click.option("-n", "--lines", "count", type=click.IntRange(0), default=50, help="How many records (50).")
@click.option("--level", type=click.Choice(LEVELS, case_sensitive=False), help="This level and above.")
@click.option("--hook", metavar="NAME", help="Only what this hook logged or printed, and its errors.")
def logs(follow: bool, count: int, level: str | None, hook: str | None) -> None:
    """Show the gateway's log."""
    path = Home.current().log
    wanted = _filter(level, hook)
    if not path.exists() and not follow:
        raise click.ClickException(f"There is no log at {path} yet. The gateway writes it when it starts.")
    file = path.open("rb") if path.exists() else None
    end = file.seek(0, os.SEEK_END) if file else 0
    newest = itertools.chain(_newest_first(file, end) if file else (), _rotated_records(path))
    _show(reversed(list(itertools.islice(filter(wanted, newest), count))))
    if follow:
        with contextlib.suppress(KeyboardInterrupt):
            for data in _follow(path, file, end):
                _show(filter(wanted, _split(data)))


def _filter(level: str | None, hook: str | None) -> Callable[[bytes], object]:
    """Return a test for records. It is a single regex for speed, since it may run on every file in full."""
    patterns = ["."]
    if level:
        patterns.append(rf"\S+ \S+ \[({'|'.join(LEVELS[LEVELS.index(level) :]).upper()})\]")
    if hook:
        spellings = "|".join(map(re.escape, (hook, json.dumps(hook, ensure_ascii=False))))
        patterns.append(rf".* hook=({spellings})(\s|$)")
    return re.compile("".join(f"(?={pattern})" for pattern in patterns).encode(), re.DOTALL).match


def _show(records: Iterator[bytes]) -> None:
    sys.stdout.buffer.writelines(for_display(record, 1) for record in records)
    sys.stdout.buffer.flush()


def _split(data: bytes) -> list[bytes]:
    *whole, last = _BETWEEN_RECORDS.split(data)
    return [*(record + b"\n" for record in whole), last]


def _newest_first(file: BinaryIO, end: int) -> Iterator[bytes]:
    """Yield the records before the offset `end`, reading the file backwards in blocks."""
    rest = b""
    while end:
        start = max(0, end - _BLOCK_BYTES)
        file.seek(start)
        block = file.read(end - start) + rest
        # The block may begin in the middle of a line, so its first byte starts no record.
        rest, *records = _split(block)
        yield from reversed(records)
        end = start
    yield rest


def _rotated_records(path: Path) -> Iterator[bytes]:
    """Yield the records of gateway.log.1, gateway.log.2 and so on, newest first."""
    for number in itertools.count(1):
        try:
            with open(f"{path}.{number}", "rb") as file:
                yield from _newest_first(file, file.seek(0, os.SEEK_END))
        except FileNotFoundError:
            return


def _follow(path: Path, file: BinaryIO | None, position: int) -> Iterator[bytes]:
    """Yield whatever is appended to the log after `position`, also when the log is rotated or emptied."""
    if file:
        file.seek(position)
    while True:
        try:
            current = path.stat()
        except FileNotFoundError:
            current = None
        was_emptied = bool(file and current and current.st_size < file.tell())
        if file:
            yield file.read()
        if current and (not file or was_emptied or current.st_ino != os.fstat(file.fileno()).st_ino):
            if file:
                file.close()
            file = path.open("rb")
        else:
            time.sleep(0.1)
