"""The commands that install, start, stop and reload the gateway.

They go through systemd where it runs the gateway, and otherwise through the control socket.
No process is ever signalled by a process id that was read from a file, since that id may be stale.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator

import click

from hermes_gateway.config.files.edit import replace_file
from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.service import lock
from hermes_gateway.service.control import client as control_client
from hermes_gateway.service.control.client import ControlError, NotRunning
from hermes_gateway.service.health import checks, verdict
from hermes_gateway.service.systemd.unit import SystemdError, SystemdUnit, lingering_advice, systemctl

#: Seconds to wait for a stop or a restart. A restart itself waits up to a minute for running turns.
WAIT_TIMEOUT = 90


@click.command()
@click.option("--force", is_flag=True, help="Replace a unit that we did not write. A copy is kept.")
@click.option("--start/--no-start", "start_now", default=True, help="Start it now (the default).")
def install(force: bool, start_now: bool) -> None:
    """Install the systemd user service, enable it and start it. It gets this shell's PATH."""
    home = Home.current()
    unit, settings = SystemdUnit(home), load_settings(home)
    with _systemd_errors_shown(unit):
        text = unit.render()
        systemctl("show", "--property=Version")
        _confirm_if_foreign(unit, force, "Replace")
        changed = text != unit.text
        unit.path.parent.mkdir(parents=True, exist_ok=True)
        _back_up_if_foreign(unit)
        replace_file(unit.path, text, mode=0o644)
        systemctl("daemon-reload")
        unit.control("enable")
    click.echo(f"Installed {unit.path}.")
    for advice in filter(None, (lingering_advice(), checks.shell_only_advice(settings))):
        click.echo(advice, err=True)
    if start_now:
        _start(unit, "restart" if changed else "start")


@click.command()
@click.option("--force", is_flag=True, help="Remove a unit that we did not write. A copy is kept.")
def uninstall(force: bool) -> None:
    """Stop the service and remove its unit. The home folder stays."""
    unit = SystemdUnit(Home.current())
    if not os.path.lexists(unit.path):
        click.echo(f"There is no unit at {unit.path}.")
        return
    _confirm_if_foreign(unit, force, "Remove")
    with _systemd_errors_shown(unit):
        unit.control("stop")
        _back_up_if_foreign(unit)
        unit.path.unlink(missing_ok=True)
        (unit.path.parent / "default.target.wants" / unit.path.name).unlink(missing_ok=True)
        systemctl("daemon-reload")
    with contextlib.suppress(SystemdError):  # It refuses unless the unit had failed.
        unit.control("reset-failed")
    click.echo(f"Removed {unit.path}.")


@click.command()
def start() -> None:
    """Start the service, and wait until it is ready."""
    home = Home.current()
    load_settings(home)
    _start(SystemdUnit(home), "start")


@click.command()
def stop() -> None:
    """Stop the gateway, whether systemd runs it or not. Unfinished turns resume at the next start."""
    home = Home.current()
    unit, pid = SystemdUnit(home), lock.holder(home)
    inside = _is_started_by_gateway(pid)
    by_systemd = unit.state().get("ActiveState") not in (None, "inactive", "failed")
    if not pid and not by_systemd:
        click.echo("No gateway is running.")
        return
    if by_systemd:
        with _systemd_errors_shown(unit):
            unit.control("stop", *(["--no-block"] if inside else []))
    if pid and not (inside and by_systemd) and lock.holder(home):
        with _advice_if_frozen(pid), contextlib.suppress(NotRunning):
            control_client.call(home, "stop", timeout=5)
    if not inside:
        _wait(lambda: lock.holder(home) != pid or not pid, "stop")
    click.echo("The gateway is stopping." if inside else "The gateway has stopped.")


@click.command()
def restart() -> None:
    """Restart the gateway, unless its config is bad. Run by the agent, it happens after the reply."""
    home = Home.current()
    load_settings(home)
    unit, pid = SystemdUnit(home), lock.holder(home)
    if _is_started_by_gateway(pid):
        # The gateway waits for this turn, so this must not wait for the gateway.
        control_client.call(home, "restart")
        click.echo("The gateway restarts once this turn has been answered. Do not run this again.")
    elif not pid or unit.state().get("MainPID") == str(pid):
        _start(unit, "restart")
    else:
        with _advice_if_frozen(pid):
            before = control_client.call(home, "status", timeout=5)["started_at"]
        control_client.call(home, "restart")
        _wait(lambda: _is_ready(home, after=before), "come back")
        click.echo("The gateway has restarted.")


@click.command()
def reload() -> None:
    """Apply changed settings and extensions now, and fail if one is bad. Saving a file also applies it."""
    if failed := control_client.call(Home.current(), "reload")["failed"]:
        raise click.ClickException(f"These did not load: {', '.join(failed)}. `hermes hooks list` says why.")
    click.echo("Reloaded.")


def _start(unit: SystemdUnit, verb: str) -> None:
    """Run `systemctl start` or `systemctl restart`, as `verb` says, and print the gateway's state."""
    if not unit.installed:
        raise click.ClickException(
            "The service is not installed. Run `hermes gateway install`, or else `hermes gateway run`."
        )
    with _systemd_errors_shown(unit):
        pid = lock.holder(unit.home)
        if pid and (state := unit.state()) and state["MainPID"] != str(pid):
            raise click.ClickException(
                f"A gateway is running outside the service (process {pid}). "
                "Run `hermes gateway stop`, then `hermes gateway start`."
            )
        try:
            unit.control(verb)
        except SystemdError as error:
            if not unit.state():
                raise
            raise click.ClickException(
                f"{unit.name} did not start. See `hermes doctor` and `journalctl --user-unit {unit.name} -e`."
            ) from error
    click.echo(f"{unit.name} is running. {verdict.summary(_status_once_connected(unit.home))}")


def _status_once_connected(home: Home) -> verdict.Snapshot:
    """Return the status once no platform is still connecting, or after 5 s."""
    deadline = time.monotonic() + 5
    while True:
        snapshot: verdict.Snapshot = control_client.call(home, "status")
        states = [platform["receiving"]["state"] for platform in snapshot["platforms"].values()]
        if "starting" not in states or time.monotonic() > deadline:
            return snapshot
        time.sleep(0.05)


def _is_started_by_gateway(pid: int | None) -> bool:
    """Return whether this command was started by the agent or a hook of the gateway with this `pid`."""
    return bool(pid) and str(pid) in (os.environ.get("HERMES_GATEWAY_PID"), str(os.getppid()))


def _is_ready(home: Home, *, after: float) -> bool:
    """Return whether a gateway is ready, other than the one that started at the time `after`."""
    with contextlib.suppress(ControlError):
        snapshot = control_client.call(home, "status", timeout=5)
        return bool(snapshot["ready"] and snapshot["started_at"] != after)
    return False


def _wait(condition: Callable[[], bool], verb: str) -> None:
    """Poll until `condition` holds. `verb` says in the error what the gateway did not do in time."""
    deadline = time.monotonic() + WAIT_TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise click.ClickException(
                f"The gateway did not {verb} within {WAIT_TIMEOUT} s. See `hermes logs`."
            )
        time.sleep(0.02)


def _confirm_if_foreign(unit: SystemdUnit, force: bool, verb: str) -> None:
    """Ask before touching a unit that someone else wrote or edited. Without a terminal, refuse."""
    if force or not unit.is_foreign_or_edited:
        return
    fact = f"{unit.path} was written or edited by someone else."
    if not sys.stdin.isatty():
        raise click.ClickException(f"{fact} With --force it is set aside as a copy.")
    click.confirm(f"{fact} {verb} it, keeping a copy?", abort=True)


def _back_up_if_foreign(unit: SystemdUnit) -> None:
    if unit.is_foreign_or_edited:
        copy = unit.path.rename(f"{unit.path}.{time.strftime('%Y%m%d-%H%M%S')}.bak")
        click.echo(f"The old unit is now {copy}.")


@contextlib.contextmanager
def _systemd_errors_shown(unit: SystemdUnit) -> Iterator[None]:
    try:
        yield
    except SystemdError as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        raise click.ClickException(f"{unit.path} cannot be changed: {error}") from None


@contextlib.contextmanager
def _advice_if_frozen(pid: int) -> Iterator[None]:
    try:
        yield
    except ControlError as error:
        raise click.ClickException(f"{error} If it is frozen, `kill -9 {pid}` loses no message.") from None
