"""What the operator does to stored work while the gateway runs: `sessions delete` and `outbox retry`."""

import asyncio
from functools import partial

from hermes_gateway.chat.inbound.ingress import Ingress
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.sessions.delegations import Delegations
from hermes_gateway.chat.sessions.manager import SessionManager
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.envelope import SessionKey
from hermes_gateway.service.control.client import ControlError
from hermes_gateway.service.housekeeping import ROWS_PER_COMMIT
from hermes_gateway.store import archive, inbox, outbox
from hermes_gateway.store.database import Database


class OperatorActions:
    """The control socket's methods that change stored sessions and messages."""

    def __init__(
        self,
        database: Database,
        sessions: SessionManager,
        workers: SessionWorkers,
        delegations: Delegations,
        ingress: Ingress,
        outbox: Outbox,
    ) -> None:
        self._database = database
        self._sessions = sessions
        self._workers = workers
        self._delegations = delegations
        self._ingress = ingress
        self._outbox = outbox

    async def delete_session(self, session_id: str, key: str) -> None:
        """Delete a session after the work that is queued for it, so that no turn writes to it afterwards."""
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        async def delete() -> None:
            try:
                await self._delegations.stop_and_wait(SessionKey(key), session_id)
                self._sessions.forget(SessionKey(key))
                writes = await self._database.scan(partial(archive.deletion, session_id=session_id))
                (delete_events, event_ids), *rest = writes
                for at in range(0, len(event_ids), ROWS_PER_COMMIT):
                    await self._database.commit((delete_events, event_ids[at : at + ROWS_PER_COMMIT]))
                await self._database.commit(*rest)
            except Exception as error:
                # Whoever asked must not be told that it is gone.
                done.set_exception(ControlError(f"{session_id} was not deleted: {error}"))
            else:
                done.set_result(None)

        self._workers.put(SessionKey(key), delete)
        await asyncio.shield(done)

    async def retry_parked(self, ids: list[int]) -> None:
        """Send the parked replies with these ids again, and accept the parked messages again."""
        reader, wanted = self._database.reader, set(ids)
        outgoing = [item for item in outbox.items(reader, parked=True) if item.id in wanted]
        incoming = [item for item in inbox.items(reader, parked=True) if item.id in wanted]
        if not outgoing and not incoming:
            raise ControlError("None of these is parked any longer.")
        await self._database.commit(*(outbox.set_parked(item.id, None) for item in outgoing))
        for sendable in outgoing:
            self._outbox.enqueue(sendable)
        for item in incoming:
            await self._ingress.accept_again(item)
            await self._database.commit(inbox.finish(item.id))
