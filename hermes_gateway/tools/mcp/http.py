"""The HTTP client for remote servers, which repairs their messages before the SDK reads them."""

from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx2

from hermes_gateway import outside_json
from hermes_gateway.tools.mcp.messages import MAX_MESSAGE, read_message, write_message


class RepairingClient(httpx2.AsyncClient):
    """Repairs broken characters in each response.

    The SDK parses bodies and events itself, and refuses a whole message for half an emoji in it.
    """

    def __init__(self, on_lost_answer: Callable[[], None], **options: Any) -> None:
        super().__init__(**options)
        self._on_lost_answer = on_lost_answer

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await super().send(request, **options)
        if response.next_request:
            return response
        # The new body is neither compressed nor of the same length.
        headers = response.headers.copy()
        for name in ("content-encoding", "content-length"):
            headers.pop(name, None)
        repaired = httpx2.Response(
            response.status_code,
            headers=headers,
            stream=_RepairedBody(response, self._on_lost_answer),
            request=response.request,
            extensions=response.extensions,
        )
        if not options.get("stream"):
            await repaired.aread()
        return repaired


class _RepairedBody(httpx2.AsyncByteStream):
    """A response's body, repaired as a whole, or event by event if it is a stream."""

    def __init__(self, response: httpx2.Response, on_lost_answer: Callable[[], None]) -> None:
        self._response = response
        self._on_lost_answer = on_lost_answer

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if not self._response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            yield outside_json.repair_unicode(await self._response.aread())
            return
        async for event in httpx2.EventSource(self._response, max_event_size=MAX_MESSAGE):
            data = event.data.encode()
            if data and event.event == "message":
                message = read_message(data, self._on_lost_answer)
                data = write_message(message) if message else b""
            fields = {"event": event.event, "id": event.id, "retry": event.retry}
            head = "".join(f"{name}: {value}\n" for name, value in fields.items() if value)
            yield head.encode() + b"data: " + data.replace(b"\n", b"\ndata: ") + b"\n\n"

    async def aclose(self) -> None:
        await self._response.aclose()
