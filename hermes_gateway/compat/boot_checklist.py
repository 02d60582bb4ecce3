"""Running the checklist in BOOT.md unattended, and reporting to the home channel."""

import logging
from collections.abc import Awaitable, Callable

import structlog

from hermes_gateway.agent.headless_turns import HeadlessTurns
from hermes_gateway.agent.turn import Turn
from hermes_gateway.chat.outbound.media_markers import may_have_markers
from hermes_gateway.chat.outbound.messenger import Messenger
from hermes_gateway.envelope import Source
from hermes_gateway.store.outbox import Outgoing
from hermes_gateway.tools.builtin.send_message import Undeliverable

log = logging.getLogger("hooks.boot-md")

MAX_ITERATIONS = 20
INSTRUCTIONS = (
    "The gateway has just started. Carry out the operator's start-up checklist, then reply with a short "
    "report. If nothing needs attention, or you have already sent the report where it asks, reply [SILENT]."
)


class BootChecklist:
    """Does the work of the built-in hook `boot-md`."""

    def __init__(
        self,
        turns: HeadlessTurns,
        messenger: Messenger,
        attach_files: Callable[[Turn, list[Outgoing]], Awaitable[list[Outgoing]]],
        wait_for_mcp_servers: Callable[[], Awaitable[None]],
        *,
        is_crash_looping: bool,
    ) -> None:
        self._turns = turns
        self._messenger = messenger
        self._attach_files = attach_files
        self._wait_for_mcp_servers = wait_for_mcp_servers
        self._is_crash_looping = is_crash_looping

    async def run(self, checklist: str) -> None:
        """Run the checklist, unless the gateway keeps crashing. A stop of the gateway cancels it."""
        with structlog.contextvars.bound_contextvars(hook="boot-md"):
            if self._is_crash_looping:
                log.warning("Skipping BOOT.md, because the gateway keeps crashing")
                return
            log.info("Running BOOT.md (%d chars)", len(checklist))
        try:
            await self._run_and_report(checklist)
        except Undeliverable as error:
            log.warning("The BOOT.md report was not sent. %s", error)
        except Exception:
            # Like the failure of any other hook, this is no fault of the gateway.
            log.exception("BOOT.md failed")

    async def _run_and_report(self, checklist: str) -> None:
        await self._wait_for_mcp_servers()
        turn = self._turns.prepare(
            checklist,
            Source("boot"),
            own_words=checklist,
            bare=True,
            instructions=INSTRUCTIONS,
            max_iterations=MAX_ITERATIONS,
        )
        result = await self._turns.run(turn)
        is_answered = result.outcome == "answered"
        reply = result.text if is_answered else f"BOOT.md did not finish. {result.text}"
        report = turn.report(reply)
        log.info("boot-md completed: %s", (report or "(nothing to report)")[:200])
        if not report:
            return
        messages = [Outgoing(await self._messenger.resolve(""), report, "boot")]
        if is_answered and may_have_markers(report):
            messages = await self._attach_files(turn, messages)
        for message in messages:
            await self._messenger.post(message)
