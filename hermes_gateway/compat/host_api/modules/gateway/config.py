"""The settings of the platforms."""

from hermes_gateway.compat.host_api.shapes import GatewayConfig, HomeChannel, Platform, PlatformConfig

__all__ = ["GatewayConfig", "HomeChannel", "Platform", "PlatformConfig", "load_gateway_config"]

load_gateway_config = GatewayConfig
