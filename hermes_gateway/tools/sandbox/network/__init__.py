"""The network of confined commands: a namespace for each conversation, whose only way out is a proxy."""

from hermes_gateway.tools.sandbox.network.access import NetworkAccess
from hermes_gateway.tools.sandbox.network.networks import SandboxNetworks

__all__ = ["NetworkAccess", "SandboxNetworks"]
