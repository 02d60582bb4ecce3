"""`hermes cron`. It works on the files, so it needs no running gateway. A running one sees each change."""

import contextlib
import json
import sys
import threading
import time
from collections.abc import Callable
from datetime import UTC
from typing import Any

import click

from hermes_gateway.cli.common.output import json_option
from hermes_gateway.config.paths import Home
from hermes_gateway.config.secrets import Secrets
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.timezone import zone_of
from hermes_gateway.cron import editing
from hermes_gateway.cron.jobs_file import Entry, job_from, read_entries
from hermes_gateway.cron.overview import current_progress, describe, has_failed, is_current
from hermes_gateway.cron.progress import open_request
from hermes_gateway.cron.schedule import format_time, parse_time
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.service.lock import holder
from hermes_gateway.store import cron as stored
from hermes_gateway.store.schema import connect
from hermes_gateway.system.printable import printable

_LABELS = {
    "schedule": "Schedule",
    "next_run_at": "Next run",
    "deliver": "Deliver",
    "script": "Script",
    "last_run_at": "Last run",
    "last_status": "Last status",
    "last_error": "Error",
    "last_delivery_error": "Not delivered",
    "note": "Note",
}
#: How long `run` waits for a running gateway to start the job.
START_TIMEOUT = 10
_NOT_RUNNING = "The gateway is not running, so no job fires. Run `hermes gateway start`."


class _Group(click.Group):
    """Shows the `ValueError` for a bad job or schedule as an error message, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ValueError as error:
            raise click.ClickException(printable(str(error))) from None


@click.group(cls=_Group)
def cron() -> None:
    """Scheduled jobs. JOB is an id or a name."""


def _settings() -> Settings:
    return load_settings(Home.current())


def _describe_jobs(settings: Settings, entries: list[Entry] | None = None) -> list[dict[str, Any]]:
    """Describe `entries`, or else every job in jobs.json. Warnings about the file go to standard error."""
    warnings: list[str] = []
    jobs = describe(settings, read_entries(settings.home.jobs, warnings) if entries is None else entries)
    for warning in warnings:
        click.echo(printable(warning), err=True)
    if holder(settings.home) is None:
        for job in jobs:
            if job.get("last_status") == "running":
                job["last_status"] = "interrupted"
    return jobs


def _show(settings: Settings, jobs: list[dict[str, Any]]) -> None:
    mask = Secrets(settings).mask
    for job in jobs:
        lines = [f"{job['id']}  {job['name']}  [{job['state']}]"]
        lines += [f"  {label + ':':<15}{job[key]}" for key, label in _LABELS.items() if job.get(key)]
        click.echo(printable(mask("\n".join(line.replace("\n", "\n" + " " * 17) for line in lines))))


@cron.command("list")
@click.option("--all", "everything", is_flag=True, help="Also those that have completed without an error.")
@json_option
def list_(everything: bool, as_json: bool) -> None:
    """Show the jobs, each with its next run and its last status and error."""
    settings = _settings()
    jobs = [job for job in _describe_jobs(settings) if everything or is_current(job)]
    if as_json:
        click.echo(Secrets(settings).mask(json.dumps(jobs, indent=2)))
    elif jobs:
        _show(settings, jobs)
    else:
        click.echo("There are no jobs to show. `hermes cron create` makes one.")


@cron.command()
def status() -> None:
    """Say whether jobs fire, which is next, and which have failed. Exits with 1 if they do not fire."""
    settings = _settings()
    jobs, is_running = _describe_jobs(settings), holder(settings.home) is not None
    waiting = [job for job in jobs if job.get("next_run_at")]
    failed = list(filter(has_failed, jobs))
    click.echo("The gateway is running." if is_running else _NOT_RUNNING)
    click.echo(f"Jobs: {len(waiting)} scheduled, {len(failed)} failed. Time zone: {zone_of(settings)}.")
    if first := min(waiting, key=lambda job: parse_time(job["next_run_at"], UTC), default=None):
        click.echo(printable(f"Next: {first['name']} at {first['next_run_at']}"))
    _show(settings, failed)
    sys.exit(not is_running)


@cron.command()
@click.argument("job")
@click.option("-n", "count", default=20, type=click.IntRange(1, stored.KEPT_RUNS), help="How many.")
def history(job: str, count: int) -> None:
    """Show JOB's last runs and missed times, the newest first."""
    settings = _settings()
    job_id, runs = editing.find(read_entries(settings.home.jobs), job)["id"], []
    if settings.home.database.exists():
        with contextlib.closing(connect(settings.home.database)) as connection:
            runs = stored.history(connection, job_id, count)
    zone = zone_of(settings)
    lines = []
    for run in runs:
        errors = " ".join(f"{run.error} {run.delivery_error}".split())
        lines.append(f"{format_time(run.due_at, zone)}  {run.status:<12}{errors}")
    click.echo(printable("\n".join(map(str.rstrip, lines))) or "It has not run yet.")


def _job_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that `create` and `edit` share."""
    for option in (
        click.option("--workdir", help="Where its script and tools work."),
        click.option("--no-agent/--agent", default=None, help="Deliver the script's output as it is."),
        click.option("--script", help="A file in scripts/ whose output the prompt gets."),
        click.option("--skill", "skills", multiple=True, help="A skill to follow. May be repeated."),
        click.option("--repeat", type=click.IntRange(0), help="How many runs. 0 is for ever."),
        click.option("--deliver", help="origin (the home channel), local, all, or PLATFORM[:CHAT]."),
        click.option("--name"),
    ):
        command = option(command)
    return command


def _given_options(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value not in (None, ())}


def _report_change(settings: Settings, what: str, entry: Entry) -> None:
    click.echo(what)
    _show(settings, _describe_jobs(settings, [entry]))
    if holder(settings.home) is None:
        click.echo(_NOT_RUNNING, err=True)


@cron.command()
@click.argument("schedule")
@click.argument("prompt", required=False)
@_job_options
def create(**options: Any) -> None:
    """Make a job. SCHEDULE is 30m or an ISO time (once), 'every 30m', or '0 9 * * *'."""
    settings = _settings()
    _report_change(
        settings, "Created:", editing.create(settings, {"deliver": "origin"} | _given_options(options))
    )


@cron.command()
@click.argument("job")
@click.option("--schedule")
@click.option("--prompt")
@_job_options
def edit(job: str, **options: Any) -> None:
    """Change JOB."""
    if not (changes := _given_options(options)):
        raise click.UsageError("Give at least one option.")
    settings = _settings()
    _report_change(settings, "Changed:", editing.apply_action(settings, "update", job, changes))


def _add_action(action: str, description: str, outcome: str) -> None:
    """Add a subcommand that applies `action` to one job."""

    @cron.command(action, help=description)
    @click.argument("job")
    def command(job: str) -> None:
        settings = _settings()
        entry = editing.apply_action(settings, action, job)
        click.echo(printable(f"{outcome}: {entry['id']}  {entry.get('name') or ''}"))
        if action == "resume" and holder(settings.home) is None:
            click.echo(_NOT_RUNNING, err=True)


_add_action("pause", "Keep JOB from running.", "Paused")
_add_action("resume", "Let JOB run again, from its next time on.", "Resumed")
_add_action("remove", "Delete JOB.", "Removed")


@cron.command()
@click.argument("job")
def run(job: str) -> None:
    """Have the gateway run JOB now, apart from its schedule."""
    settings = _settings()
    asked = job_from(editing.apply_action(settings, "run", job), settings.home.jobs)
    about, deadline = printable(f"{asked.id}  {asked.title}"), time.monotonic() + START_TIMEOUT
    while holder(settings.home) is not None:
        # Runs are read before the request, so a run that is seen here cannot be the requested one.
        was_running = _is_running(settings, asked.id)
        if not open_request(asked, current_progress(settings, asked)):
            click.echo(f"Started: {about}")
            return
        if was_running:
            click.echo(f"Asked to run: {about}\nIt is running already, and runs again when that run ends.")
            return
        if time.monotonic() > deadline:
            raise click.ClickException(
                f"The gateway has not started the job within {START_TIMEOUT} s. The request stays. "
                "`hermes gateway status` says what is wrong."
            )
        # Python's `time.sleep` fails under libfaketime, with which people try out their schedules.
        threading.Event().wait(0.05)
    click.echo(f"Asked to run at the gateway's next start: {about}")
    click.echo(_NOT_RUNNING, err=True)


def _is_running(settings: Settings, job_id: str) -> bool:
    with contextlib.closing(connect(settings.home.database)) as connection:
        return any(run.job_id == job_id for run in stored.running_runs(connection))


@cron.command(hidden=True)
def tick() -> None:
    """For crontabs that call it. The gateway fires jobs by itself."""
    if holder(Home.current()) is None:
        raise click.ClickException(_NOT_RUNNING)
