"""The socket side of the mock Discord: sessions, replay, heartbeats and close codes."""

import asyncio
import contextlib
import json
import time
import uuid
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from aiohttp import WSMsgType, web

from hermes_gateway.system.tasks import start_task
from hermes_gateway.testing.platform import wire_json

GUILDS, GUILD_MESSAGES, DIRECT_MESSAGES, MESSAGE_CONTENT = 1, 1 << 9, 1 << 12, 1 << 15
DAILY_IDENTIFIES = 1000

Json = dict[str, Any]


@dataclass(eq=False)
class Connection:
    """One open socket."""

    transport: asyncio.Transport
    #: Frames to send, or a close code.
    outgoing: asyncio.Queue[Json | int] = field(default_factory=asyncio.Queue)
    session: "Session | None" = None
    acknowledges: bool = True


@dataclass
class Session:
    """What Discord remembers of a bot between connections, so that it can resume and get what it missed."""

    intents: int
    events: list[Json] = field(default_factory=list)
    connection: Connection | None = None

    def dispatch(self, name: str, data: Json) -> None:
        self.events.append({"op": 0, "t": name, "s": len(self.events) + 1, "d": data})
        if self.connection:
            self.connection.outgoing.put_nowait(self.events[-1])


def _without_content(message: Json) -> Json:
    shown = {name: value for name, value in message.items() if name not in ("poll", "message_snapshots")}
    return shown | {"content": "", "attachments": [], "embeds": [], "components": []}


class MockGateway:
    """Discord's gateway socket. Its attributes and methods let a test disturb the bot's connection."""

    def __init__(self, token: str, greeting: Callable[[str], Iterable[tuple[str, Json]]]) -> None:
        self._token = token
        #: Returns the first events of a new session, given the session's id.
        self._greeting = greeting
        self.sessions: dict[str, Session] = {}
        self.connections: set[Connection] = set()
        self.heartbeat_interval = 41.25
        #: Whether the Message Content intent is switched on for the application.
        self.content_allowed = True
        self.refusing = False
        self.attempts = self.identifies = self.resumes = self.heartbeats = 0
        #: An identify that comes sooner than this many seconds after the last one is refused.
        self.identify_gap = 5.0
        self._identified_at = float("-inf")

    @property
    def connected(self) -> bool:
        return any(session.connection for session in self.sessions.values())

    def dispatch(self, name: str, data: Json, *, intent: int = 0, private: bool = False) -> None:
        """Send an event to each session with `intent`. `private` content needs the Message Content intent."""
        for session in self.sessions.values():
            if session.intents & intent == intent:
                hidden = private and not session.intents & MESSAGE_CONTENT
                session.dispatch(name, _without_content(data) if hidden else dict(data))

    def tell(self, frame: Json | int) -> None:
        """Send a frame, or a close code, on every connection."""
        for connection in self.connections:
            connection.outgoing.put_nowait(frame)

    def cut(self) -> None:
        """Abort every connection without a close frame."""
        for connection in self.connections:
            connection.transport.abort()

    def stop_acknowledging(self) -> None:
        """Answer no more heartbeats on the connections that are open."""
        for connection in self.connections:
            connection.acknowledges = False

    def expire_sessions(self) -> None:
        """Cut the connections and forget the sessions, as Discord does when a bot is away for minutes."""
        self.cut()
        self.sessions.clear()
        self._identified_at = float("-inf")

    async def handle(self, request: web.Request) -> web.StreamResponse:
        self.attempts += 1
        # A bot that was killed while it connected cannot be sent the handshake.
        if self.refusing or request.transport is None or request.transport.is_closing():
            raise web.HTTPBadGateway
        socket = web.WebSocketResponse(compress=False)
        connection = Connection(request.transport)
        await socket.prepare(request)
        self.connections.add(connection)
        send = connection.outgoing.put_nowait
        if (request.query.get("v"), request.query.get("encoding")) != ("10", "json"):
            send(4012)
        send({"op": 10, "d": {"heartbeat_interval": self.heartbeat_interval * 1000}})
        compressed = request.query.get("compress") == "zlib-stream"
        writer = start_task(self._write(socket, connection, compressed))
        recent: list[float] = []
        try:
            while (frame := await socket.receive()).type is WSMsgType.TEXT:
                recent = [at for at in recent if at > time.monotonic() - 60] + [time.monotonic()]
                if len(frame.data.encode()) > 4096:
                    send(4002)
                elif len(recent) > 120 and self.heartbeat_interval > 1:
                    send(4008)
                else:
                    self._handle_frame(connection, json.loads(frame.data), request.path)
            if frame.type is WSMsgType.CLOSE and frame.data in (1000, 1001):
                self.sessions = {k: s for k, s in self.sessions.items() if s is not connection.session}
        finally:
            writer.cancel()
            self.connections.discard(connection)
            if connection.session and connection.session.connection is connection:
                connection.session.connection = None
        return socket

    async def _write(self, socket: web.WebSocketResponse, connection: Connection, compressed: bool) -> None:
        stream = zlib.compressobj()
        with contextlib.suppress(ConnectionError):
            while not isinstance(frame := await connection.outgoing.get(), int):
                data = wire_json(frame)
                if compressed:
                    await socket.send_bytes(stream.compress(data) + stream.flush(zlib.Z_SYNC_FLUSH))
                else:
                    await socket.send_frame(data, WSMsgType.TEXT)
            await socket.close(code=frame)

    def _handle_frame(self, connection: Connection, frame: Json, path: str) -> None:
        send, op, data = connection.outgoing.put_nowait, frame["op"], frame["d"]
        if op == 1:
            self.heartbeats += 1
            if connection.acknowledges:
                send({"op": 11})
        elif op not in (2, 6):
            send(4001)
        elif connection.session:
            send(4005)
        elif data["token"] != self._token:
            send(4004)
        elif op == 2:
            self._identify(connection, data["intents"])
        elif path != "/resume" or not (session := self.sessions.get(data["session_id"])):
            send({"op": 9, "d": False})
        elif not 0 < data["seq"] <= len(session.events):
            send(4007)
        else:
            self.resumes += 1
            connection.session, session.connection = session, connection
            for event in session.events[data["seq"] :]:
                if event["t"] != "RESUMED":
                    send(event)
            session.dispatch("RESUMED", {})

    def _identify(self, connection: Connection, intents: int) -> None:
        send = connection.outgoing.put_nowait
        self.identifies += 1
        if self.identifies > DAILY_IDENTIFIES:
            send(4004)
        elif intents & MESSAGE_CONTENT and not self.content_allowed:
            send(4014)
        elif time.monotonic() - self._identified_at < self.identify_gap:
            send({"op": 9, "d": False})
        else:
            self._identified_at = time.monotonic()
            session_id = uuid.uuid4().hex
            connection.session = self.sessions[session_id] = Session(intents, connection=connection)
            for name, data in self._greeting(session_id):
                if name == "READY" or intents & GUILDS:
                    connection.session.dispatch(name, data)
