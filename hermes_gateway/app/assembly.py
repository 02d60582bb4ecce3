"""The steps of a start that can refuse the settings. None of them contacts a platform or a model."""

from hermes_gateway.app.adapters import build_adapters
from hermes_gateway.app.gateway import Gateway
from hermes_gateway.config.errors import ConfigError


async def assemble(gateway: Gateway) -> None:
    """Raises `ConfigError` with a line for each mistake, so that one attempt shows them all."""
    await gateway.load()
    mistakes = []
    try:
        gateway.core.check(gateway.settings.now)
    except ConfigError as error:
        mistakes.append(str(error))
    try:
        await build_adapters(gateway)
    except ConfigError as error:
        mistakes.append(str(error))
    if mistakes:
        raise ConfigError("\n".join(mistakes))
