"""Choosing what a chat sees while its turn runs: nothing, typing, a progress message or a live reply."""

from functools import partial

from hermes_gateway.chat.outbound.live_replies import LiveReply
from hermes_gateway.chat.outbound.previews import Previews, edit_interval
from hermes_gateway.chat.outbound.progress_message import ProgressMessage
from hermes_gateway.chat.outbound.tool_lines import Detail, log_tool_call
from hermes_gateway.chat.sessions.presence import Presence
from hermes_gateway.config.display import ProgressMode
from hermes_gateway.envelope import SessionKey
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.store.inbox import Accepted

_DETAILS: dict[ProgressMode | None, Detail] = {None: "all", "all": "all", "new": "new", "verbose": "verbose"}


def presence_for(
    previews: Previews, adapter: BasePlatformAdapter | None, key: SessionKey, item_id: int, body: Accepted
) -> Presence:
    source = body.message.source
    mode = previews.settings.now.display.tool_progress_on(source.platform)
    presence = _choose(previews, adapter, key, item_id, body, mode)
    if mode == "log":
        presence.log_tool = partial(log_tool_call, previews.settings, source.address)
    return presence


def _choose(
    previews: Previews,
    adapter: BasePlatformAdapter | None,
    key: SessionKey,
    item_id: int,
    body: Accepted,
    mode: ProgressMode | None,
) -> Presence:
    source, outbox = body.message.source, previews.outbox
    if body.assignment:
        return Presence(outbox, adapter, next(iter(body.assignment.deliver_to), None))
    if key.is_background_task:
        return Presence(outbox, None, source.address)
    if adapter and edit_interval(adapter, source):
        detail = _DETAILS.get(mode)
        if previews.settings.now.streams_on(source.platform):
            return LiveReply(previews, adapter, item_id, body.message, key, detail)
        if detail:
            # Arguments can quote private files and notes, so a group sees them only if that was asked for.
            detail = "names" if mode is None and source.chat_type != "dm" else detail
            progress = ProgressMessage(previews, adapter, item_id, body.message, key, detail)
            progress.resume()
            return progress
    return Presence(outbox, adapter, source.address)
