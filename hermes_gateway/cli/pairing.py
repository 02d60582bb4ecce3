"""`hermes pairing`: approving and revoking people. A running gateway sees a change at the next message."""

import contextlib
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from hermes_gateway.chat.inbound import pairing as rules
from hermes_gateway.config.files.edit import locked, replace_file
from hermes_gateway.config.paths import Home
from hermes_gateway.service.control import client as control_client
from hermes_gateway.store import state
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.system.printable import printable


def _check_platform_name(_ctx: click.Context, _param: click.Parameter, name: str) -> str:
    if not re.fullmatch(r"[\w-]+", name):
        raise click.BadParameter("write a platform's name, such as telegram")
    return name.lower()


@click.group()
def pairing() -> None:
    """Let in people who have been given a pairing code."""


@pairing.command("list")
def list_() -> None:
    """Show open requests and paired people."""
    home = Home.current()
    waiting = [
        f"  {each.source.platform} {each.code}  {each.source.user_id} {each.source.user_name!r}, "
        f"{(time.time() - each.asked_at) // 60:.0f} min ago"
        for each in rules.still_valid(state.get_all(connect(home.database), rules.REQUESTS)).values()
    ]
    paired = [
        f"  {path.name.removesuffix('-approved.json')} {user} {about.get('user_name', '')!r}"
        for path in sorted(Path(rules.folder(home)).glob("*-approved.json"))
        for user, about in rules.read_approved(str(path)).items()
    ]
    click.echo(
        printable("\n".join(["Waiting:", *(waiting or ["  nobody"]), "Paired:", *(paired or ["  nobody"])]))
    )


@pairing.command()
@click.argument("platform", callback=_check_platform_name)
@click.argument("code")
def approve(platform: str, code: str) -> None:
    """Serve, as a guest, the person who was given CODE."""
    home = Home.current()
    connection = connect(home.database)
    failures = rules.recent_failures(state.get(connection, rules.FAILURES, platform))
    if failures >= rules.MOST_FAILURES:
        raise click.ClickException(
            f"Pairing on {platform} is locked for an hour after {failures} wrong codes. "
            "`hermes pairing clear-pending` unlocks it, and voids the open codes."
        )
    requests = rules.still_valid(state.get_all(connection, rules.REQUESTS, f"{platform}:"))
    key = next((key for key, each in requests.items() if each.code == code.strip().upper()), None)
    if key is None:
        transact(connection, [state.put(rules.FAILURES, platform, (failures + 1, time.time()))])
        raise click.ClickException(
            f"Nobody on {platform} has the code {printable(code)}. A code lasts an hour. "
            "`hermes pairing list` shows the open ones."
        )
    source = requests[key].source
    with _editing_approved(home, platform) as approved:
        approved[source.user_id] = {"user_name": source.user_name, "approved_at": time.time()}
    transact(connection, [state.put(rules.REQUESTS, key, None), state.put(rules.FAILURES, platform, None)])
    click.echo(
        f"Paired {printable(source.user_id)} {source.user_name!r} on {platform}, as a guest. "
        f"If that is you, add the id to {platform.upper()}_ALLOWED_USERS in {home.env} to be an owner."
    )
    # The message is only a courtesy, and the gateway may be down.
    with contextlib.suppress(control_client.ControlError):
        text = "You are paired. Please send your message again."
        control_client.call(home, "send", target=str(source.address), text=text, origin="pairing")


@pairing.command()
@click.argument("platform", callback=_check_platform_name)
@click.argument("user_id")
def revoke(platform: str, user_id: str) -> None:
    """Stop serving a paired person."""
    with _editing_approved(Home.current(), platform) as approved:
        if approved.pop(user_id, None) is None:
            raise click.ClickException(f"{user_id} is not paired on {platform}. See `hermes pairing list`.")
    click.echo(f"Revoked {user_id} on {platform}.")


@pairing.command("clear-pending")
def clear_pending() -> None:
    """Void every open code."""
    connection = connect(Home.current().database)
    rows = {owner: state.get_all(connection, owner) for owner in (rules.REQUESTS, rules.FAILURES)}
    transact(connection, [state.put(owner, key, None) for owner, keys in rows.items() for key in keys])
    click.echo(f"Open codes voided: {len(rules.still_valid(rows[rules.REQUESTS]))}.")


@contextlib.contextmanager
def _editing_approved(home: Home, platform: str) -> Iterator[dict[str, dict[str, Any]]]:
    """Yield the platform's paired people by user id, under a lock, and save them afterwards."""
    path = Path(rules.approved_file(home, platform))
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locked(path.parent):
        approved = rules.read_approved(str(path))
        yield approved
        replace_file(path, json.dumps(approved, indent=2) + "\n")
