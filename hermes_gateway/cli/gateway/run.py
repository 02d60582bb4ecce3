"""`hermes gateway run`: setting up the process, running the gateway in it, and exiting or restarting."""

import contextlib
import gc
import io
import os
import sys
import threading
import time

import click

from hermes_gateway.cli.command_table import COMMANDS
from hermes_gateway.cli.common.exiting import force_exit
from hermes_gateway.cli.hermes_agent_commands import accept_hooks_option
from hermes_gateway.config.paths import Home
from hermes_gateway.service.control import client as control_client
from hermes_gateway.service.init_process import reap_inherited_children
from hermes_gateway.service.lock import AlreadyRunning, hold_lock

#: sysexits' EX_TEMPFAIL, on which the systemd unit starts the gateway again.
EXIT_RESTART = 75
#: How long a thread waits for the GIL before it asks for it. With Python's default of 5 ms, a hook that
#: computes would delay the loop by that much after each system call, and commits wait for an idle loop.
SWITCH_SECONDS = 0.0001


@click.command()
@click.option("-v", "--verbose", count=True, help="Log at debug level.")
@click.option("-q", "--quiet", is_flag=True, help="Log to the file only.")
@click.option("--replace", is_flag=True, help="Stop a gateway that is running for this home first.")
@accept_hooks_option
def run(verbose: int, quiet: bool, replace: bool) -> None:
    """Run the gateway in the foreground."""
    # Start-up makes many objects and no garbage. `lifecycle.run` switches the collector on again.
    gc.disable()
    _use_one_malloc_arena()
    reap_inherited_children()
    _lock_home(Home.current(), replace)
    # The gateway's libraries load only after the steps above, which make loading them faster and smaller.
    import faulthandler

    from hermes_gateway.cli.common.startup import log_level, prepare
    from hermes_gateway.config.loader import inherited_environment
    from hermes_gateway.system.aiohttp_import import import_aiohttp

    level = "debug" if verbose else log_level()
    settings = prepare(level=level, console=not quiet)
    import_aiohttp()
    # These load structlog, which `prepare` has imported without its optional libraries.
    import uvloop

    from hermes_gateway.app import lifecycle
    from hermes_gateway.app.gateway import Gateway
    from hermes_gateway.service.logs import setup as logs
    from hermes_gateway.store.sqlite.failures import explain

    def configure_logging() -> None:
        logs.configure_logging(settings.now, settings.secrets, level=level, console=not quiet)

    async def serve() -> bool:
        gateway = Gateway(settings, on_new_settings=configure_logging, cli_commands=COMMANDS)
        return await lifecycle.run(gateway)

    under_systemd, folder = "NOTIFY_SOCKET" in os.environ, os.getcwd()
    faulthandler.enable()
    sys.setswitchinterval(SWITCH_SECONDS)
    logs.capture_prints()
    # `uvloop.run` would wait for whatever tasks and threads extensions have left.
    loop = uvloop.new_event_loop()
    try:
        wants_restart = loop.run_until_complete(serve())
    except Exception as error:
        if known := explain(error, settings.now.home.database):
            logs.log_fatal(f"The gateway cannot start: {known}")
            force_exit(known.exit_code)
        # The process must really end, or it would hold the lock and serve nobody.
        logs.log_fatal("The gateway crashed", error)
        force_exit(1)
    _flush_open_files()
    logs.flush_logs()
    if wants_restart and not under_systemd:
        os.chdir(folder)
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], inherited_environment())
    force_exit(EXIT_RESTART if wants_restart else 0)


def _use_one_malloc_arena() -> None:
    """Save memory. By default glibc gives each thread an arena, which keeps all that it has ever needed."""
    import ctypes  # It is slow to load, and only a running gateway needs it.

    arena_max = -8
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(arena_max, 1)


def _flush_open_files() -> None:
    """Flush the files that extensions have left open.

    Python does this at exit only for files that it gets to free, and not for those of a live thread.
    """

    def flush() -> None:
        gc.unfreeze()
        kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
        for file in [each for each in gc.get_objects() if type(each) in kinds]:
            with contextlib.suppress(OSError, ValueError):
                file.flush()

    # This runs on a thread, since flushing a pipe that nobody reads would block for ever.
    flushing = threading.Thread(target=flush, daemon=True)
    flushing.start()
    flushing.join(0.3)


def _lock_home(home: Home, replace: bool) -> None:
    """Take the home folder's lock. With `replace`, first stop the gateway that holds it."""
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
