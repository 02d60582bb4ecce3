"""`hermes gateway`: each command is imported when it runs, so that `status` answers at once."""

import click

from hermes_gateway.cli.hermes_agent_commands import accept_hooks_option
from hermes_gateway.cli.main import LazyGroup

_COMMANDS = {
    "install": ("service:install", "Install the systemd user service and start it."),
    "reload": ("service:reload", "Apply changed settings and extensions now."),
    "restart": ("service:restart", "Restart the gateway."),
    "run": ("run:run", "Run the gateway in the foreground."),
    "start": ("service:start", "Start the service."),
    "status": ("status:status", "Show whether all is well, and if not, why."),
    "stop": ("service:stop", "Stop the gateway."),
    "uninstall": ("service:uninstall", "Stop the service and remove its unit."),
}


@click.group(cls=LazyGroup, table=_COMMANDS)
@accept_hooks_option
def gateway() -> None:
    """Run the gateway, or manage it as a service."""
