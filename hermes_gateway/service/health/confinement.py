"""Saying whether the model's commands are confined, for `status`, `doctor` and `setup`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypedDict

from hermes_gateway.service.control import client

if TYPE_CHECKING:
    from hermes_gateway.config.paths import Home
    from hermes_gateway.config.settings import Settings
    from hermes_gateway.tools.sandbox.probe import SandboxStatus

#: The first request has the gateway try its sandbox. A status does not wait longer for that.
_TIMEOUT = 3


class Confinement(TypedDict):
    #: None if the running gateway does not say.
    on: bool | None
    #: A clause: why it is off or not known, or an exception to its being on.
    reason: str
    #: Whole sentences.
    cure: str


async def examine(
    settings: Settings, probe: Callable[[Settings], Awaitable[SandboxStatus]], yolo_conversations: int = 0
) -> Confinement:
    """Return the state in this process, where `probe` tries the sandbox."""
    if settings.approvals.mode == "off":
        cure = "Run `hermes config set approvals.mode smart`."
        return Confinement(on=False, reason="`approvals.mode` is off, so nothing is asked either", cure=cure)
    sandbox = await probe(settings)
    reasons, cures = ([], []) if sandbox.works else ([sandbox.reason], [sandbox.cure])
    if yolo_conversations:
        others = ", and only the others are confined" if sandbox.works else ""
        reasons.append(f"/yolo is on in {yolo_conversations} of the conversations{others}")
        cures.append("Send /yolo there again.")
    if reasons:
        return Confinement(on=False, reason="; ".join(reasons), cure=" ".join(cures))
    if settings.approvals.cron_mode == "approve":
        return Confinement(on=True, reason="except in jobs, since `approvals.cron_mode` is approve", cure="")
    return Confinement(on=True, reason="", cure="")


def of_running_gateway(home: Home) -> Confinement:
    """Ask the gateway, since under systemd or in a container its limits are not those of this process."""
    try:
        answer: Confinement = client.call(home, "confinement", timeout=_TIMEOUT)
    except client.ControlError as error:
        return Confinement(on=None, reason="the gateway does not say", cure=str(error))
    return answer


def in_words(confinement: Confinement) -> str:
    state = {True: "on", False: "off", None: "not known"}[confinement["on"]]
    if not confinement["reason"]:
        return state
    return f"{state}: {confinement['reason']}. {confinement['cure']}".rstrip()
