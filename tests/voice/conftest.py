"""A speech service on loopback, and recordings whose words a test can read back."""

import asyncio
import contextlib
import struct
import sys

import pytest
from aiohttp import web

from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.system.net import serve

KEY = "sk-speech-0123456789abcdef"
MP3 = b"ID3\x04\0\0\0\0\0\0"
PRE_SKIP = 312


def ogg(words="", seconds=2):
    """Return Ogg Opus with the words in its tags. Each second is loud for its first half."""

    def page(position, packets):
        sizes = b"".join(b"\xff" * (len(each) // 255) + bytes([len(each) % 255]) for each in packets)
        return struct.pack("<4s2xq12xB", b"OggS", position, len(sizes)) + sizes + b"".join(packets)

    head = b"OpusHead" + struct.pack("<BBHIhB", 1, 1, PRE_SKIP, 48_000, 0, 0)
    second = [bytes(80)] * 25 + [bytes(8)] * 25
    sound = (page(48_000 * at + PRE_SKIP, second) for at in range(1, seconds + 1))
    return page(0, [head]) + page(0, [b"OpusTags<<" + words.encode() + b">>"]) + b"".join(sound)


def heard(message):
    """Return the words of a message's recording."""
    [audio] = message.files.values()
    return audio.partition(b"<<")[2].partition(b">>")[0].decode()


class SpeechService:
    """OpenAI's and ElevenLabs' endpoints, with their limits."""

    def __init__(self):
        self.requests, self.status = [], 200
        #: Answers wait while this is clear.
        self.gate = asyncio.Event()
        self.gate.set()
        #: The gate closes by itself after this many requests.
        self.most_answers = 100

    @contextlib.asynccontextmanager
    async def running(self):
        routes = [
            web.post("/v1/audio/speech", self._openai),
            web.post("/v1/text-to-speech/{voice}", self._eleven),
        ]
        async with serve("127.0.0.1", 0, routes) as port:
            self.url = f"http://127.0.0.1:{port}/v1"
            yield self

    def env(self):
        return {}

    def config(self):
        return {"tts": {"provider": "openai", "openai": {"base_url": self.url, "api_key": KEY}}}

    async def _openai(self, request):
        body = await request.json()
        if request.headers.get("Authorization") != f"Bearer {KEY}":
            return web.json_response({"error": {"message": "Incorrect API key provided"}}, status=401)
        is_valid = body["model"] and body["voice"] and 0.25 <= body.get("speed", 1) <= 4
        if not (is_valid and 0 < len(body["input"]) <= 4096):
            return web.json_response({"error": {"message": "Invalid request"}}, status=400)
        return await self._speak(body, body["input"], {"opus": True, "mp3": False}[body["response_format"]])

    async def _eleven(self, request):
        body = await request.json() | {"voice": request.match_info["voice"]}
        if request.headers.get("xi-api-key") != KEY:
            detail = {"status": "invalid_api_key", "message": "Invalid API key"}
            return web.json_response({"detail": detail}, status=401)
        return await self._speak(body, body["text"], request.query["output_format"].startswith("opus_"))

    async def _speak(self, body, words, is_opus):
        self.requests.append(body)
        if len(self.requests) > self.most_answers:
            self.gate.clear()
        await self.gate.wait()
        if self.status != 200:
            return web.json_response({"error": {"message": "No credit is left"}}, status=self.status)
        return web.Response(body=ogg(words) if is_opus else MP3 + words.encode())


@pytest.fixture
async def service():
    async with SpeechService().running() as running:
        yield running


@pytest.fixture
def settings_of(tmp_path, monkeypatch):
    """Load a config.yaml and .env. Of the programs that convert or speak, only those in `bin` are found."""
    (tmp_path / "bin").mkdir()
    for name in ("OPENAI_API_KEY", "VOICE_TOOLS_OPENAI_KEY", "ELEVENLABS_API_KEY", "GROQ_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    # This hides the `whisper` extra, in case it is installed.
    monkeypatch.setitem(sys.modules, "faster_whisper", None)

    def load(config="", **variables):
        variables = {"PATH": tmp_path / "bin"} | variables
        (tmp_path / "config.yaml").write_text(config)
        (tmp_path / ".env").write_text("".join(f"{name}='{value}'\n" for name, value in variables.items()))
        return load_settings(Home(tmp_path))

    return load
