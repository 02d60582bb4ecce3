"""`hermes backup` and `hermes restore`."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import click

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.paths import Home
from hermes_gateway.service.backup.archive import BackupError
from hermes_gateway.service.backup.contents import describe
from hermes_gateway.service.backup.create import back_up
from hermes_gateway.store.sqlite.failures import explain
from hermes_gateway.system.printable import printable


@contextlib.contextmanager
def _errors_shown(outcome: str, folder: Path) -> Iterator[None]:
    """Show a failure as an error message. That of a file or config error begins with `outcome`."""
    try:
        yield
    except BackupError as error:
        raise click.ClickException(printable(str(error))) from None
    except (OSError, ConfigError) as error:
        raise click.ClickException(printable(f"{outcome} {explain(error, folder) or error}")) from None


@click.command()
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
def backup(folder: Path | None) -> None:
    """Write the home folder to one archive in FOLDER, by default backups/. The gateway may be running.

    The archive's path goes to standard output, and what was left out to standard error.
    """
    home = Home(Home.current().root)
    folder = folder or home.root / "backups"
    with _errors_shown("No backup was written.", folder):
        archive, manifest = back_up(home, folder)
    click.echo(os.fsencode(archive))
    for line in describe(manifest.left_out):
        click.echo(printable(line), err=True)
    if any(each.is_needed for each in manifest.left_out):
        raise click.ClickException("The backup lacks files. Make them readable, and back up again.")


@click.command()
@click.argument("archive", type=click.Path(path_type=Path))
@click.option("--force", is_flag=True, help="Replace what the home folder holds. It is kept in backups/.")
def restore(archive: Path, force: bool) -> None:
    """Bring back the home folder from ARCHIVE, which `hermes backup` wrote. The gateway must be stopped."""
    # Restoring loads asyncio, structlog and cron, which a backup does without.
    from hermes_gateway.service.backup.restore import restore as restore_home

    home = Home(Home.current().root)
    with _errors_shown("The restore failed.", home.root):
        report = restore_home(home, archive.absolute(), force)
    click.echo(printable("\n".join(report)))
