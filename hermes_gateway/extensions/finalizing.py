"""Fire `on_session_finalize` when the gateway stops, so that plugins can save their state for sessions."""

from hermes_gateway.extensions.manager import ExtensionManager
from hermes_gateway.hooks import catalog
from hermes_gateway.hooks.events import OnSessionFinalize
from hermes_gateway.hooks.slot import catch_up
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.store import sessions

#: This is fewer than an extension's backlog holds.
MAX_SESSIONS = 1000
TIMEOUT = 2.0


async def finalize_sessions(extensions: ExtensionManager, recorder: EventRecorder, since: float) -> None:
    """Fire the event for each session that was used after `since`. The sessions themselves stay open."""
    slots = [
        entry.slot
        for entry in extensions.entries.values()
        if any(
            catalog.matches(it.pattern, OnSessionFinalize.name) for it in entry.slot.extension.subscriptions
        )
    ]
    if not slots:
        return
    rows = await recorder.database.scan(sessions.all_open)
    used = sorted(
        (row for row in rows if row.next_seq and row.active_at >= since), key=lambda it: -it.active_at
    )
    for row in used[:MAX_SESSIONS]:
        uow = recorder.begin(row.source, row.key, row.id)
        about = {"session_id": row.id, "old_session_id": row.id, "new_session_id": ""}
        uow.notify(OnSessionFinalize(platform=row.source.platform, reason="shutdown", **about))
        uow.commit()
    if used:
        await catch_up(slots, TIMEOUT)
