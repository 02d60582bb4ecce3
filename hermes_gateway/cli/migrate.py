"""`hermes migrate`: taking over a home folder from hermes-agent, and reporting what will differ."""

import contextlib
import tempfile
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from hermes_gateway.cli.common.exiting import force_exit
from hermes_gateway.cli.common.readiness import check_readiness
from hermes_gateway.compat.migration.choices import MigratedSettings
from hermes_gateway.config.errors import EXIT_BAD_CONFIG, ConfigError
from hermes_gateway.config.paths import Home
from hermes_gateway.config.secrets import Secrets
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.service.health import checks
from hermes_gateway.service.lock import AlreadyRunning, hold_lock
from hermes_gateway.store.sqlite.snapshot import copy_own
from hermes_gateway.system.printable import printable


@click.command()
@click.option("--dry-run", is_flag=True, help="Only say what would happen.")
@click.option("-v", "--verbose", is_flag=True, help="Name every ignored setting.")
def migrate(dry_run: bool, verbose: bool) -> None:
    """Import hermes-agent's conversations and choices, and list what will fail or differ here."""
    home = Home.current()
    with _with_database_copied(home) if dry_run else contextlib.nullcontext(home) as home:
        code = _migrate(home, dry_run, verbose)
    force_exit(code)


@contextlib.contextmanager
def _with_database_copied(home: Home) -> Iterator[Home]:
    """Yield a home whose gateway.db is a temporary copy, for a dry run.

    Even reading the real file would upgrade its format, and then the earlier release could not open it.
    """
    with tempfile.TemporaryDirectory(prefix="hermes-") as scratch:
        copy = Home(home.root, Path(scratch))
        if home.database.exists():
            copy_own(home.database, copy.database)
        yield copy


def _migrate(home: Home, dry_run: bool, verbose: bool) -> int:
    """Migrate, print the report, and return the exit status."""
    # These load the tools and the extension loaders, which tab completion and `--help` do without.
    from hermes_gateway.compat.migration import findings, imports

    settings = load_settings(home)
    mask = Secrets(settings).mask

    def section(title: str, lines: Iterable[str]) -> None:
        click.secho(f"\n{title}:", bold=True)
        click.echo(printable(mask(textwrap.indent("\n".join(lines) or "none", "  "))))

    # Failures are printed after the report, since the rest of the report is still of use.
    failures = []
    try:
        if not dry_run and (changes := MigratedSettings(settings).apply()):
            section("Changed in config.yaml", (f"{each.cause} {each.effect}" for each in changes))
            click.echo()
            settings = load_settings(home)
    except ConfigError as error:
        failures.append(f"config.yaml was not changed: {error}")
    try:
        _import_conversations(home, dry_run)
    except ConfigError as error:
        failures.append(f"The conversations were not imported: {error}")

    found = [*check_readiness(settings, with_plugins=not dry_run), *checks.check_jobs(settings)]
    problems = [each.text for each in found if each.level == "problem"]
    section("Problems", problems)
    section("Warnings", [*settings.warnings, *(each.text for each in found if each.level == "warning")])
    if missing := imports.missing_in_extensions(home):
        section("Imports that hooks and plugins lack", missing)
    try:
        refused = findings.needing_approval(settings)
    except ConfigError as error:
        refused = [] if str(error) in problems else [str(error)]
    if refused:
        section("Quoted commands that need approval, which a job or BOOT.md cannot get", refused)
    if ignored := findings.ignored_settings(settings):
        listing = textwrap.wrap(", ".join(ignored if verbose else findings.abridged(ignored)), 100)
        section("Settings that the gateway ignores (an extension may read them)", listing)
    if failures:
        click.echo(printable(mask("\n".join(["", *failures]))), err=True)
        return EXIT_BAD_CONFIG
    click.echo(f"\nNext: {'mend the problems, then ' if problems else ''}run `hermes doctor`.")
    return 0


def _import_conversations(home: Home, dry_run: bool) -> None:
    # This loads the agent, which tab completion and `--help` do without.
    from hermes_gateway.compat.migration.conversations import import_conversations

    if not (home.root / "state.db").exists():
        click.echo(f"There is no state.db in {home.root}, so there are no conversations to import.")
        return
    try:
        if not dry_run:
            hold_lock(home)
    except AlreadyRunning as error:
        raise click.ClickException(f"Conversations cannot be imported now. {error}") from None
    counts = import_conversations(home, dry_run)
    verb = "Would import" if dry_run else "Imported"
    click.echo(f"{verb} {counts['messages']} messages in {counts['sessions']} conversations.")
    if counts["known"]:
        click.echo(f"{counts['known']} conversations were imported before.")
    if counts["diverged"]:
        click.echo(
            f"{counts['diverged']} were continued or deleted here, so their newer messages are left out."
        )
