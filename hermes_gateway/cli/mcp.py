"""`hermes mcp`: listing the configured MCP servers, and trying one."""

import asyncio
import contextlib
import shlex

import click

from hermes_gateway.cli.common.startup import prepare
from hermes_gateway.config.paths import Home
from hermes_gateway.config.secrets import Secrets
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.service.control import client as control_client
from hermes_gateway.system.health import Faults
from hermes_gateway.system.printable import printable


@click.group()
def mcp() -> None:
    """MCP servers, which are set under mcp_servers in config.yaml."""


@mcp.command("list")
def list_() -> None:
    """Show each server, and its state in the running gateway. It starts none."""
    settings, live, lines = load_settings(Home.current()), {}, []
    with contextlib.suppress(control_client.NotRunning):
        live = control_client.call(settings.home, "mcp", timeout=5)
    for name, entry in settings.mcp_servers.items():
        if entry.problem:
            lines += [f"{name}  [invalid]", f"  {entry.problem}"]
            continue
        now = live.get(name, {"state": "not started" if entry.enabled else "off"})
        lines += [f"{name}  [{now['state']}]", f"  {entry.url or shlex.join((entry.command, *entry.args))}"]
        if now.get("tools"):
            lines.append(f"  Tools: {len(now['tools'])}")
        if now.get("error"):
            lines.append(f"  {now['error']}")
        if not entry.trusted:
            lines.append(f"  Its tools ask for approval. To let them run unasked, {entry.how_to_trust}.")
    click.echo(printable(Secrets(settings).mask("\n".join(lines))) or "No MCP server is configured.")


@mcp.command()
@click.argument("name")
def test(name: str) -> None:
    """Connect to the server NAME, apart from any gateway, and list its tools."""
    settings = prepare(console=False)
    # The MCP client is large, and `hermes mcp list` does without it.
    from hermes_gateway.tools.mcp.server import McpServer

    servers = settings.now.mcp_servers
    if (entry := servers.get(name)) is None:
        raise click.ClickException(
            f"There is no MCP server {name}. There is: {', '.join(servers) or 'none'}."
        )
    if entry.problem:
        raise click.ClickException(entry.problem)
    server = McpServer(entry, settings, Faults(), lambda: None)

    async def try_once() -> None:
        may_connect = asyncio.Event()
        may_connect.set()
        server.start(may_connect)
        try:
            await server.settled.wait()
        finally:
            await server.stop()

    asyncio.run(try_once())
    if server.error:
        raise click.ClickException(printable(f"{name} does not work. {server.error}"))
    lines = [f"  {tool.name}  {' '.join(tool.description.split())[:80]}" for tool in server.tools]
    click.echo(printable(settings.shown("\n".join((f"{name} works. Tools: {len(lines)}", *lines)))))
