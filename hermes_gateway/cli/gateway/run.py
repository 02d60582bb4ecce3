"""`hermes gateway run`."""

import contextlib
import gc
import io
import os
import sys
import threading
import time
from typing import NoReturn

import click

from hermes_gateway.cli.command_table import COMMANDS
from hermes_gateway.cli.hermes_agent_commands import accept_hooks_option
from hermes_gateway.config.paths import Home
from hermes_gateway.service.control import client as control_client
from hermes_gateway.service.init_process import reap_inherited_children
from hermes_gateway.service.lock import AlreadyRunning, hold_lock

#: sysexits' EX_TEMPFAIL, on which the systemd unit starts the gateway again.
EXIT_RESTART = 75
#: How long a thread waits for a busy one. At Python's 5 ms, a hook that computes makes the loop
#: wait that long after each of its system calls, and a commit waits until the loop is idle.
SWITCH_SECONDS = 0.0001


@click.command()
@click.option("-v", "--verbose", count=True, help="Log at debug level.")
@click.option("-q", "--quiet", is_flag=True, help="Log to the file only.")
@click.option("--replace", is_flag=True, help="Stop a gateway that is running for this home first.")
@accept_hooks_option
def run(verbose: int, quiet: bool, replace: bool) -> None:
    """Run the gateway in the foreground."""
    # Start-up makes many objects and no garbage. The runner switches this on again.
    gc.disable()
    _share_one_heap()
    reap_inherited_children()
    _take_home(Home.current(), replace)
    import faulthandler

    from hermes_gateway.cli.common.startup import log_level, prepare
    from hermes_gateway.config.loader import inherited_environment

    level = "debug" if verbose else log_level()
    settings = prepare(level=level, console=not quiet)
    import uvloop

    from hermes_gateway.app import Gateway, lifecycle
    from hermes_gateway.service.logs import setup as logs

    def configure_logging() -> None:
        logs.configure_logging(settings.now, settings.secrets, level=level, console=not quiet)

    async def serve() -> bool:
        gateway = Gateway(settings, on_new_settings=configure_logging, cli_commands=COMMANDS)
        return await lifecycle.run(gateway)

    under_systemd, folder = "NOTIFY_SOCKET" in os.environ, os.getcwd()
    faulthandler.enable()
    sys.setswitchinterval(SWITCH_SECONDS)
    logs.capture_prints()
    # Not `uvloop.run`, which would wait for whatever tasks and threads extensions have left.
    loop = uvloop.new_event_loop()
    try:
        wants_restart = loop.run_until_complete(serve())
    except Exception as error:
        from hermes_gateway.store.sqlite.failures import explain

        if known := explain(error, settings.now.home.database):
            logs.report_last_words(f"The gateway cannot start: {known}")
            exit_for_certain(known.exit_code)
        # It must really end, or it would hold the lock and serve nobody.
        logs.report_last_words("The gateway crashed", error)
        exit_for_certain(1)
    _flush_open_files()
    logs.flush_logs()
    if wants_restart and not under_systemd:
        os.chdir(folder)
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], inherited_environment())
    exit_for_certain(EXIT_RESTART if wants_restart else 0)


def _share_one_heap() -> None:
    """glibc gives threads heaps of their own, and each keeps as much as its thread has ever needed."""
    import ctypes

    arena_max = -8
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(arena_max, 1)


def _flush_open_files() -> None:
    """Python does this at exit only for files that it gets to free, and not for those of a live thread."""

    def flush() -> None:
        gc.unfreeze()
        kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
        for file in [each for each in gc.get_objects() if type(each) in kinds]:
            with contextlib.suppress(OSError, ValueError):
                file.flush()

    # On a thread, since a pipe that nobody reads would never let go.
    (flushing := threading.Thread(target=flush, daemon=True)).start()
    flushing.join(0.3)


def exit_for_certain(code: int) -> NoReturn:
    # A thread that an extension left running must not keep the process alive.
    last_resort = threading.Timer(0.3, os._exit, [code])
    last_resort.daemon = True
    last_resort.start()
    # Or the interpreter would first search a large library, such as the MCP SDK, for garbage.
    gc.freeze()
    sys.exit(code)


def _take_home(home: Home, replace: bool) -> None:
    if replace:
        with contextlib.suppress(control_client.NotRunning):
            control_client.call(home, "stop")
    # Another command holds the lock for an instant when it looks whether a gateway runs.
    deadline = time.monotonic() + (15 if replace else 0.2)
    while True:
        try:
            return hold_lock(home)
        except AlreadyRunning as error:
            if time.monotonic() >= deadline:
                raise click.ClickException(str(error)) from None
            time.sleep(0.02)
