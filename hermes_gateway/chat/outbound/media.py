"""Attaching the files that an answer, a report or a `send_message` call names with `MEDIA:/path`.

Each marker runs as a call of `send_file`, so the same roles, hooks, path rule and approvals decide.
The files go out in the same stored message as the text.
"""

import asyncio
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import msgspec
import structlog
from msgspec import Struct
from msgspec.structs import replace

from hermes_gateway import outside_json
from hermes_gateway.agent.turn import Turn
from hermes_gateway.chat.outbound import media_markers, outgoing_files, send_file
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.roles import WEBHOOK
from hermes_gateway.envelope import Address, Upload
from hermes_gateway.models.base import Function, ToolCall
from hermes_gateway.models.speech import audio
from hermes_gateway.store import approvals
from hermes_gateway.store.outbox import Outgoing
from hermes_gateway.tools.base import ToolContext
from hermes_gateway.tools.builtin.send_message import Undeliverable
from hermes_gateway.tools.calls import result
from hermes_gateway.tools.registry import Toolbox
from hermes_gateway.tools.speech_files import is_kept_speech, spoken_in

log = structlog.get_logger("hermes.chat")

MAX_FILES = 10
NEEDS_THE_TOOL = "That needs the `send_file` tool, of the `file` toolset, which is not available here."
_RELAYED = "It is named in somebody else's text."
#: Refusals are worded for the model, and this part would make no sense to a person.
_FOR_THE_MODEL = " Do not try it another way."

#: Given a marker's path, it returns why the marker is taken for somebody else's text, or nothing.
Objection = Callable[[str], str]


class ToolCaller(Protocol):
    """The part of the agent that knows a turn's tools, and runs a call with the usual hooks and approvals."""

    def toolbox(self, turn: Turn) -> Toolbox: ...

    async def call_tool(self, turn: Turn, toolbox: Toolbox, call: ToolCall) -> str: ...


class _Failure(Struct):
    error: str


def repeats_others(received: str, own_words: str) -> Objection:
    """Return an objection to any path that the turn received in a quote, a forward or a webhook's payload."""
    # /retry repeats a message as the model read it, with its quotes and forwards.
    own_words = "\n".join(line for line in own_words.split("\n") if not line.startswith(">"))

    def objection(path: str) -> str:
        is_relayed = media_markers.MARKER in received and path in received and path not in own_words
        return _RELAYED if is_relayed else ""

    return objection


def _is_from_a_page(turn: Turn, path: str) -> bool:
    """Return whether a web page that the conversation fetched has this marker.

    Only pages are checked, since other tools may return a marker on purpose.
    """
    messages = turn.session.messages
    fetches = {
        call.id for each in messages for call in each.tool_calls if call.function.name.startswith("web_")
    }
    pages = (each.content or "" for each in messages if each.tool_call_id in fetches)
    return any(media_markers.MARKER in page and path in page for page in pages)


class _Files:
    """The files that one text names: a copy of each for every chat, or the reason why it is not sent."""

    def __init__(self, marked: media_markers.Marked, chats: Iterable[Address]) -> None:
        self.marked = marked
        #: The copies for each chat. Chats that take no files are left out.
        self.uploads: dict[Address, list[Upload]] = {to: [] for to in chats}
        #: By path, why the file is not sent. The reason is empty for a file that was copied.
        self.failures = dict.fromkeys(marked.paths[:MAX_FILES], "The turn was stopped.")

    def notes(self, to: Address) -> list[str]:
        """Return a line for each file that this chat does not get."""
        failures = self.failures
        if to not in self.uploads:
            failures = dict.fromkeys(failures, f"Files cannot be sent on {to.platform}.")
        notes = [
            f"`{os.path.basename(path) or path}` was not sent. {why}" for path, why in failures.items() if why
        ]
        if more := len(self.marked.paths) - len(failures):
            notes.append(f"{more} more were not sent. A message takes {MAX_FILES} files.")
        return notes

    def added_to(self, message: Outgoing) -> Outgoing:
        files = self.uploads.get(message.to, [])
        if self.marked.as_documents:
            files = [replace(upload, is_image=False) for upload in files]
        text = "\n\n".join(filter(None, (self.marked.text, *self.notes(message.to))))
        return replace(message, text=text, uploads=tuple(files), owns_uploads=bool(files))


class MediaAttacher:
    """Turns the markers in outgoing messages into files, with the rights of a turn."""

    def __init__(self, settings: LiveSettings, tools: ToolCaller, outbox: Outbox) -> None:
        self._settings = settings
        self._tools = tools
        self._outbox = outbox

    async def attach(
        self, turn: Turn, messages: Sequence[Outgoing], objection: Objection = lambda _path: ""
    ) -> list[Outgoing]:
        """Return the answer of a turn that has ended, with its files and a note on each that cannot go.

        The messages all have the same text, and each is for a different chat.
        """
        if not messages:
            return []
        files = await self._named_in(messages)
        try:
            # /stop ends the wait for an approval by moving this deadline.
            async with asyncio.timeout(None) as turn.deadline:
                await self._copy_all(turn, files, objection)
        except TimeoutError:
            log.info("Stopped before all files of an answer were attached", session=turn.session.id)
        finally:
            turn.deadline = None
        turn.uow.stage(approvals.close_all(turn.id))
        return [each for each in map(files.added_to, messages) if each.text or each.uploads]

    async def attach_all(self, turn: Turn, message: Outgoing) -> Outgoing:
        """Return the message of a tool call with its files.

        Raises `Undeliverable` unless every file can go, so that the model can correct the call.
        """
        files = await self._named_in([message])
        own_words = "" if turn.role.name == WEBHOOK.name else turn.text
        await self._copy_all(turn, files, repeats_others(turn.text, own_words))
        if notes := files.notes(message.to):
            outgoing_files.delete([upload.path for upload in files.uploads.get(message.to, ())])
            raise Undeliverable(" ".join(("Nothing was sent.", *notes)))
        return files.added_to(message)

    async def _named_in(self, messages: Sequence[Outgoing]) -> _Files:
        marked = await asyncio.to_thread(media_markers.extract, messages[0].text)
        home = self._settings.now.home
        is_all_voice = all(
            (marked.as_voice and path.lower().endswith(audio.ENDINGS)) or is_kept_speech(path, home)
            for path in marked.paths
        )
        takes = self._outbox.takes_voice if is_all_voice else self._outbox.takes_files
        return _Files(marked, (each.to for each in messages if takes(each.to)))

    async def _copy_all(self, turn: Turn, files: _Files, objection: Objection) -> None:
        if files.uploads and not turn.stopped:
            for path in files.failures:
                refusal = self._refusal(turn, path, objection)
                files.failures[path] = refusal or await self._copy(turn, path, files)

    def _refusal(self, turn: Turn, path: str, objection: Objection) -> str:
        """Return why the turn may not attach this file. It needs no right to files for its own speech."""
        if is_kept_speech(path, self._settings.now.home) and any(
            each.file_path == path for each in spoken_in(turn.session.messages)
        ):
            return ""
        if refusal := objection(path):
            return refusal
        if send_file.NAME not in self._tools.toolbox(turn).tools:
            return NEEDS_THE_TOOL
        return _RELAYED if _is_from_a_page(turn, path) else ""

    async def _copy(self, turn: Turn, path: str, files: _Files) -> str:
        """Add a copy of the file for each chat. Return why that was not done, or an empty string."""
        uploads, as_voice = files.uploads, files.marked.as_voice
        copies: dict[Address, Upload] = {}

        async def run(call: send_file.Call, context: ToolContext) -> str:
            for to in uploads:
                copies[to] = await send_file.copy_for_sending(self._settings, call, context, as_voice)
            return result(success=True, name=os.path.basename(path))

        recipients = "" if list(uploads) == [turn.source.address] else ", ".join(map(str, uploads))
        toolbox = Toolbox({send_file.NAME: send_file.tool_sending_with(run, recipients)}, (), 0)
        function = Function(send_file.NAME, msgspec.json.encode({"path": path}).decode())
        outcome = await self._tools.call_tool(
            turn, toolbox, ToolCall(f"call_{os.urandom(8).hex()}", function)
        )
        if len(copies) == len(uploads):
            for to, upload in copies.items():
                uploads[to].append(upload)
            return ""
        try:
            return outside_json.decode(outcome, _Failure).error.removesuffix(_FOR_THE_MODEL)
        except msgspec.DecodeError:
            return "A hook or a plugin took the call over."
