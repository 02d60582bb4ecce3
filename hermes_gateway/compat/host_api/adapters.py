"""The methods that hermes-agent's adapters have besides `send`. Importing this adds them to every adapter."""

from collections.abc import Mapping
from typing import Any

from hermes_gateway.compat.host_api.installed import host
from hermes_gateway.compat.host_api.shapes import MessageEvent, Platform, SessionSource
from hermes_gateway.envelope import Address
from hermes_gateway.extensions.runtime.cross_thread import on_loop
from hermes_gateway.hooks.events import MessageOutbound
from hermes_gateway.platforms.base import BasePlatformAdapter, SendResult
from hermes_gateway.platforms.errors import PlatformError


def build_source(self: Any, chat_id: str, *more: Any, **facts: Any) -> SessionSource:
    known = {key: value for key, value in facts.items() if key in SessionSource.__dataclass_fields__}
    return SessionSource(self.platform, str(chat_id), *more, **known)


async def handle_message(self: BasePlatformAdapter, event: MessageEvent) -> None:
    await on_loop(host().loop, self.host.accept([event.as_inbound()]))


async def get_chat_info(self: BasePlatformAdapter, chat_id: str) -> dict[str, Any]:
    names = await on_loop(host().loop, self.channels())
    return {"chat_id": str(chat_id), "name": names.get(str(chat_id), str(chat_id))}


async def edit_message(
    self: BasePlatformAdapter, chat_id: str, message_id: str, content: str, **_: Any
) -> SendResult:
    """Try once to edit, after `message:outbound`. The id is the platform's, as `message:sent` gives it."""
    to = Address(self.name, str(chat_id))

    async def edit() -> SendResult:
        about = dict.fromkeys(("thread_id", "user_id", "session_id"), "")
        text = host().settings.shown(content)
        outbound = MessageOutbound(
            platform=to.platform, chat_id=to.chat_id, text=text, origin="edit", **about
        )
        outcome = await host().recorder.announce(outbound, host().known_ids.as_remembered(to))
        if outcome.decision:
            return SendResult(False, error=f"Hook {outcome.by} blocked it.")
        parts = await host().loop.run_in_executor(
            None, self.render, host().settings.shown(outcome.event.text)
        )
        if len(parts) != 1:
            return SendResult(False, error="The text must fit one message.")
        try:
            await self._edit(to, str(message_id), parts[0])
        except PlatformError as error:
            return SendResult(False, error=str(error))
        return SendResult(True, str(message_id))

    return await on_loop(host().loop, edit())


def for_extensions(adapter: BasePlatformAdapter) -> BasePlatformAdapter:
    """Return the adapter, with a `send_typing` that is safe to call from any event loop."""

    async def send_typing(chat_id: str, metadata: Mapping[str, Any] | None = None) -> None:
        await on_loop(host().loop, type(adapter).send_typing(adapter, str(chat_id), metadata))

    vars(adapter).setdefault("send_typing", send_typing)
    return adapter


class _PlatformAttribute:
    """`adapter.platform`. Unlike a property, it lets an adapter set an attribute of the same name."""

    def __get__(self, adapter: BasePlatformAdapter | None, _owner: type) -> Any:
        return Platform(adapter.name) if adapter else self


for _member in (build_source, handle_message, get_chat_info, edit_message):
    setattr(BasePlatformAdapter, _member.__name__, _member)
BasePlatformAdapter.platform = _PlatformAttribute()  # type: ignore[attr-defined]
