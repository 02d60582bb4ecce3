"""The running gateway, and its configured model."""

from typing import Any

from hermes_gateway.compat.host_api.installed import host
from hermes_gateway.compat.host_api.runner_view import RUNNER, GatewayRunner

__all__ = ["GatewayRunner"]


def _gateway_runner_ref() -> GatewayRunner | None:
    return RUNNER if host().gateway else None


def _resolve_gateway_model(config: object = None) -> str:
    return main.name if (main := host().model_calls().main_endpoint()) else ""


def _resolve_runtime_agent_kwargs() -> dict[str, Any]:
    main = host().model_calls().main_endpoint()
    return (
        {key: getattr(main, key) for key in ("api_key", "base_url", "provider", "api_mode")} if main else {}
    )
