"""Fetching what came with an allowed sender's message, and putting it where the turn can use it."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

import structlog
from msgspec import Struct, field

from hermes_gateway.chat.outbound.outgoing_files import new_copy_path
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.settings import Settings
from hermes_gateway.envelope import Attachment, block_quote
from hermes_gateway.models.base import ModelError
from hermes_gateway.models.speech.audio import minutes_of
from hermes_gateway.models.transcribe import build_transcriber
from hermes_gateway.outside_json import fix_surrogates
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.platforms.errors import PlatformError, Refused, Throttled
from hermes_gateway.system import no_links
from hermes_gateway.system.backoff import backoff
from hermes_gateway.tools.files import write_resolved

log = structlog.get_logger("hermes.chat")

MOST_FILES = 20
ATTEMPTS = 4
#: What people without file tools send cannot take more of the disk than this.
GUESTS_BYTES = 256 << 20
#: How the names of the files that the gateway saved begin.
_OURS = re.compile(r"[0-9a-f]{13,}-\d+-")
#: Concurrent downloads are few, since a file is in memory while it is fetched.
CONCURRENT_DOWNLOADS = 3


class Fetched(Struct):
    """What came of one message's attachments."""

    #: For the model, one for each voice note, document and failure.
    notes: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    #: The words of the voice notes that came with the message itself.
    spoken: list[str] = field(default_factory=list)
    #: For the sender: what was understood of each voice note, and what went wrong.
    notices: list[str] = field(default_factory=list)


def safe_name(name: str) -> str:
    """Make the name one path component of letters, digits, `.`, `-` and `_`. A long one keeps its end."""
    plain = re.sub(r"[^\w.-]+", "_", re.split(r"[/\\]", name)[-1]).strip(".")
    return plain.encode()[-120:].decode(errors="ignore") or "file"


def _folder(settings: Settings) -> Path:
    """Return where attachments are kept. Commands can write there, so no link below the workspace counts."""
    return settings.workspace.resolve() / "attachments"


class Attachments:
    """Downloads attachments into the workspace, a few at a time, and transcribes voice notes."""

    def __init__(self) -> None:
        self._downloads = asyncio.Semaphore(CONCURRENT_DOWNLOADS)
        #: A local model takes hundreds of megabytes, so only one runs at a time.
        self._local_transcription = asyncio.Lock()

    async def fetch(
        self,
        settings: Settings,
        adapter: BasePlatformAdapter,
        message_id: int,
        attachments: tuple[Attachment, ...],
        reads_files: bool,
        spend_speech: Callable[[float], None],
    ) -> Fetched:
        """Fetch a message's attachments. One that fails becomes a note, and does not fail the turn.

        A file's name follows from `message_id`, so fetching again after a crash leaves no second copy.
        """
        fetched, folder = Fetched(), _folder(settings)
        for number, attachment in enumerate(attachments[:MOST_FILES], 1):
            name = safe_name(attachment.name)
            path = folder / ("" if reads_files else "guests") / f"{message_id:x}-{number}-{name}"
            whose = " from the quoted message" if attachment.quoted else ""
            try:
                if fix_surrogates(str(path)) != str(path):
                    raise Refused("the workspace's path is not UTF-8. Set terminal.cwd to another folder")
                if attachment.kind != "voice" and folder.is_symlink():
                    raise Refused(f"{folder} is a link, which I do not follow. Put a folder in its place")
                if attachment.kind == "voice":
                    words = await self._transcribe(settings, adapter, attachment, path, spend_speech)
                    fetched.notes.append(f"[Voice note{whose}] {words}")
                    if not attachment.quoted:
                        fetched.spoken.append(words)
                        if settings.stt.echo_transcripts:
                            fetched.notices.append(block_quote(f"🎙️ {words}"))
                elif attachment.kind == "image":
                    await self._save(settings, adapter, attachment, path)
                    fetched.images.append(str(path))
                    if reads_files:
                        fetched.notes.append(f"[Image{whose}, saved as {path}]")
                elif reads_files:
                    await self._save(settings, adapter, attachment, path)
                    fetched.notes.append(f"[File{whose}, saved as {path}]")
                else:
                    raise Refused("opening files is not available to you")
            except Exception as error:
                # The message's words are answered all the same.
                is_known = isinstance(error, PlatformError | ModelError | ConfigError | OSError)
                cause = str(error).rstrip(".") if is_known else "see `hermes logs`"
                log.warning(f"Went on without an attachment: {cause}", exc_info=None if is_known else error)
                fetched.notices.append(f"I could not take `{name}`: {cause}.")
                fetched.notes.append(f"[The {attachment.kind} {name} did not arrive. The user was told why.]")
        if len(attachments) > MOST_FILES:
            fetched.notices.append(f"I took only the first {MOST_FILES} of these {len(attachments)} files.")
            fetched.notes.append(
                f"[Only {MOST_FILES} of {len(attachments)} files arrived. The user was told.]"
            )
        # Housekeeping deletes by age, since it knows when the clock cannot be trusted.
        await asyncio.to_thread(prune, settings, by_age=False)
        return fetched

    async def _transcribe(
        self,
        settings: Settings,
        adapter: BasePlatformAdapter,
        attachment: Attachment,
        path: Path,
        spend_speech: Callable[[float], None],
    ) -> str:
        if (transcriber := build_transcriber(settings, adapter.host.http)) is None:
            raise Refused(
                "voice notes need a transcription service or the `whisper` extra. See `stt` in config.yaml"
            )
        # In the workspace, a command could put another file in the recording's place.
        path = Path(new_copy_path(settings.home) + path.suffix).resolve()
        await self._save(settings, adapter, attachment, path)
        try:
            spend_speech(await asyncio.to_thread(lambda: minutes_of(path.read_bytes())))
            async with self._local_transcription if transcriber.is_local else contextlib.nullcontext():
                return await transcriber.transcribe(path) or "(no words)"
        finally:
            path.unlink(missing_ok=True)

    async def _save(
        self, settings: Settings, adapter: BasePlatformAdapter, attachment: Attachment, path: Path
    ) -> None:
        if attachment.size > (limit := int(settings.limits.attachment_mb * (1 << 20))):
            raise Refused(f"it is larger than {settings.limits.attachment_mb:g} MB")
        for attempt in range(1, ATTEMPTS + 1):
            try:
                async with self._downloads:
                    content = await adapter.download(attachment, limit)
                    await asyncio.to_thread(write_resolved, str(path), content, 0o600)
                return
            except PlatformError as error:
                if isinstance(error, Refused) or attempt == ATTEMPTS:
                    raise
                asked = min(error.seconds, 60) if isinstance(error, Throttled) else 0
                await asyncio.sleep(asked or backoff(attempt, 0.5, settings.gateway.max_retry_delay))


def prune(settings: Settings, by_age: bool = True) -> None:
    """Delete attachments that are too old, and those of guests that take too much room. It blocks.

    Files that the gateway did not name are left alone.
    """
    folder = _folder(settings)
    oldest = time.time() - settings.retention.attachment_days * 86400 if by_age else 0
    for each, room in ((folder, float("inf")), (folder / "guests", GUESTS_BYTES)):
        with contextlib.suppress(OSError), no_links.listed(str(each)) as (descriptor, entries):
            for name in sorted(filter(_OURS.match, (entry.name for entry in entries)), reverse=True):
                with contextlib.suppress(OSError):  # Another turn may be pruning too.
                    status = os.lstat(name, dir_fd=descriptor)
                    room -= status.st_size
                    if room < 0 or status.st_mtime < oldest:
                        os.unlink(name, dir_fd=descriptor)
                        log.info("Deleted an old attachment", path=f"{each}/{name}")
