from hermes_gateway.compat.host_api.llm import async_call_llm, call_llm

__all__ = ["async_call_llm", "call_llm"]
