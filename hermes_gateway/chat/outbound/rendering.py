"""From a stored text to a platform's parts: `message:outbound` hooks, wrappers of `send`, then `render`.

A message that is too long is cut last, so hooks and the masking of secrets also cover the attached rest.
"""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

import msgspec
import structlog

from hermes_gateway.chat.outbound import outgoing_files, overflow
from hermes_gateway.chat.outbound.wrapped_send import WrappedSend
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Part, Upload
from hermes_gateway.hooks.events import MessageOutbound
from hermes_gateway.hooks.registry import HookRegistry, LoopCut
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.markdown.reading import must_load_parser
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.platforms.errors import Refused
from hermes_gateway.store import outbox
from hermes_gateway.store.database import Database
from hermes_gateway.store.events import TextAt
from hermes_gateway.store.outbox import Item, Outgoing
from hermes_gateway.system.health import Faults
from hermes_gateway.tools.files import replace_file

log = structlog.get_logger("hermes.outbox")

#: Parsing takes memory, and more threads would not make it faster.
LONG_TEXTS_AT_ONCE = 2
LONG_TEXT = 4000
T = TypeVar("T")


class RestNotSaved(Refused):
    """The file for the rest of a long message could not be written."""


class Renderer:
    """Gives a stored message the parts that its platform is sent.

    In its methods, `seq` is the text's position in the transcript, so that the event log need not copy it.
    """

    def __init__(
        self,
        settings: LiveSettings,
        database: Database,
        hooks: HookRegistry,
        adapters: Mapping[str, BasePlatformAdapter],
        hooks_steady: asyncio.Event,
        faults: Faults,
    ) -> None:
        self._settings = settings
        self._database = database
        self._hooks = hooks
        self._adapters = adapters
        self._hooks_steady = hooks_steady
        self._faults = faults
        self._wrapped_send = WrappedSend()
        self._long_texts = asyncio.Semaphore(LONG_TEXTS_AT_ONCE)
        #: Is given each message that `is_spoken`, with its text as the hooks have left it.
        self.speak_later: Callable[[Item, str, UnitOfWork], None] = lambda _item, _text, _uow: None

    def leaves_text_alone(self, platform: str) -> bool:
        """Return whether no hook or wrapper can change a text. While hooks are loading, one still might."""
        adapter = self._adapters.get(platform)
        return (
            self._hooks_steady.is_set()
            and adapter is not None
            and not adapter.send_is_wrapped
            and not self._hooks.can_change(MessageOutbound)
        )

    def render_if_trivial(self, item: Item, uow: UnitOfWork, seq: int | None) -> None:
        """Give a short text its parts before it is stored if nothing can change it, which saves a commit."""
        message, platform = item.body, item.body.to.platform
        if (
            MessageOutbound.name not in self._hooks.table
            and self.leaves_text_alone(platform)
            and renders_quickly(adapter := self._adapters[platform], message.text)
        ):
            with contextlib.suppress(Exception):  # `prepare` meets the same failure, and then it is parked.
                parts, rest = overflow.fit(adapter.render, [message.text], attaches=False)
                if not rest:
                    item.parts = _with_buttons_and_files(adapter, message, parts)
                    uow.record(_outbound(message), **_as_stored(seq))
                    if message.is_spoken:
                        self.speak_later(item, message.text, uow)

    async def prepare(
        self, adapter: BasePlatformAdapter, item: Item, uow: UnitOfWork, seq: int | None
    ) -> bool:
        """Run the hooks on a message and give it its parts, of which it gets none if a hook blocks it.

        Returns False if the message must be held, because a filter that has to check it fails.
        """
        message = item.body
        outcome = await uow.emit(_outbound(message), **_as_stored(seq))
        if isinstance(outcome.failure, LoopCut):
            raise Refused(str(outcome.failure))
        if outcome.failure:
            self._faults.report("outbox", f"Messages wait because hook {outcome.by} fails: {outcome.failure}")
            return False
        if outcome.decision:
            log.info("A hook blocked a message", hook=outcome.by, chat=str(message.to))
            item.parts = ()
            return True
        texts = [outcome.event.text]
        if not self._hooks_steady.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._hooks_steady.wait(), 2)
        if adapter.send_is_wrapped and not message.was_wrapped and texts[0].strip():
            texts = await self._wrapped_send.texts(adapter, message, texts[0])
            if not texts:
                log.info("A wrapper of `send` dropped a message", chat=str(message.to))
        texts = [self._settings.shown(text) for text in texts]
        item.parts = await self._parts(adapter, item, texts)
        if message.is_spoken:
            self.speak_later(item, "\n\n".join(texts), uow)
        await uow.commit(outbox.set_parts(item))
        return True

    async def run(self, adapter: BasePlatformAdapter, text: str, render: Callable[[], T]) -> T:
        """Call `render`, which renders `text`: on the event loop if that is quick, and else on a thread."""
        if renders_quickly(adapter, text):
            return render()
        async with self._long_texts if len(text) > LONG_TEXT else contextlib.nullcontext():
            return await asyncio.to_thread(render)

    async def _parts(self, adapter: BasePlatformAdapter, item: Item, texts: Sequence[str]) -> list[Part]:
        if not texts:
            return []
        attaches = adapter.capabilities.uploads and adapter.shows_file_contents
        fit = partial(overflow.fit, adapter.render, texts, attaches)
        parts, rest = await self.run(adapter, "\n".join(texts), fit)
        if not rest:
            return _with_buttons_and_files(adapter, item.body, parts)
        note, files = await self._save_rest(item.id, rest, attaches)
        parts += await self.run(adapter, note, partial(adapter.render, note))
        return _with_buttons_and_files(adapter, item.body, parts, files)

    async def _save_rest(self, item_id: int, rest: str, attaches: bool) -> tuple[str, list[Upload]]:
        """Write the rest to a file. Return a note for the reader, and the file if it can be attached."""
        settings, content = self._settings.now, rest.encode()
        path, left = outgoing_files.rest_path(settings.home, item_id), f"{len(rest):,} more characters"
        try:
            await asyncio.to_thread(replace_file, path, content, 0o600)
        except OSError as error:
            raise RestNotSaved(f"its rest cannot be saved as {path}: {error.strerror}") from None
        await outgoing_files.prune_rests(settings, self._database)
        if attaches and len(content) <= settings.limits.attachment_mb * (1 << 20):
            upload = Upload(path, outgoing_files.REST_NAME)
            return f"This is too long for a chat, so {left} follow as a file.", [upload]
        where = outgoing_files.where_the_rest_is(item_id)
        return f"This is too long for a chat, and {left} cannot be attached here. {where}", []


def renders_quickly(adapter: BasePlatformAdapter, text: str) -> bool:
    """Return whether the text can be rendered on the gateway's event loop without holding it up."""
    return len(text) <= adapter.render_on_loop and not must_load_parser(text)


def _outbound(message: Outgoing) -> MessageOutbound:
    to = message.to
    return MessageOutbound(
        platform=to.platform,
        chat_id=to.chat_id,
        thread_id=to.thread_id,
        user_id=message.user_id,
        text=message.text,
        origin=message.origin,
        session_id=message.session_id,
    )


def _as_stored(seq: int | None) -> dict[str, TextAt]:
    return {} if seq is None else {"text": TextAt(seq)}


def _with_buttons_and_files(
    adapter: BasePlatformAdapter, message: Outgoing, parts: list[Part], rest: Sequence[Upload] = ()
) -> list[Part]:
    """Return the text's parts, the last with the message's buttons, followed by a part for each file."""
    if parts and message.buttons and adapter.capabilities.buttons:
        parts[-1] = msgspec.structs.replace(parts[-1], buttons=message.buttons)
    return parts + [Part(upload=upload) for upload in (*rest, *message.uploads)]
