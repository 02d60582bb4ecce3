"""`hermes pairing`: approving and revoking people. A running gateway sees a change at the next message."""

import contextlib
import time
from collections.abc import Iterator

import click

from hermes_gateway.chat.inbound.pairing_actions import WELCOME, PairingActions
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.paths import Home
from hermes_gateway.service.control import client as control_client
from hermes_gateway.system.printable import printable


@contextlib.contextmanager
def _actions() -> Iterator[PairingActions]:
    try:
        yield PairingActions(Home.current(), "hermes pairing")
    except ConfigError as error:
        raise click.ClickException(str(error)) from None


@click.group()
def pairing() -> None:
    """Let in people who have been given a pairing code."""


@pairing.command("list")
def list_() -> None:
    """Show open requests and paired people."""
    with _actions() as actions:
        waiting = [
            f"  {each.source.platform} {each.code}  {each.source.user_id} {each.source.user_name!r}, "
            f"{(time.time() - each.asked_at) // 60:.0f} min ago"
            for each in actions.waiting()
        ]
        paired = [f"  {each.platform} {each.user_id} {each.name!r}" for each in actions.paired()]
    click.echo(
        printable("\n".join(["Waiting:", *(waiting or ["  nobody"]), "Paired:", *(paired or ["  nobody"])]))
    )


@pairing.command()
@click.argument("platform", type=str.lower)
@click.argument("code")
def approve(platform: str, code: str) -> None:
    """Serve, as a guest, the person who was given CODE."""
    with _actions() as actions:
        source, home = actions.approve(platform, code), Home.current()
    click.echo(
        f"Paired {printable(source.user_id)} {source.user_name!r} on {platform}, as a guest. "
        f"If that is you, add the id to {platform.upper()}_ALLOWED_USERS in {home.env} to be an owner."
    )
    # The message is only a courtesy, and the gateway may be down.
    with contextlib.suppress(control_client.ControlError):
        control_client.call(home, "send", target=str(source.address), text=WELCOME, origin="pairing")


@pairing.command()
@click.argument("platform", type=str.lower)
@click.argument("code")
def deny(platform: str, code: str) -> None:
    """Void CODE, and ignore its holder for a week."""
    with _actions() as actions:
        source = actions.deny(platform, code)
    click.echo(f"Refused {printable(source.user_id)} {source.user_name!r}, who is ignored for a week.")


@pairing.command()
@click.argument("platform", type=str.lower)
@click.argument("user_id")
def revoke(platform: str, user_id: str) -> None:
    """Stop serving a paired person."""
    with _actions() as actions:
        actions.revoke(platform, user_id)
    click.echo(f"Revoked {user_id} on {platform}.")


@pairing.command("clear-pending")
def clear_pending() -> None:
    """Void every open code, and lift every lock and denial."""
    with _actions() as actions:
        click.echo(f"Open codes voided: {actions.clear_pending()}.")
