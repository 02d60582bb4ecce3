"""`hermes approvals`: managing standing approvals. A running gateway sees a change at its next tool call."""

import click

from hermes_gateway.config.paths import Home
from hermes_gateway.store import approvals as stored
from hermes_gateway.store.schema import connect, transact


@click.group()
def approvals() -> None:
    """Standing approvals: what the agent may do without asking."""


@approvals.command("list")
def list_() -> None:
    """Show them. Those in config.yaml's command_allowlist count as well."""
    click.echo(
        "\n".join(stored.granted(connect(Home.current().database))) or "There are no standing approvals."
    )


@approvals.command()
@click.argument("patterns", nargs=-1, required=True)
def allow(patterns: tuple[str, ...]) -> None:
    """Allow each of PATTERNS: a command's first words ('git push'), write:PATH, read:PATH or env:NAME."""
    if not all(pattern.strip() for pattern in patterns):
        raise click.BadParameter("a pattern cannot be empty")
    transact(connect(Home.current().database), [stored.grant(pattern.strip()) for pattern in patterns])
    click.echo("\n".join(f"Allowed: {pattern}" for pattern in patterns))


@approvals.command()
@click.argument("pattern")
def revoke(pattern: str) -> None:
    """Take back PATTERN, written as `list` shows it."""
    connection = connect(Home.current().database)
    if pattern not in stored.granted(connection):
        raise click.ClickException(
            f"{pattern} is not a standing approval. `hermes approvals list` shows them."
        )
    transact(connection, [stored.revoke(pattern)])
    click.echo(f"Revoked: {pattern}")
