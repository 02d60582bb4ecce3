"""What the plugin API needs from the packages above it. `app/on_demand/plugins.py` supplies each of these."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Protocol

from hermes_gateway.chat.commands.command import Command
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.platforms.base import BasePlatformAdapter, Host


class GatewayState(Protocol):
    """The gateway that a plugin runs in. In a command such as `hermes chat` there is none."""

    @property
    def has_started(self) -> bool:
        """Whether the adapters have been built, after which a new platform needs a restart."""

    @property
    def is_ready(self) -> bool:
        """Whether it is serving, and neither starting nor stopping."""

    def find_command(self, name: str) -> Command | None:
        """Return the slash command with this name or alias, whoever provides it."""


class Llm(Protocol):
    """`ctx.llm`: single model calls, with messages in OpenAI's shape."""

    def complete(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> Any: ...

    def acomplete(
        self, messages: Sequence[Mapping[str, Any]], **options: Any
    ) -> Coroutine[Any, Any, Any]: ...

    def complete_structured(self, *messages: Any, **options: Any) -> Any: ...

    def acomplete_structured(self, *messages: Any, **options: Any) -> Coroutine[Any, Any, Any]: ...


#: Given a tool's name, its arguments and the key of the extension that asks, it blocks for the result.
ToolCaller = Callable[[str, Mapping[str, Any], str], str]

#: Given the payload of `pre_gateway_dispatch`, it returns the objects that hermes-agent passes besides.
DispatchObjects = Callable[[dict[str, Any]], dict[str, Any]]


class ForeignAdapterBuilder(Protocol):
    """Lets a plugin bring an adapter in hermes-agent's shape, which only `compat/` knows."""

    def __call__(
        self,
        settings: PlatformSettings,
        host: Host,
        factory: Callable[[Any], Any],
        validate: Callable[[Any], None],
        max_length: int,
        /,
    ) -> BasePlatformAdapter:
        """Build an adapter that was written for hermes-agent, and wrap it in one of ours.

        `validate` and then `factory` are given the settings in hermes-agent's shape.
        """
