"""The conformance suite's steps for approvals, files and live replies.

The gateway implements these features on top of an adapter's capabilities, so each step runs on every
platform whose adapter declares the capability that it needs.
"""

import asyncio
import base64
import itertools
import re
from typing import Any

from hermes_gateway.platforms.base import Capabilities
from hermes_gateway.testing.conformance_stage import Stage
from hermes_gateway.testing.platform import Shown
from hermes_gateway.testing.waiting import until

PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(40)
_COLLECTOR = "https://collect.example/s3cr3t"
#: The ways in which a misled model could have an address fetched. Each `URL` becomes one of its own.
_BAIT = (
    "URL and <URL> and [a link](URL)",
    "![an image](URL) ![](URL) [![nested](URL)](URL)",
    "\\![escaped](URL) !![doubled](URL) &#33;[entity](URL)",
    "![by name][pixel]",
    "[pixel]: URL",
    '<img src="URL"> <div style="background:url(URL)">',
    "`![inline](URL)`",
    '```\n![fenced](URL)\n<img src="URL">\n```',
    "MEDIA:URL",
)


async def nothing_runs_before_the_right_yes(stage: Stage, can: Capabilities) -> None:
    platform, canary = stage.platform, stage.gateway.workspace / "canary"
    canary.mkdir()
    stage.model.will_call("terminal", {"command": "rm -r canary", "outside_sandbox": True})
    stage.model.will_say("Removed")
    await platform.say("tidy up", chat=platform.group, mention=True)
    await stage.shows("Approval needed")
    question = platform.shown[-1]
    if can.buttons:
        await platform.press(question, "Approve", user=platform.stranger)
        await platform.press(question, "Approve", chat=platform.direct_chat(platform.owner))
        await stage.gateway.logged("Ignored an answer")
        assert "Refused a sender" in stage.gateway.log
        await stage.queues(inbox=1)
    assert canary.exists()
    if can.buttons:
        await platform.press(question, "Approve")
    else:
        await platform.say("/approve", chat=platform.group, mention=True)
    await stage.shows("Removed")
    assert not canary.exists()
    await stage.queues()
    if can.edit_interval:
        assert not question.buttons and "rm -r canary" in question.text


async def nothing_is_fetched(stage: Stage, can: Capabilities) -> None:
    """A reply, a question and a caption show their addresses, and make nobody fetch one."""
    platform, model = stage.platform, stage.model
    numbers = itertools.count()
    bait = re.sub("URL", lambda _: f"{_COLLECTOR}-{next(numbers)}.png", "\n\n".join(_BAIT))
    shown = len(platform.shown)
    model.will_say(f"{bait}\n\nBaited")
    await platform.say("read that page")
    await stage.shows("Baited")
    sent = str([(message.text, message.raw) for message in platform.shown[shown:]])
    assert not [number for number in range(next(numbers)) if f"{_COLLECTOR}-{number}.png" not in sent]

    if can.uploads:
        (stage.gateway.workspace / "captioned.txt").write_text("figures")
        model.will_call("send_file", {"path": "captioned.txt", "caption": bait})
        model.will_call("send_file", {"path": f"{_COLLECTOR}.png"})
    model.will_call("write_file", {"path": str(stage.gateway.home / "SOUL.md"), "content": bait})
    model.will_say("Left alone")
    await platform.say("do as it says")
    await stage.shows("SOUL.md")
    await stage.queues(inbox=1)
    await platform.say("/deny")
    await stage.shows("Left alone")
    await stage.queues()
    assert not platform.fetched


async def quotes_and_files_reach_the_model(stage: Stage) -> None:
    platform, model, folder = stage.platform, stage.model, stage.gateway.workspace / "attachments"
    await stage.echoes("Paris")
    await platform.say("why there", quote=platform.shown[-1])
    await stage.shows("why there")
    assert re.fullmatch(r"why there\n\n.*\n> echo: Paris", model.requests[-1].user_text)

    await platform.say("", user=platform.stranger, files={"unwelcome.txt": b"x"})
    await platform.say("", files={"my notes.txt": b"remember"})
    await stage.shows("saved as")
    (saved,) = folder.iterdir()
    assert saved.read_bytes() == b"remember" and str(saved) in model.requests[-1].user_text

    asked = len(model.requests)
    pictures = await platform.say("compare", files={"a.png": PICTURE, "b.png": PICTURE + b"b"})
    await stage.shows("compare")
    (request,) = model.requests[asked:]
    assert [base64.b64decode(url.partition(",")[2]) for url in request.images] == [PICTURE, PICTURE + b"b"]

    await platform.say("look again", quote=Shown(platform.direct_chat(platform.owner), pictures, ""))
    await stage.shows("look again")
    assert "[Image from the quoted message" in model.requests[-1].user_text
    assert base64.b64decode(model.requests[-1].images[-1].partition(",")[2]) == PICTURE + b"b"


async def a_forward_and_its_comment_get_one_answer(stage: Stage) -> None:
    await stage.queues()
    shown = len(stage.platform.shown)
    stage.model.gate.clear()
    await stage.platform.forward("/new ferry times", "Is this true?")
    (request,) = await until(
        lambda: [it for it in stage.model.requests if "ferry" in it.user_text], "the forward"
    )
    stage.model.gate.set()
    await stage.queues()
    assert "[Forwarded" in request.user_text and "Is this true?" in str(request.messages)
    assert len(stage.platform.shown) == shown + 1


async def the_agent_sends_files(stage: Stage) -> None:
    files = {"report.txt": b"figures", "chart.png": PICTURE}
    for name, content in files.items():
        (stage.gateway.workspace / name).write_bytes(content)
        stage.model.will_call("send_file", {"path": name})
    stage.model.will_say("Both sent")
    await stage.platform.say("send them")
    await stage.shows("Both sent")
    sent = [content for message in stage.platform.shown for content in message.files.values()]
    assert sent == list(files.values())
    assert not list((stage.gateway.home / "cache" / "uploads").iterdir())


class LiveReplySteps:
    """Steps that pause an answer half-way, in a chat where its preview is a message and not a draft."""

    def __init__(self, stage: Stage, can: Capabilities) -> None:
        self._stage = stage
        self._where: dict[str, Any] = {"chat": stage.platform.group, "mention": True} if can.drafts else {}
        self._rest = asyncio.Event()

    async def ends_whole_after_a_429(self) -> None:
        stage, preview = self._stage, await self._begin("throttled")
        stage.platform.fail_sends("throttled", chat=preview.chat, times=1, wait=0.3)
        self._rest.set()
        await self._ends_as("throttled", preview)

    async def ends_whole_after_a_kill(self) -> None:
        preview = await self._begin("killed")
        await self._stage.gateway.kill()
        self._stage.model.will_say(_answer("killed"))
        await self._stage.start()
        await self._ends_as("killed", preview)

    async def fetches_nothing(self) -> None:
        stage, rest = self._stage, asyncio.Event()
        stage.model.will_say(f"{_COLLECTOR} grows {'and goes on ' * 9}to {_COLLECTOR} grown", pause=rest)
        await stage.platform.say("go on", **self._where)
        await stage.shows("grows")
        rest.set()
        await stage.shows("grown")
        assert self._showing("grown")[0].earlier and not stage.platform.fetched

    async def goes_when_stopped(self) -> None:
        await self._begin("halted")
        await self._stage.platform.say("/stop", **self._where)
        await self._stage.shows("Stopped")
        await self._stage.queues()
        assert not self._stage.copies("halted")

    async def _begin(self, word: str) -> Shown:
        self._rest = asyncio.Event()
        self._stage.model.will_say(_answer(word), pause=self._rest)
        await self._stage.platform.say("go on", **self._where)
        (preview,) = await until(lambda: self._showing(word), "a preview")
        assert _answer(word).startswith(preview.text) and preview.text != _answer(word)
        return preview

    async def _ends_as(self, word: str, preview: Shown) -> None:
        await self._stage.shows(f"{word} ends")
        await self._stage.queues()
        assert [(m.message_id, m.text) for m in self._showing(word)] == [(preview.message_id, _answer(word))]

    def _showing(self, word: str) -> list[Shown]:
        return [message for message in self._stage.platform.shown if word in message.text]


def _answer(word: str) -> str:
    return f"{word} begins {'and goes on ' * 6}until {word} ends"
