"""`hermes gateway status`. Scripts poll it, so it imports little."""

import json
import sys
from typing import Any

import click

from hermes_gateway.cli.common.output import age, json_option, one_line
from hermes_gateway.config.errors import EXIT_BAD_CONFIG
from hermes_gateway.config.paths import Home
from hermes_gateway.service.control import client as control_client
from hermes_gateway.service.health import confinement, verdict

#: Init scripts and `systemctl status` use the same exit status.
EXIT_NOT_RUNNING = 3


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show the gateway's state. Exits with 0 if all is well, 1 with problems, and 3 if it is not running."""
    home = Home.current()
    try:
        snapshot = control_client.call(home, "status", timeout=5)
    except control_client.ControlError as error:
        running = not isinstance(error, control_client.NotRunning)
        why = str(error) if running else _why_not_running(home) or str(error)
        report = {"running": running, "healthy": False, "problems": {"gateway": why}}
        click.echo(json.dumps(report, indent=2) if as_json else why)
        sys.exit(1 if running else EXIT_NOT_RUNNING)
    if snapshot["ready"]:
        # This is no part of the snapshot, which an idle gateway takes too, since it tries the sandbox.
        snapshot["confinement"] = confinement.of_running_gateway(home)
    problems = verdict.problems(snapshot)
    healthy = snapshot["ready"] and not problems
    if as_json:
        click.echo(
            json.dumps({"running": True, "healthy": healthy, "problems": problems} | snapshot, indent=2)
        )
    else:
        state = "healthy" if healthy else "has problems"
        if not snapshot["ready"]:
            state = "starting or stopping"
        click.secho(f"hermes-gateway {snapshot['version']}: {state}", fg="green" if healthy else "red")
        for label, text in [*_rows(snapshot), *(("problem", text) for text in problems.values())]:
            click.echo(f"  {label:<11} {one_line(text, None)}")
    sys.exit(0 if healthy else 1)


def _rows(snapshot: verdict.Snapshot) -> list[tuple[str, str]]:
    """Return the label and the text of each line of the report."""
    rows = [
        (
            "process",
            f"{snapshot['pid']}, up {age(snapshot['started_at'])}, {snapshot['memory_bytes'] / 1e6:.0f} MB",
        )
    ]
    for name, platform in snapshot["platforms"].items():
        rows += [
            (name, _describe_direction("receiving", platform)),
            ("", _describe_direction("sending", platform)),
        ]
    # These leave the gateway healthy, since the variable may be there for a hook or a skill.
    rows += [("not served", text) for text in snapshot.get("missing_platforms", {}).values()]
    if "confinement" in snapshot:
        rows.append(("confinement", confinement.in_words(snapshot["confinement"])))
    rows.append(("turns", f"{snapshot['turns_running']} running"))
    rows += [
        (box, f"{snapshot[box]['waiting']} waiting, {snapshot[box]['parked']} parked")
        for box in ("inbox", "outbox")
    ]
    # A gateway of an earlier release may still be running, and does not send this key.
    if failed := snapshot.get("failed_jobs"):
        rows.append(("jobs", f"{len(failed)} failed when last run. See `hermes cron list`."))
        rows += [("", f"{job['name'][:60]}: {job['error'][:200]}") for job in failed[:5]]
    states = [each["state"] for each in snapshot["extensions"]]
    rows.append(
        ("extensions", ", ".join(f"{states.count(one)} {one}" for one in sorted(set(states))) or "none")
    )
    return rows + [
        ("", f"{each['name']}: {each['failures']} failed calls, the last with: {each['last_error'][:200]}")
        for each in snapshot["extensions"]
        if each["failures"]
    ]


def _describe_direction(name: str, platform: dict[str, Any]) -> str:
    """Describe how `receiving` or `sending`, as `name` says, is going on one platform."""
    direction = platform[name]
    if name == "sending" and direction["state"] == "starting":
        return "sending: nothing sent yet"
    text = f"{name}: {direction['state']}"
    if direction["last_success"]:
        text += f", last success {age(direction['last_success'])} ago"
    if direction["last_error_at"]:
        text += f", last error {age(direction['last_error_at'])} ago: {direction['last_error']}"
    return text


def _why_not_running(home: Home) -> str:
    """Return what systemd says about the stopped service, or "" if it knows of none."""
    # This loads subprocess and shutil, which the status of a running gateway does without.
    from hermes_gateway.service.systemd.unit import SystemdUnit

    unit = SystemdUnit(home)
    if not (state := unit.state()):
        return ""
    if state["ActiveState"] == "inactive":
        return f"The service {unit.name} is stopped. Start it with `hermes gateway start`."
    if state["ExecMainStatus"] == str(EXIT_BAD_CONFIG):
        return f"The service {unit.name} stopped on a bad config. `hermes doctor` says what to mend."
    return f"The service {unit.name} is {state['ActiveState']}. See `journalctl --user-unit {unit.name} -e`."
