"""Run BOOT.md once per start, and report to the home channel."""

import logging
import threading
from typing import Any

from hermes_gateway.agent.turn import is_silent_report
from hermes_gateway.chat.outbound.media_markers import may_have_markers
from hermes_gateway.compat.host_api import host
from hermes_gateway.config.text_file import read_text
from hermes_gateway.envelope import Source
from hermes_gateway.extensions.runtime.cross_thread import blocking
from hermes_gateway.store.outbox import Outgoing
from hermes_gateway.tools.builtin.send_message import Undeliverable

log = logging.getLogger("hooks.boot-md")

MAX_ITERATIONS = 20
INSTRUCTIONS = (
    "The gateway has just started. Carry out the operator's start-up checklist, then reply with a short "
    "report. If nothing needs attention, or you have already sent the report where it asks, reply [SILENT]."
)


def handle(event_type: str, context: dict[str, Any]) -> None:
    core, gateway = host().core, host().gateway
    if gateway is None or context.get("reloaded"):
        return
    checklist = read_text(core.settings.now.home.root / "BOOT.md", missing_ok=True).strip()
    if not checklist:
        return
    if gateway.history.is_crash_looping:
        log.warning("Skipping BOOT.md, because the gateway keeps crashing")
        return
    log.info("Running BOOT.md (%d chars)", len(checklist))
    threading.Thread(target=lambda: blocking(core.loop, _run(checklist)), name="boot-md", daemon=True).start()


async def _run(checklist: str) -> None:
    core, gateway = host().core, host().gateway
    assert gateway is not None
    await core.mcp_settled()
    turn = core.headless_turns.prepare(
        checklist, Source("boot"), bare=True, instructions=INSTRUCTIONS, max_iterations=MAX_ITERATIONS
    )
    result = await core.headless_turns.run(turn)
    reply = result.text if result.outcome == "answered" else f"BOOT.md did not finish. {result.text}"
    report = "\n\n".join(filter(None, ("" if is_silent_report(reply) else reply, *turn.refusals)))
    log.info("boot-md completed: %s", (report or "(nothing to report)")[:200])
    if not report:
        return
    try:
        messages = [Outgoing(await gateway.messenger.resolve(""), report, "boot")]
        if result.outcome == "answered" and may_have_markers(report):
            from hermes_gateway.chat.outbound.media import MediaAttacher

            messages = await MediaAttacher(core.settings, core.agent, gateway.outbox).attach(turn, messages)
        for message in messages:
            await gateway.messenger.post(message)
    except Undeliverable as error:
        log.warning("The BOOT.md report was not sent. %s", error)
