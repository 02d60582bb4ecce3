"""The files that the gateway keeps for outgoing messages, and when they are deleted.

`cache/uploads` holds copies of the files that the agent sends, and `cache/replies` the rests of long
messages. A file is deleted once it is sent. A rest that could not be sent stays for a while.
"""

import contextlib
import os
import sqlite3
import time

from hermes_gateway.config.paths import Home
from hermes_gateway.config.settings import Settings
from hermes_gateway.store import outbox
from hermes_gateway.store.outbox import Item
from hermes_gateway.tools.path_rule import entries

DAY = 86_400
#: The most that the rests take on disk, unless more than that is still waiting to be sent.
KEPT_BYTES = 64 << 20
REST_NAME = "rest-of-message.md"
_COPIES, _RESTS = "cache/uploads", "cache/replies"


def new_copy_path(home: Home) -> str:
    return f"{home.root}/{_COPIES}/{os.urandom(8).hex()}"


def rest_path(home: Home, item_id: int) -> str:
    """It follows from the message's id, so rendering again after a crash leaves no second file."""
    return f"{home.root}/{_RESTS}/{item_id:x}.md"


def where_the_rest_is(item_id: int) -> str:
    return f"The rest is saved as `{_RESTS}/{item_id:x}.md` in the gateway's home folder."


def owned_by(item: Item, home: Home) -> list[str]:
    """The paths that are to be deleted when this message is over."""
    copies = [upload.path for upload in item.body.uploads if item.body.owns_uploads]
    attached = [part.upload.path for part in item.parts or () if part.upload]
    return copies + [path for path in attached if path == rest_path(home, item.id)]


def delete(paths: list[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            os.unlink(path)


def prune_rests(settings: Settings, connection: sqlite3.Connection) -> None:
    """Delete the rests that are too old or too many, unless they are waiting to be sent. Blocks."""
    home, room = settings.home, KEPT_BYTES
    oldest = time.time() - settings.retention.attachment_days * DAY
    paths = sorted((entry.path for entry in entries(f"{home.root}/{_RESTS}")), reverse=True)
    waiting = {rest_path(home, item_id) for item_id in outbox.waiting_ids(connection)}
    for path in paths:
        with contextlib.suppress(OSError):  # It may have been sent meanwhile.
            status = os.stat(path)
            room -= status.st_size
            # Any other name is the draft of a file that is being written.
            is_surplus = room < 0 and path.endswith(".md")
            if path not in waiting and (status.st_mtime < oldest or is_surplus):
                os.unlink(path)


def prune(settings: Settings, connection: sqlite3.Connection) -> None:
    """`prune_rests`, and delete the copies that a crash or `hermes outbox drop` left behind. Blocks."""
    prune_rests(settings, connection)
    if not (copies := entries(f"{settings.home.root}/{_COPIES}")):
        return
    items = (item for parked in (False, True) for item in outbox.items(connection, parked))
    needed = {os.path.basename(upload.path) for item in items for upload in item.body.uploads}
    for copy in copies:
        with contextlib.suppress(OSError):
            # A new copy may belong to a message that is not stored yet.
            if copy.name not in needed and copy.stat().st_mtime < time.time() - DAY:
                os.unlink(copy.path)
