"""The files that the gateway keeps for outgoing messages, and when they are deleted.

`cache/uploads` holds copies of the files that the agent sends, and `cache/replies` the *rest* of each
message that is too long for a chat. A file is deleted once it is sent. A rest that could not be sent stays
for `retention.attachment_days`.
"""

import asyncio
import contextlib
import os
import time

from hermes_gateway.config.paths import Home
from hermes_gateway.config.settings import Settings
from hermes_gateway.store import outbox
from hermes_gateway.store.database import Database
from hermes_gateway.store.outbox import Item

DAY = 86_400
REST_NAME = "rest-of-message.md"
_COPIES, _RESTS = "cache/uploads", "cache/replies"


def new_copy_path(home: Home) -> str:
    return f"{home.root}/{_COPIES}/{os.urandom(8).hex()}"


def rest_path(home: Home, item_id: int) -> str:
    """Return a path made from the message's id, so that rendering it again leaves no second file."""
    return f"{home.root}/{_RESTS}/{item_id:x}.md"


def where_the_rest_is(item_id: int) -> str:
    return f"The rest is saved as `{_RESTS}/{item_id:x}.md` in the gateway's home folder."


def owned_by(item: Item, home: Home) -> list[str]:
    """Return the paths of the files that are to be deleted once this message is sent."""
    copies = [upload.path for upload in item.body.uploads if item.body.owns_uploads]
    attached = [part.upload.path for part in item.parts or () if part.upload]
    return copies + [path for path in attached if path == rest_path(home, item.id)]


def delete(paths: list[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            os.unlink(path)


async def prune_rests(settings: Settings, database: Database) -> None:
    """Delete the rests that are too old or too many, unless they are waiting to be sent."""
    home = settings.home
    # The files are listed first, so that every file's message is already in the database when that is read.
    if paths := sorted(_paths_in(f"{home.root}/{_RESTS}"), reverse=True):
        waiting = {rest_path(home, item_id) for item_id in await database.scan(outbox.waiting_ids)}
        oldest = time.time() - settings.retention.attachment_days * DAY
        room = settings.internal_limits.saved_reply_bytes
        await asyncio.to_thread(_delete_surplus, paths, waiting, oldest, room)


async def prune(settings: Settings, database: Database) -> None:
    """Prune the rests, and delete the copies that a crash or `hermes outbox drop` left behind."""
    await prune_rests(settings, database)
    if paths := _paths_in(f"{settings.home.root}/{_COPIES}"):
        needed = await database.scan(outbox.upload_paths)
        # A new copy may belong to a message that is not stored yet.
        await asyncio.to_thread(_delete_surplus, paths, needed, time.time() - DAY, float("inf"))


def _paths_in(folder: str) -> list[str]:
    try:
        return [f"{folder}/{name}" for name in os.listdir(folder)]
    except OSError:
        return []


def _delete_surplus(newest_first: list[str], needed: set[str], oldest: float, room: float) -> None:
    """Delete the files that are not `needed` and are older than `oldest` or do not fit in `room` bytes."""
    # Names are compared, since the home folder can be reached by more than one path.
    names = set(map(os.path.basename, needed))
    for path in newest_first:
        with contextlib.suppress(OSError):  # It may have been sent meanwhile.
            status, name = os.stat(path), os.path.basename(path)
            room -= status.st_size
            is_being_written = name.startswith(".")
            if name not in names and (status.st_mtime < oldest or (room < 0 and not is_being_written)):
                os.unlink(path)
