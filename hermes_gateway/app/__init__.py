"""The only place where the gateway's parts are wired together, started and stopped."""

from hermes_gateway.app.gateway import Gateway

__all__ = ["Gateway"]
