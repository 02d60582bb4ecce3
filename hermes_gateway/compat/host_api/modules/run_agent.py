from hermes_gateway.compat.host_api.agent_calls import AIAgent

__all__ = ["AIAgent"]
