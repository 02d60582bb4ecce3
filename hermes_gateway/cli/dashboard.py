"""`hermes dashboard`: serving the web console."""

import asyncio
import contextlib

import click

from hermes_gateway.config.paths import Home
from hermes_gateway.console.server import Dashboard


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Without it, any free port is used.")
def dashboard(port: int) -> None:
    """Serve a web console on 127.0.0.1 until Ctrl-C. The link that it prints holds the only key."""

    async def serve() -> None:
        async with Dashboard(Home.current()).serving(port) as link:
            click.echo(f"{link}\nWhoever has this link can read chats and talk to the agent. Ctrl-C ends it.")
            await asyncio.Future()

    with contextlib.suppress(KeyboardInterrupt):
        try:
            asyncio.run(serve())
        except OSError as error:
            raise click.ClickException(f"{error.strerror}. Choose another --port, or leave it out.") from None
