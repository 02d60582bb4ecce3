"""Which tools a server takes, and in what form.

A server refuses a whole request for one tool that it dislikes, in words of its own. So the cause is
found by *probes*: tiny requests that hold some of the tools and no conversation. First every schema
is made portable. If that is not enough, the tools are halved until the refused ones are known.
"""

import asyncio
import contextlib
import hashlib
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec
import structlog

from hermes_gateway import outside_json
from hermes_gateway.models.base import ModelError, ToolSchema
from hermes_gateway.models.failures import Refusal
from hermes_gateway.models.tool_calls.portable_schema import portable

log = structlog.get_logger("hermes.models")

#: Sends a probe, and returns whether the server took it. Raises when it fails for another reason.
Probe = Callable[[msgspec.Raw], Awaitable[bool]]

MAX_PROBES = 64
MAX_OFFERS = 16
#: Seconds in which the same tools are not probed again, however many requests are refused.
PROBE_INTERVAL = 60.0

_ABOUT_SCHEMAS = re.compile(r"tools\W{1,2}\d|schema|function.?declarations|grammar", re.I)
_SIMPLEST_TOOL = ToolSchema("ping", "Pings.", {"type": "object", "properties": {"host": {"type": "string"}}})


class Offer(msgspec.Struct):
    """One set of tools as it is sent to one server."""

    tools: tuple[ToolSchema, ...]
    #: None if every tool is left out.
    encoded: msgspec.Raw | None
    left_out: Sequence[str] = ()
    #: The portable tools that are sent in place of `tools`, once the server has refused those.
    accepted: Sequence[ToolSchema] | None = None
    adapted_at: float = 0.0
    #: Nobody has been told yet which tools are left out.
    needs_notice: bool = False
    has_worked: bool = False
    probed_at: float | None = None


class ToolOffers:
    """Keeps one client's offers. Sets of tools differ by platform, by role, and by what is loaded."""

    def __init__(
        self, model: str, on_wire: Callable[[ToolSchema], dict[str, Any]], refusal_expiry: float
    ) -> None:
        self._refusal_expiry = refusal_expiry
        self._model = model
        self._on_wire = on_wire
        self._offers: dict[bytes, Offer] = {}
        self._last: tuple[tuple[ToolSchema, ...], bytes] = (), b""
        self._probing = asyncio.Lock()

    def of(self, tools: tuple[ToolSchema, ...]) -> Offer:
        """Return the offer for these tools, with what is known of the server's objections to them."""
        if tools is not self._last[0] or not self._last[1]:
            self._last = tools, hashlib.sha256(outside_json.encode(tools)).digest()
        offer = self._offers.get(key := self._last[1])
        if offer is None or self._has_expired(offer):
            offer = self._new_offer(tools)
        # The offer that was used longest ago is the first to go.
        self._offers.pop(key, None)
        if len(self._offers) >= MAX_OFFERS:
            del self._offers[next(iter(self._offers))]
        self._offers[key] = offer
        return offer

    def _has_expired(self, offer: Offer) -> bool:
        return bool(offer.left_out) and time.monotonic() - offer.adapted_at > self._refusal_expiry

    def _new_offer(self, tools: tuple[ToolSchema, ...]) -> Offer:
        """Loading a tool adds it at the end, and what is known of those before it still holds."""
        for known in sorted(self._offers.values(), key=lambda it: -len(it.tools)):
            if known.accepted and not self._has_expired(known) and tools[: len(known.tools)] == known.tools:
                accepted = [*known.accepted, *_portable(tools[len(known.tools) :])]
                return Offer(tools, self._encode(accepted), known.left_out, accepted, known.adapted_at)
        return Offer(tools, self._encode(tools) if tools else None)

    async def adapt(self, offer: Offer, sent: msgspec.Raw | None, refusal: Refusal, probe: Probe) -> bool:
        """Probe the server after it refused a request that held `sent`. Return whether the offer changed."""
        is_suspect = refusal.status in (400, 422) and not offer.has_worked
        is_named = (refusal.status in (400, 422) or refusal.status >= 500) and _ABOUT_SCHEMAS.search(
            refusal.text
        )
        if sent is None or not (is_suspect or is_named):
            return False
        async with self._probing:
            is_due = offer.probed_at is None or time.monotonic() - offer.probed_at > PROBE_INTERVAL
            if offer.encoded is sent and is_due:
                # If the server fails meanwhile, the refusal stands and is the error to report.
                with contextlib.suppress(ModelError):
                    await self._examine(offer, sent, probe)
                offer.probed_at = time.monotonic()
        return offer.encoded is not sent

    async def _examine(self, offer: Offer, sent: msgspec.Raw, probe: Probe) -> None:
        if await probe(sent):
            offer.has_worked = True
            return
        tools = list(offer.accepted or _portable(offer.tools))
        if not await probe(self._encode(tools)):
            if not await probe(self._encode([_SIMPLEST_TOOL])):
                return  # No choice of tools would help.
            tools = await self._accepted_among(tools, probe)
        offer.accepted, offer.adapted_at = tools, time.monotonic()
        kept = {tool.name for tool in tools}
        offer.left_out = [tool.name for tool in offer.tools if tool.name not in kept]
        offer.encoded, offer.needs_notice = self._encode(tools) if tools else None, bool(offer.left_out)
        write_log = log.warning if offer.left_out else log.info
        write_log("Simplified the tools that the server refused", model=self._model, left_out=offer.left_out)

    async def _accepted_among(self, refused: list[ToolSchema], probe: Probe) -> list[ToolSchema]:
        """Return the tools that the server takes.

        Each probe holds the tools kept so far, so a limit on their number is found too.
        """
        kept: list[ToolSchema] = []
        groups = _halves(refused)
        for _ in range(MAX_PROBES):
            if not groups:
                break
            group = groups.pop()
            if await probe(self._encode(kept + group)):
                kept += group
            else:
                groups += _halves(group)
        return kept

    def _encode(self, tools: Sequence[ToolSchema]) -> msgspec.Raw:
        return msgspec.Raw(outside_json.encode(list(map(self._on_wire, tools))))


def _portable(tools: Sequence[ToolSchema]) -> list[ToolSchema]:
    return [msgspec.structs.replace(it, parameters=portable(it.parameters)) for it in tools]


def _halves(tools: list[ToolSchema]) -> list[list[ToolSchema]]:
    """Return both halves, the first one last so that it leaves the stack first. One tool has no halves."""
    middle = len(tools) // 2
    return [tools[middle:], tools[:middle]] if middle else []
