"""Following an answer with its spoken form, in the chats that want that.

Speaking starts once the text is stored and the outbound hooks have had their say, and runs beside the chat's
next turn. So a slow or failing voice delays nothing, and never says what a hook has removed. What is still
to be spoken is stored with the text, and each recording is crossed off as it enters the outbox.
"""

import asyncio
import time
from collections import OrderedDict
from functools import partial

import msgspec
import structlog
from msgspec.structs import replace

from hermes_gateway.agent.speech_allowance import SpeechAllowance
from hermes_gateway.agent.turn import Turn
from hermes_gateway.chat.outbound import outgoing_files
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.outbound.voice_modes import VoiceModes
from hermes_gateway.chat.sessions.queues import KeyedQueues
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.envelope import Address, Inbound, Upload
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.models.base import ModelError
from hermes_gateway.models.speech.audio import format_of, minutes_to_speak
from hermes_gateway.store import state
from hermes_gateway.store.database import Database
from hermes_gateway.store.outbox import Item, Outgoing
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
#: Seconds. After a longer outage, the text has been read and a recording would only puzzle.
TOO_LATE = 3600
_OWNER = "voice_replies"
_TOO_LONG = "That was too long to speak in full, so the rest is only in the text."


class _Unspoken(msgspec.Struct):
    """An answer that waits for its recordings."""

    #: It has the text that the hooks have left.
    answer: Outgoing
    since: float
    pieces_done: int = 0


class VoiceReplies:
    """Marks the answers that are to be spoken, and speaks them when the outbox has their final text."""

    def __init__(
        self, settings: LiveSettings, database: Database, outbox: Outbox, allowance: SpeechAllowance
    ) -> None:
        self._settings = settings
        self._database = database
        self._outbox = outbox
        self.allowance = allowance
        self.modes = VoiceModes(settings)
        self._queues = KeyedQueues[Address]()
        self._slots = asyncio.Semaphore(SPOKEN_AT_ONCE)
        #: By chat, and by the person whose limit it was if any, the failure that was last told of.
        self._told: OrderedDict[tuple[Address, str], str] = OrderedDict()

    async def marked(
        self, turn: Turn, message: Inbound, replies: tuple[Outgoing, ...]
    ) -> tuple[Outgoing, ...]:
        """Return the replies to a message, marked to be spoken if its chat's mode says so."""
        source = message.source
        if (mode := self.modes.of(source)) == "off":
            return replies
        was_spoken = message.is_transcript or any(
            each.kind == "voice" and not each.quoted for each in message.attachments
        )
        if not ((mode == "all" or was_spoken) and self._outbox.takes_voice(source.address)):
            return replies
        # An answer for which the model has made a recording needs no second one.
        if any(upload.is_voice for reply in replies for upload in reply.uploads):
            return replies
        text = "".join(reply.text for reply in replies)[: PIECE_BYTES * MOST_PIECES]
        try:
            self.allowance.spend(turn, minutes_to_speak(text))
        except ModelError as error:
            if self._is_news((source.address, source.user_id), str(error)):
                await turn.watcher.tell(f"I am answering in text only. {error}")
            return replies
        self._told.pop((source.address, source.user_id), None)
        return tuple(replace(reply, is_spoken=True) for reply in replies)

    def speak_later(self, item: Item, text: str, uow: UnitOfWork) -> None:
        """The caller must commit `uow` before it lets the event loop run."""
        if sum(map(self._queues.depth, self._queues)) >= MOST_WAITING:
            log.warning(
                "Too many answers wait to be spoken, so this one is only text", chat=str(item.body.to)
            )
            return
        answer = replace(item.body, text=text[:MOST_CHARACTERS], reply_to="", uploads=(), preview=None)
        key, unspoken = f"{item.id:016x}", _Unspoken(answer, time.time())
        uow.stage(state.put(_OWNER, key, unspoken))
        self._queues.put(answer.to, partial(self._speak, key, unspoken))

    def recover(self) -> None:
        """Go on with what the last run left unspoken."""
        for key, stored in sorted(state.get_all(self._database.reader, _OWNER).items()):
            unspoken = msgspec.convert(stored, _Unspoken)
            if time.time() - unspoken.since < TOO_LATE:
                self._queues.put(unspoken.answer.to, partial(self._speak, key, unspoken))
            else:
                self._database.commit(state.put(_OWNER, key, None))

    async def close(self) -> None:
        await self._queues.stop(0)

    async def _speak(self, key: str, unspoken: _Unspoken) -> None:
        to, notice = unspoken.answer.to, ""
        try:
            notice = await self._send_recordings(key, unspoken)
        except (ModelError, OSError) as error:
            log.warning(failure := f"I could not speak that answer. {error}", chat=str(to))
            if self._is_news((to, ""), failure):
                notice = f"{failure}\n\n`/voice off` stops the attempts."
        else:
            self._told.pop((to, ""), None)
        uow = self._outbox.begin_uow(message := Outgoing(to, notice, "notice"))
        uow.stage(state.put(_OWNER, key, None))
        await self._outbox.store_all([message] if notice else [], uow)

    async def _send_recordings(self, key: str, unspoken: _Unspoken) -> str:
        """Return a notice for the chat, or an empty string."""
        from hermes_gateway.models.speech.synthesis import choose_speaker

        settings, answer = self._settings.now, unspoken.answer
        pieces = await asyncio.to_thread(_pieces, answer.text)
        for piece in pieces[unspoken.pieces_done : MOST_PIECES]:
            async with self._slots:
                if self.modes.is_switched_off(answer.to):
                    return ""
                audio = await choose_speaker(settings).speak(piece)
            path = outgoing_files.new_copy_path(settings.home)
            await asyncio.to_thread(replace_file, path, audio, 0o600)
            upload = Upload(path, f"voice.{format_of(audio)}", is_voice=True)
            recording = replace(
                answer, text="", origin="voice", uploads=(upload,), owns_uploads=True, is_spoken=False
            )
            unspoken.pieces_done += 1
            uow = self._outbox.begin_uow(recording)
            uow.stage(state.put(_OWNER, key, unspoken))
            await self._outbox.send(recording, uow)
        return _TOO_LONG if len(pieces) > MOST_PIECES else ""

    def _is_news(self, whom: tuple[Address, str], failure: str) -> bool:
        """Note the failure, and return whether their last answer did not fail in the same way."""
        is_news = self._told.get(whom) != failure
        self._told[whom] = failure
        if len(self._told) > MOST_REMEMBERED_FAILURES:
            self._told.popitem(last=False)
        return is_news


def _pieces(markdown: str) -> list[str]:
    # The Markdown parser is slow to import.
    from hermes_gateway.markdown.spoken import to_prose
    from hermes_gateway.models.speech.pieces import split_for_speech

    return split_for_speech(to_prose(markdown), PIECE_BYTES)
