"""Context engines, which keep a conversation's history small enough for its model."""

from hermes_gateway.agent.context.engine import Fitting
from hermes_gateway.agent.context.engines import ContextEngines

__all__ = ["ContextEngines", "Fitting"]
