"""`hermes repair`: rebuilding a damaged database."""

import contextlib
import time
from pathlib import Path

import click

from hermes_gateway.config.paths import Home
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.timezone import zone_of
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.service.lock import AlreadyRunning, hold_lock
from hermes_gateway.store.schema import connect
from hermes_gateway.store.search.text_index import TextIndex
from hermes_gateway.store.sqlite import integrity, snapshot
from hermes_gateway.store.sqlite.failures import Damaged
from hermes_gateway.store.sqlite.repair import park_begun_turns, rebuilding


@click.command()
def repair() -> None:
    """Rebuild a damaged gateway.db or memory.db from all that can still be read. The old file is kept."""
    home = Home.current()
    try:
        hold_lock(home)
    except AlreadyRunning:
        raise click.ClickException("A gateway is running. Run `hermes gateway stop` first.") from None
    settings = load_settings(home)
    for path in (home.database, settings.memory.sqlite.file(home.root)):
        if (problem := integrity.examine(path, with_indexes=True)) is None:
            click.echo(f"{path} is not damaged." if path.exists() else f"There is no {path}.")
        elif isinstance(problem, Damaged):
            _rebuild(path, settings)
        else:
            raise problem


def _rebuild(path: Path, settings: Settings) -> None:
    if snapshot.is_open_elsewhere(path):
        raise click.ClickException(f"Another program, such as `hermes chat`, has {path} open. Close it.")
    kept = path.resolve().with_name(f"{path.name}-damaged-{time.strftime('%Y%m%d-%H%M%S')}")
    with rebuilding(path, kept) as (draft, tables):
        losses = {each.table: each.rows for each in tables if not each.is_whole}
        lines = [f"Part of {table} is lost; {rows} rows are left." for table, rows in losses.items()]
        if path == settings.home.database:
            lines += _prevent_repeats(draft, set(losses), settings)
        else:
            with contextlib.closing(TextIndex(draft)) as index:
                index.rebuild()
    click.echo(f"{path} is repaired. The damaged file is now {kept}.")
    for line in lines or ["Every row could be read."]:
        click.echo(f"  {line}")


def _prevent_repeats(draft: Path, tables_with_losses: set[str], settings: Settings) -> list[str]:
    """Park turns and skip jobs that may have run already, if the record of that may be lost.

    Returns lines for the report.
    """
    # This loads asyncio, structlog and cron, which an undamaged database does not need.
    from hermes_gateway.service.backup.unfinished import skip_due_jobs

    lines = []
    with contextlib.closing(connect(draft)) as connection:
        if tables_with_losses & {"sessions", "messages"} and (count := park_begun_turns(connection)):
            lines.append(f"Messages parked because their turn had begun: {count}. See `hermes outbox list`.")
        if "state" in tables_with_losses:
            reason = "It may have run before the database was repaired."
            lines += skip_due_jobs(connection, settings.home.jobs, zone_of(settings), reason)
    return lines
