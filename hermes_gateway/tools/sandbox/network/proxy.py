"""One connection to the proxy: a CONNECT tunnel, or any number of plain HTTP requests.

h11 parses each message and writes it anew, so the next server cannot read other requests out of the bytes
than those that were judged here. Each request goes out on a connection of its own.
"""

import asyncio
import contextlib
import select
from http import HTTPStatus
from typing import Protocol

import h11

from hermes_gateway.system.tasks import start_task
from hermes_gateway.tools.sandbox.network.destination import Destination, destination_of
from hermes_gateway.tools.sandbox.network.outbound import Outbound, proxy_refused
from hermes_gateway.tools.sandbox.network.refusal import Refusal

MAX_HEAD_BYTES = 64 << 10
#: How long a client may take to send a request's headers, or to begin its next request.
HEAD_SECONDS = 60
#: How long a request or a tunnel may go without a byte in either direction.
IDLE_SECONDS = 900
_CHUNK_BYTES = 256 << 10
#: Transfer-Encoding is not among them, because h11 goes by it to frame the body again.
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te upgrade".split()
)
_FRAMING = frozenset((b"content-length", b"transfer-encoding"))
#: uvloop raises RuntimeError for a write to a connection that has closed.
_BROKEN = (OSError, RuntimeError, h11.ProtocolError)


class Gate(Protocol):
    """Decides where one command's connections may go."""

    async def open(self, to: Destination, tunnel: bool, client: "ProxyConnection") -> Outbound:
        """Connect to the destination if that is allowed, and otherwise raise `Refusal`."""

    def note(self, text: str) -> None:
        """Tell the model something along with the command's result."""


def turn_away(writer: asyncio.StreamWriter, refusal: Refusal) -> None:
    """Answer with the refusal, and close the connection."""
    body = f"hermes-gateway: {refusal}\n".encode()
    head = (
        f"HTTP/1.1 {refusal.status} {HTTPStatus(refusal.status).phrase}\r\nConnection: close\r\n"
        f"Content-Type: text/plain; charset=utf-8\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with contextlib.suppress(*_BROKEN):
        writer.write(head.encode() + body)
    writer.close()


class ProxyConnection:
    """Serves one client until it is done, is refused, or has been idle for too long."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, gate: Gate) -> None:
        self._reader, self._writer, self._gate = reader, writer, gate
        self._http = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
        self._deadline = asyncio.timeout(None)

    @property
    def has_hung_up(self) -> bool:
        """Whether the client has closed its side, even if some of what it sent is still unread."""
        if self._writer.is_closing():
            return True
        poller = select.poll()
        poller.register(self._writer.get_extra_info("socket").fileno(), select.POLLRDHUP)
        return bool(poller.poll(0))

    async def serve(self) -> None:
        try:
            with contextlib.suppress(*_BROKEN):
                async with self._deadline:
                    await self._serve_requests()
                    await self._close(self._writer)
        finally:
            self._writer.transport.abort()

    async def _serve_requests(self) -> None:
        try:
            while request := await self._next_request():
                await self._serve_request(request)
                if self._http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                    return
                self._http.start_next_cycle()
        except Refusal as refusal:
            self._gate.note(str(refusal))
            turn_away(self._writer, refusal)

    async def _next_request(self) -> h11.Request | None:
        self._allow(HEAD_SECONDS)
        try:
            event = await _next_event(self._http, self._reader)
        except h11.RemoteProtocolError as error:
            raise Refusal(error.error_status_hint, "The proxy was sent an invalid HTTP request.") from None
        return event if isinstance(event, h11.Request) else None

    async def _serve_request(self, request: h11.Request) -> None:
        to, path = destination_of(request)
        if _FRAMING.issubset(dict(request.headers)):
            raise Refusal(400, "A request may not have both Content-Length and Transfer-Encoding.")
        if request.method.upper() == b"TRACE":
            # The answer could quote the password of the gateway's own proxy.
            raise Refusal(405, "The proxy does not pass TRACE on.")
        # The question has a time limit of its own.
        self._deadline.reschedule(None)
        outbound = await self._gate.open(to, not path, self)
        try:
            self._allow(IDLE_SECONDS)
            await (self._forward(request, to, path, outbound) if path else self._tunnel(outbound))
        finally:
            outbound.writer.transport.abort()

    async def _tunnel(self, outbound: Outbound) -> None:
        self._writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        outbound.writer.write(self._http.trailing_data[0])
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._relay(self._reader, outbound.writer))
                group.create_task(self._relay(outbound.reader, self._writer))
        except* _BROKEN:
            self._writer.close()
        else:
            await self._close(outbound.writer)

    async def _relay(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        while data := await source.read(_CHUNK_BYTES):
            await self._write(sink, data)
        if sink.can_write_eof():
            sink.write_eof()

    async def _forward(self, request: h11.Request, to: Destination, path: str, outbound: Outbound) -> None:
        # Host always names the approved site, since one address may serve many.
        headers = [(b"Host", to.host_header.encode()), *_end_to_end(request), (b"Connection", b"close")]
        if outbound.proxy_headers is not None:
            path, headers = f"http://{to.host_header}{path}", headers + outbound.proxy_headers
        server = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)
        outbound.writer.write(server.send(h11.Request(method=request.method, target=path, headers=headers)))
        # The two run together, because a server may answer before it has the whole body.
        upload = start_task(self._upload(server, outbound.writer))
        try:
            await self._download(server, outbound, to)
        except _BROKEN:
            if self._http.our_state is not h11.SEND_RESPONSE:
                raise
            if self._http.their_state is h11.ERROR:
                raise Refusal(400, "The proxy was sent an invalid or incomplete request body.") from None
            raise Refusal(502, f"{to} gave no valid HTTP answer.") from None
        finally:
            upload.cancel()
            await asyncio.wait([upload])

    async def _upload(self, server: h11.Connection, sink: asyncio.StreamWriter) -> None:
        while server.our_state is h11.SEND_BODY:
            try:
                event = await _next_event(self._http, self._reader)
            except _BROKEN:
                sink.transport.abort()
                return
            # If the server has stopped reading, its answer says why. Trailers could hold a second Host.
            with contextlib.suppress(*_BROKEN):
                await self._write(sink, server.send(event if type(event) is h11.Data else h11.EndOfMessage()))

    async def _download(self, server: h11.Connection, outbound: Outbound, to: Destination) -> None:
        while server.their_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            event = await _next_event(server, outbound.reader)
            if isinstance(event, h11.Response | h11.InformationalResponse):
                is_proxys = event.status_code == 407 or b"x-squid-error" in dict(event.headers)
                if is_proxys and outbound.proxy_headers is not None:
                    raise proxy_refused(to, event.status_code)
                event = type(event)(
                    status_code=event.status_code, reason=event.reason, headers=_end_to_end(event)
                )
            elif isinstance(event, h11.EndOfMessage):
                event = h11.EndOfMessage()
            await self._write(self._writer, self._http.send(event))

    async def _write(self, sink: asyncio.StreamWriter, data: bytes | None) -> None:
        sink.write(data or b"")
        await sink.drain()
        self._allow(IDLE_SECONDS)

    @staticmethod
    async def _close(writer: asyncio.StreamWriter) -> None:
        """Close a connection once all that was written to it has been sent."""
        writer.close()
        await writer.wait_closed()

    def _allow(self, seconds: float) -> None:
        if not self._deadline.expired():
            self._deadline.reschedule(asyncio.get_running_loop().time() + seconds)


async def _next_event(http: h11.Connection, reader: asyncio.StreamReader) -> h11.Event:
    while not isinstance(event := http.next_event(), h11.Event):
        http.receive_data(await reader.read(_CHUNK_BYTES))
    return event


def _end_to_end(message: h11.Request | h11.Response | h11.InformationalResponse) -> list[tuple[bytes, bytes]]:
    """Return the headers that are meant for the far end, except Host."""
    listed = b",".join(value for name, value in message.headers if name == b"connection")
    named = {name.strip() for name in listed.lower().split(b",")}
    dropped = _HOP_BY_HOP | {b"host"} | (named - _FRAMING)
    if b"transfer-encoding" in dict(message.headers):
        dropped |= {b"content-length"}
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in dropped]
