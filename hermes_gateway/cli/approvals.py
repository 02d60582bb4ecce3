"""`hermes approvals`: managing standing approvals. A running gateway sees a change at its next tool call."""

import contextlib
import os
from urllib.parse import urlsplit

import click

from hermes_gateway.config.paths import Home
from hermes_gateway.store import approvals as stored
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.tools.policy.hosts import canonical_host, host_grant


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
    """Allow each of PATTERNS.

    A pattern is a command's first words, such as 'git push', which then runs outside the sandbox. Or it is
    write:PATH, read:PATH, host:NAME, host:NAME:PORT, chat:TARGET, remote:URL or env:NAME.
    """
    grants = [_as_matched(pattern.strip()) for pattern in patterns]
    transact(connect(Home.current().database), [stored.grant(grant) for grant in grants])
    click.echo("\n".join(f"Allowed: {grant}" for grant in grants))


def _as_matched(pattern: str) -> str:
    """Return the spelling that the gateway looks for. Any other would be saved and never apply."""
    kind, _, value = pattern.partition(":")
    if not pattern or pattern in ("write:", "read:"):
        raise click.BadParameter("a pattern cannot be empty")
    if kind in ("write", "read") and value.startswith(("/", "~")):
        # The link is not followed for the person, since the model may have aimed it.
        path = os.path.normpath(os.path.expanduser(value))
        if (real := os.path.realpath(path)) != path:
            advice = f"If the agent could have made that link, the pattern is ignored. It leads to {real}."
            click.echo(f"{value} passes a symbolic link. {advice}", err=True)
    if kind != "host":
        return pattern
    with contextlib.suppress(ValueError):
        url = urlsplit(value if "://" in value else f"//{value}")
        if host := canonical_host(url.hostname or ""):
            return host_grant(host, url.port or 443)
    raise click.BadParameter(f"{pattern} names no single host. Write it like host:pypi.org or host:nas:8080.")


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
