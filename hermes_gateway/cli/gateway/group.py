"""`hermes gateway`: each command is imported when it runs, so that `status` answers at once."""

import click

from hermes_gateway.cli.common.lazy_group import LazyGroup
from hermes_gateway.cli.hermes_agent_commands import accept_hooks_option

_COMMANDS = {
    "install": ("gateway.service:install", "Install the systemd user service and start it."),
    "reload": ("gateway.service:reload", "Apply changed settings and extensions now."),
    "restart": ("gateway.service:restart", "Restart the gateway."),
    "run": ("gateway.run:run", "Run the gateway in the foreground."),
    "start": ("gateway.service:start", "Start the service."),
    "status": ("gateway.status:status", "Show whether all is well, and if not, why."),
    "stop": ("gateway.service:stop", "Stop the gateway."),
    "uninstall": ("gateway.service:uninstall", "Stop the service and remove its unit."),
}


@click.group(cls=LazyGroup, table=_COMMANDS)
@accept_hooks_option
def gateway() -> None:
    """Run the gateway, or manage it as a service."""
