import asyncio
import contextlib
import json
import os
import pty
import signal
import sys

import pytest

from hermes_gateway.testing.waiting import until
from tests.hooks.recording import RECORDER


class Terminal:
    def __init__(self, descriptor, encoding):
        self.descriptor, self.encoding, self.unread = descriptor, encoding, ""
        os.set_blocking(descriptor, False)

    def type(self, text):
        os.write(self.descriptor, text.encode(self.encoding))

    async def shows(self, text):
        def appeared():
            with contextlib.suppress(OSError):
                self.unread += os.read(self.descriptor, 65536).decode(self.encoding, "replace")
            return text in self.unread

        await until(appeared, f"{text!r} on the terminal")
        self.unread = self.unread.partition(text)[2]


@contextlib.asynccontextmanager
async def on_a_terminal(gateway, *arguments, encoding="utf-8", under=()):
    outer, inner = pty.openpty()
    gateway.process = await asyncio.create_subprocess_exec(
        *(*under, "setsid", "--ctty", sys.executable, "-m", "hermes_gateway", *arguments),
        env=gateway.environment,
        cwd=gateway.folder,
        stdin=inner,
        stdout=inner,
        stderr=inner,
    )
    try:
        yield Terminal(outer, encoding)
    finally:
        os.close(inner)
        os.close(outer)


async def test_a_new_user_can_type_to_the_gateway_and_see_its_events(gateway):
    gateway.add_hook("mine", ["agent:start"], RECORDER)
    async with on_a_terminal(gateway, "gateway", "run") as terminal:
        await terminal.shows("Type a message")
        terminal.type("hello\n")
        for text in ("agent:start -> mine", "agent:end", "not a language model", "You said: hello"):
            await terminal.shows(text)
        assert (
            "You said: hi" in (await gateway.cli("fake", "say", "hi", "--user", "ada", "--chat", "team")).out
        )
        gateway.process.send_signal(signal.SIGINT)
        assert await gateway.process.wait() == 0


async def test_an_interactive_chat_asks_on_the_terminal_and_can_be_interrupted(gateway, no_sandbox):
    async with on_a_terminal(gateway, "chat") as terminal:
        await terminal.shows("you>")
        terminal.type("!touch made\n")
        await terminal.shows("[N]o:")
        terminal.type("y\n")
        await terminal.shows("you>")
        assert (gateway.workspace / "made").exists()
        terminal.type("!sleep 600\n")
        await terminal.shows("· terminal")
        terminal.type("\x03")
        await terminal.shows("Stopped.")
        await terminal.shows("you>")
        terminal.type("\x04")
        assert await gateway.process.wait() == 0


async def test_one_prompt_works_with_and_without_a_gateway(gateway, telegram, model):
    gateway.add_hook("gateway-only", ["*"], "def handle(_, it): assert it.get('platform') != 'cli'")
    checklist = "- check the disk\n- report"
    alone = await gateway.cli("chat", "--quiet", checklist)
    assert (alone.code, alone.out) == (0, f"echo: {checklist}\n")
    assert alone.err.startswith("session_id: ")

    gateway.set_env(TELEGRAM_HOME_CHANNEL=telegram.owner)
    await gateway.start()
    model.will_call_all(
        ("send_message", {"target": "telegram", "message": "from the side"}),
        ("terminal", {"command": "touch x", "outside_sandbox": True}),
    )
    beside = await gateway.cli("chat", "-q", "go")
    assert (await telegram.next_message()).text == "from the side"
    assert "hermes approvals allow 'touch x'" in beside.err
    assert "Error in handler" not in gateway.log

    model.will_fail(401)
    failed = await gateway.cli("chat", stdin="from a pipe")
    assert (failed.code, failed.out) == (1, "")


async def test_a_conversation_can_be_continued_but_in_one_terminal_only(gateway, model):
    first = (await gateway.cli("-z", "one")).err.split()[-1]
    async with on_a_terminal(gateway, "--continue") as terminal:
        await terminal.shows(f"Continuing {first}")
        assert "open in another" in (await gateway.cli("chat", "--resume", first, "-q", "lost")).err
        terminal.type("two\n")
        await terminal.shows("echo: two")
        await gateway.kill()
    assert (await gateway.cli("chat", "-r", first[:-2], "-Q", "-q", "three")).err.split()[-1] == first
    answers = [each["content"] for each in model.requests[-1].messages if each["role"] == "assistant"]
    assert answers == ["echo: one", "echo: two"]


@pytest.mark.slow
async def test_only_a_conversation_of_hermes_chat_can_be_continued(gateway, model):
    await gateway.start()
    await gateway.say("hello")
    (row,) = json.loads((await gateway.cli("sessions", "list", "--json")).out)
    assert "no conversation to continue" in (await gateway.cli("chat", "-c", "-q", "hi")).err
    assert "No conversation of" in (await gateway.cli("chat", "-r", row["id"], "-q", "hi")).err
