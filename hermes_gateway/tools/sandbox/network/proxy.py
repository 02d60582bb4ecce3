"""One connection to the proxy: a CONNECT tunnel, or any number of plain HTTP requests.

h11 parses each message and writes it anew, so the next server cannot read other requests out of the bytes
than those that were judged here. Each request goes out on a connection of its own.
"""

import asyncio
import contextlib
import select
from typing import Protocol

import h11

from hermes_gateway.system.tasks import start_task
from hermes_gateway.tools.policy.hosts import Networks
from hermes_gateway.tools.sandbox.network.destination import Destination, destination_of
from hermes_gateway.tools.sandbox.network.outbound import Outbound, connect, proxy_refused
from hermes_gateway.tools.sandbox.network.refusal import Refusal
from hermes_gateway.tools.sandbox.network.server_name import read_hello

MAX_HEAD_BYTES = 64 << 10
#: How long a client may take to send a request's headers, or to begin its next request.
HEAD_SECONDS = 60
#: How long a request or a tunnel may go without a byte in either direction.
IDLE_SECONDS = 900
#: Many sites share an address on these ports, so a tunnel to one of them is held to the approved site.
HTTP_PORT, HTTPS_PORT = 80, 443
_LINGER_SECONDS = 5
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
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

    #: The private addresses that may be reached.
    allowed: Networks

    async def approve(self, to: Destination, client: "ProxyConnection") -> None:
        """Return once the destination may be looked up and connected to, or raise `Refusal`."""

    def note(self, text: str) -> None:
        """Tell the model something along with the command's result."""


class ProxyConnection:
    """Serves one client until it is done, is refused, or has been idle for too long."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, gate: Gate) -> None:
        self._reader, self._writer, self._gate = reader, writer, gate
        self._http = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
        self._deadline = asyncio.timeout(None)
        #: Where the requests go, once the client has opened a tunnel to `HTTP_PORT`.
        self._within: Destination | None = None

    @property
    def has_hung_up(self) -> bool:
        """Whether the client has closed its side, even if some of what it sent is still unread."""
        if self._writer.is_closing():
            return True
        poller = select.poll()
        poller.register(self._writer.get_extra_info("socket").fileno(), select.POLLRDHUP)
        return bool(poller.poll(0))

    async def serve(self) -> None:
        """The caller closes the connection afterwards, and need not wait for anything to be sent."""
        with contextlib.suppress(*_BROKEN):
            async with self._deadline:
                try:
                    await self._serve_requests()
                except Refusal as refusal:
                    self._gate.note(str(refusal))
                    self._writer.write(refusal.as_response())
                await self._linger()
                await _close(self._writer)

    async def _serve_requests(self) -> None:
        while request := await self._next_request():
            to, path = destination_of(request, self._within)
            _check_request(request)
            # The question has a time limit of its own.
            self._allow(None)
            await self._gate.approve(to, self)
            if not path and to.port == HTTP_PORT:
                self._read_requests_to(to)
                continue
            outbound = await connect(to, self._gate.allowed, tunnel=not path)
            try:
                self._allow(IDLE_SECONDS)
                await (self._forward(request, to, path, outbound) if path else self._tunnel(to, outbound))
            finally:
                outbound.writer.transport.abort()
            if self._http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                return
            self._http.start_next_cycle()

    async def _linger(self) -> None:
        """Let the client finish what it is sending. A reset would keep it from reading the answer."""
        self._writer.write_eof()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while await self._reader.read(_CHUNK_BYTES):
                    pass

    async def _next_request(self) -> h11.Request | None:
        self._allow(HEAD_SECONDS)
        try:
            event = await _next_event(self._http, self._reader)
        except h11.RemoteProtocolError as error:
            raise Refusal(error.error_status_hint, "The proxy was sent an invalid HTTP request.") from None
        return event if isinstance(event, h11.Request) else None

    def _read_requests_to(self, to: Destination) -> None:
        """Accept a tunnel, and treat what comes through it as plain requests. Node.js sends them so."""
        self._writer.write(_ESTABLISHED)
        early, _ = self._http.trailing_data
        self._within, self._http = to, h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
        if early:
            self._http.receive_data(early)

    async def _tunnel(self, to: Destination, outbound: Outbound) -> None:
        self._writer.write(_ESTABLISHED)
        early, _ = self._http.trailing_data
        if to.port == HTTPS_PORT and not to.is_address:
            name, early = await read_hello(self._reader, early)
            if name != to.host:
                if early:
                    self._gate.note(f"A connection to {to} was closed, because it was not TLS for that name.")
                return
        outbound.writer.write(early)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._relay(self._reader, outbound.writer))
                group.create_task(self._relay(outbound.reader, self._writer))
            await _close(outbound.writer)
        except* _BROKEN:
            # One end has gone. The client still gets what was written to it.
            pass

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

    def _allow(self, seconds: float | None) -> None:
        if not self._deadline.expired():
            self._deadline.reschedule(seconds and asyncio.get_running_loop().time() + seconds)


def _check_request(request: h11.Request) -> None:
    if _FRAMING.issubset(dict(request.headers)):
        raise Refusal(400, "A request may not have both Content-Length and Transfer-Encoding.")
    if request.method.upper() == b"TRACE":
        # The answer could quote the password of the gateway's own proxy.
        raise Refusal(405, "The proxy does not pass TRACE on.")


async def _close(writer: asyncio.StreamWriter) -> None:
    """Close a connection once all that was written to it has been sent."""
    writer.close()
    await writer.wait_closed()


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
