"""Following an answer with its spoken form, in the chats that want that.

Speaking starts once the text is stored and the outbound hooks have had their say, and runs beside the chat's
next turn. So a slow or failing voice delays nothing, and never says what a hook has removed. A recording that
is not finished when the gateway stops is dropped.
"""

import asyncio
from collections import OrderedDict
from functools import partial

import structlog
from msgspec.structs import replace

from hermes_gateway.chat.outbound import outgoing_files
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.outbound.voice_modes import VoiceModes
from hermes_gateway.chat.sessions.queues import KeyedQueues
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Address, Inbound, Upload
from hermes_gateway.models.base import ModelError
from hermes_gateway.models.speech.audio import format_of
from hermes_gateway.store.outbox import Outgoing
from hermes_gateway.tools.files import replace_file

log = structlog.get_logger("hermes.chat")

#: The text of one voice message, which takes about two minutes to speak.
PIECE_BYTES = 2000
MOST_PIECES = 5
#: No more of a text than this is parsed.
MOST_CHARACTERS = 50_000
SPOKEN_AT_ONCE = 2
MOST_WAITING = 50
MOST_REMEMBERED_FAILURES = 1000
_TOO_LONG = "That was too long to speak in full, so the rest is only in the text."


class VoiceReplies:
    """Marks the answers that are to be spoken, and speaks them when the outbox has their final text."""

    def __init__(self, settings: LiveSettings, outbox: Outbox) -> None:
        self._settings = settings
        self._outbox = outbox
        self.modes = VoiceModes(settings)
        self._queues = KeyedQueues[Address]()
        self._slots = asyncio.Semaphore(SPOKEN_AT_ONCE)
        #: By chat, the failure that it was last told of.
        self._told: OrderedDict[Address, str] = OrderedDict()

    def marked(self, message: Inbound, replies: tuple[Outgoing, ...]) -> tuple[Outgoing, ...]:
        """Return the replies to a message, marked to be spoken if its chat's mode says so."""
        if (mode := self.modes.of(message.source)) == "off":
            return replies
        was_spoken = message.is_transcript or any(
            each.kind == "voice" and not each.quoted for each in message.attachments
        )
        if not ((mode == "all" or was_spoken) and self._outbox.takes_voice(message.source.address)):
            return replies
        # An answer for which the model has made a recording needs no second one.
        return tuple(
            replace(reply, is_spoken=not any(upload.is_voice for upload in reply.uploads))
            for reply in replies
        )

    def speak_later(self, message: Outgoing, text: str) -> None:
        if sum(map(self._queues.depth, self._queues)) >= MOST_WAITING:
            log.warning("Too many answers wait to be spoken, so this one is only text", chat=str(message.to))
        else:
            self._queues.put(message.to, partial(self._speak, message, text[:MOST_CHARACTERS]))

    async def close(self) -> None:
        await self._queues.stop(0)

    async def _speak(self, answer: Outgoing, text: str) -> None:
        try:
            await self._send_recordings(answer, text)
        except (ModelError, OSError) as error:
            await self._tell_once(answer.to, f"I could not speak that answer. {error}")
        else:
            self._told.pop(answer.to, None)

    async def _send_recordings(self, answer: Outgoing, text: str) -> None:
        from hermes_gateway.models.speech.synthesis import choose_speaker

        settings = self._settings.now
        pieces = await asyncio.to_thread(_pieces, text)
        for piece in pieces[:MOST_PIECES]:
            async with self._slots:
                if self.modes.is_switched_off(answer.to):
                    return
                audio = await choose_speaker(settings).speak(piece)
            path = outgoing_files.new_copy_path(settings.home)
            await asyncio.to_thread(replace_file, path, audio, 0o600)
            await self._outbox.send(
                Outgoing(
                    answer.to,
                    "",
                    "voice",
                    uploads=(Upload(path, f"voice.{format_of(audio)}", is_voice=True),),
                    owns_uploads=True,
                    user_id=answer.user_id,
                    session_key=answer.session_key,
                    session_id=answer.session_id,
                    turn_id=answer.turn_id,
                )
            )
        if len(pieces) > MOST_PIECES:
            await self._outbox.send(Outgoing(answer.to, _TOO_LONG, "notice"))

    async def _tell_once(self, to: Address, failure: str) -> None:
        """Tell the chat, unless its last answer failed in the same way."""
        log.warning(failure, chat=str(to))
        if self._told.get(to) != failure:
            self._told[to] = failure
            if len(self._told) > MOST_REMEMBERED_FAILURES:
                self._told.popitem(last=False)
            await self._outbox.send(Outgoing(to, f"{failure}\n\n`/voice off` stops the attempts.", "notice"))


def _pieces(markdown: str) -> list[str]:
    # The Markdown parser is slow to import.
    from hermes_gateway.markdown.spoken import to_prose
    from hermes_gateway.models.speech.pieces import split_for_speech

    return split_for_speech(to_prose(markdown), PIECE_BYTES)
