"""Logging is process-wide, so each test runs a script of its own."""

import os
import re
import subprocess
import sys
import textwrap

from hermes_gateway.service.logs.sinks import RotatingFile
from hermes_gateway.testing.waiting import until

PRELUDE = """
from hermes_gateway.service.logs.lean_imports import import_structlog
import_structlog()
import logging, sys, threading, structlog
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.config.paths import Home
from hermes_gateway.config.secrets import Secrets
from hermes_gateway.service.logs.setup import capture_prints, configure_logging
settings = load_settings(Home.current())
configure_logging(settings, Secrets(settings))
capture_prints()
log = structlog.get_logger("hermes.test")
"""


def script(gateway, source):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(source)]
    return subprocess.Popen(command, env=gateway.environment, stderr=subprocess.PIPE, text=True)


async def test_every_source_becomes_a_masked_record_that_no_value_can_forge(gateway):
    gateway.set_env(SOME_TOKEN='a "quoted" secret')
    with script(
        gateway,
        r"""
        assert "rich" not in sys.modules
        secret = settings.environment["SOME_TOKEN"]
        forged = "x\n2027-01-01 00:00:00,000 [ERROR] forged - \x1b[2J\ry"
        log.debug("Too quiet")
        log.info(forged, name=forged, token=secret)
        structlog.contextvars.bind_contextvars(hook="audit")
        print("printed", 1)
        logging.getLogger("theirs").warning("from %s", "logging")
        logging.getLogger("theirs").warning("%d", "not a number")
        structlog.contextvars.clear_contextvars()
        try:
            raise ValueError(secret)
        except ValueError:
            log.exception("Failed")
        configure_logging(settings, Secrets(settings), level="debug")
        log.debug("Now heard")
        """,
    ) as process:
        console = process.stderr.read()
    assert (process.returncode, console) == (0, gateway.log)
    records = [record[24:].rstrip() for record in re.split(r"(?m)^(?=\S)", gateway.log)[1:]]
    assert len(records) == 6
    assert records[0].endswith('token="[redacted]"')
    assert records[1:3] == [
        "[INFO] print - printed 1 hook=audit",
        "[WARNING] theirs - from logging hook=audit",
    ]
    assert "its arguments do not fit" in records[3]
    assert re.fullmatch(
        r"(?s)\[ERROR\] hermes.test - Failed\n    Traceback.*ValueError: \[redacted\]", records[4]
    )
    assert records[5] == "[DEBUG] hermes.test - Now heard"
    assert "\x1b" not in console
    assert (gateway.home / "logs/gateway.log").stat().st_mode & 0o777 == 0o600

    errors = await gateway.cli("logs", "--level", "error")
    assert errors.out[24:].rstrip() == records[4]
    of_hook = await gateway.cli("logs", "--hook", "audit", "-n", "2")
    assert [line[24:] for line in of_hook.out.splitlines()] == records[2:4]


async def test_a_console_that_nobody_reads_stalls_nothing_and_the_files_stay_bounded(gateway):
    gateway.configure(logging={"max_size_mb": 0.25, "backup_count": 2})
    with script(gateway, "for n in range(6000): log.info('x' * 1000, n=n)") as process:
        assert process.wait(60) == 0
    sizes = [path.stat().st_size for path in (gateway.home / "logs").iterdir()]
    assert len(sizes) == 3
    assert max(sizes) <= 1 << 18

    shown = (await gateway.cli("logs", "-n", "400")).out
    assert re.findall(r"n=(\d+)", shown) == [str(n) for n in range(5600, 6000)]


def test_records_lost_while_the_disk_is_unwritable_are_counted_afterwards(tmp_path):
    path = tmp_path / "gateway.log"
    path.mkdir()
    file = RotatingFile(path, 1 << 20, 1, lambda count: b"lost %d\n" % count)
    file.write(b"one\n")
    file.write(b"two\n")
    path.rmdir()
    file.write(b"three\n")
    file.close()
    assert path.read_text().split("\n")[1:] == ["lost 2", "three", ""]


async def test_following_carries_on_across_a_rotation(gateway):
    path = gateway.write("logs/gateway.log", "2027-01-01 00:00:00,000 [INFO] a - first\n")
    await gateway.spawn("logs", "-f")
    await until(lambda: "first" in gateway.output)
    with path.open("a") as file:
        file.write("2027-01-01 00:00:01,000 [INFO] a - second\n")
    os.rename(path, f"{path}.1")
    path.write_text("2027-01-01 00:00:02,000 [INFO] a - third\n")
    await until(lambda: "third" in gateway.output)
    assert re.findall(r"- (\w+)", gateway.output) == ["first", "second", "third"]
