"""`hermes repair`."""

import time

import click

from hermes_gateway.config.loader import load_settings
from hermes_gateway.config.paths import Home
from hermes_gateway.memory import sqlite_path
from hermes_gateway.service.lock import AlreadyRunning, hold_lock
from hermes_gateway.store import integrity
from hermes_gateway.store.failures import Damaged
from hermes_gateway.store.repair import repair_gateway_database, repair_text_index


@click.command()
def repair() -> None:
    """Rebuild a damaged gateway.db or memory.db from all that can still be read. The old file is kept."""
    home = Home.current()
    try:
        hold_lock(home)
    except AlreadyRunning:
        raise click.ClickException("A gateway is running. Run `hermes gateway stop` first.") from None
    memory = sqlite_path(load_settings(home))
    for path, rebuild in ((home.database, repair_gateway_database), (memory, repair_text_index)):
        if (problem := integrity.examine(path, with_indexes=True)) is None:
            click.echo(f"{path} is not damaged." if path.exists() else f"There is no {path}.")
            continue
        if not isinstance(problem, Damaged):
            raise problem
        kept = path.resolve().with_name(f"{path.name}-damaged-{time.strftime('%Y%m%d-%H%M%S')}")
        tables = rebuild(path, kept)
        click.echo(f"{path} is repaired. The damaged file is now {kept}.")
        losses = [
            f"  Part of {each.table} is lost; {each.rows} rows are left."
            for each in tables
            if not each.is_whole
        ]
        click.echo("\n".join(losses) or "  Every row could be read.")
