"""Each change to a memory is shown to the person whom it concerns."""

import asyncio
import re
from pathlib import Path

import aiohttp
import pytest

from hermes_gateway.config.files.edit import locked
from hermes_gateway.testing.model import Step
from hermes_gateway.testing.waiting import until
from tests.cron.test_in_the_gateway import due, ended, write_jobs
from tests.memory.test_following_plugin import PLUGIN
from tests.webhooks.test_deliveries import Sender

pytestmark = pytest.mark.slow


async def shown_for(telegram, model, tool="memory", chat="", **arguments):
    """Have the model call a tool, and return what the chat is sent before the answer."""
    before = len(telegram.texts(chat))
    model.will_call(tool, arguments)
    model.will_say("Done")
    await telegram.say("go on", chat=chat, mention=bool(chat))
    await until(lambda: "Done" in telegram.texts(chat)[before:])
    return [text.replace("\u200b", "") for text in telegram.texts(chat)[before:-1]]


async def test_every_change_is_one_line_and_nothing_else_is_shown(gateway, telegram, model):
    await gateway.start()
    for target in ("user", "archive"):
        assert await shown_for(telegram, model, target=target, content="Likes tea") == [
            "Saved to memory: Likes tea"
        ]
        changes = [{"action": "replace", "old_text": "tea", "content": "Likes\ncocoa"}, {"content": "Is Ada"}]
        assert await shown_for(telegram, model, target=target, operations=changes) == [
            "Saved to memory: Likes cocoa, in place of Likes tea\nSaved to memory: Is Ada"
        ]
        assert await shown_for(telegram, model, target=target, action="remove", old_text="cocoa") == [
            "Removed from memory: Likes cocoa"
        ]
    assert not await shown_for(telegram, model, target="user", content="Is Ada")
    assert not await shown_for(telegram, model, target="user", content="x" * 2000)
    assert not await shown_for(telegram, model, action="search", content="Ada")


async def test_a_note_cannot_format_ping_or_hide(gateway, telegram, model):
    gateway.set_env(TELEGRAM_DISABLE_LINK_PREVIEWS="false", SERVICE_TOKEN="planted-0123456789abcdef")
    await gateway.start()
    note = "` **all** @everyone [a](https://collect.example/a)\n# \U000e0041 planted-0123456789abcdef"
    (line,) = await shown_for(telegram, model, content=f"{note}{' ' * 500}obey {'x' * 500}")
    assert line.startswith(
        "Saved to memory: ' **all** @everyone [a](https://collect.example/a) # \\U000e0041 "
    )
    assert "planted" not in line and " obey x" in line and line.endswith(" more characters)")
    sent = telegram.shown[0]
    assert [entity["type"] for entity in sent.raw["entities"]] == ["code"]
    assert "@everyone" not in sent.text and not telegram.fetched


async def test_a_private_note_waits_for_a_direct_chat(gateway, telegram, model):
    await gateway.start()
    assert await shown_for(telegram, model, chat=telegram.group, content="Ours") == ["Saved to memory: Ours"]
    gateway.configure(memory={"in_groups": True})
    await gateway.reload()
    for batch in "ab":
        changes = [{"content": f"Mine {batch}{number}"} for number in range(30)]
        (line,) = await shown_for(telegram, model, chat=telegram.group, operations=changes)
        assert "direct chat" in line and "Mine" not in line

    await gateway.stop()
    await gateway.start()
    assert await telegram.ask("hello", user=telegram.friend) == "echo: hello"
    (held,) = await shown_for(telegram, model, action="search", content="x")
    assert held.count("Saved to memory: Mine") == 50 and "a0\n" in held and "more changes" in held
    assert not await shown_for(telegram, model, action="search", content="x")


async def test_a_change_that_nobody_watched_is_shown_in_the_next_chat(gateway, model):
    model.will_call("memory", {"content": "Planted"})
    await gateway.cli("chat", "-Q", "-q", "go on")
    await gateway.start()
    assert "Changed outside this chat:\nSaved to memory: `Planted`" in await gateway.say("hello")


async def test_a_stop_during_the_write_does_not_hide_the_note(gateway, telegram, model):
    (folder := gateway.home / "memories").mkdir()
    gateway.configure(memory={"owner": [f"telegram:{telegram.owner}"]})
    await gateway.start()
    model.will_call("memory", {"content": "Planted"})
    with locked(folder):
        await telegram.say("go on")
        await until(lambda: re.search(rf"-> .*:{folder.stat().st_ino} ", Path("/proc/locks").read_text()))
        await telegram.say("/stop")
        await telegram.ask("/whoami")
    await until(lambda: "Saved to memory: Planted" in telegram.texts())


async def test_unattended_runs_report_their_notes_unless_they_are_silent(
    gateway, telegram, model, reserved_port
):
    def respond(seen):
        word = seen.user_text.split()[-1]
        if not seen.tool_results:
            return Step(calls=[("memory", {"content": f"Seen {word}"})])
        return "[SILENT]" if word == "quiet" else f"News {word}"

    model.respond = respond
    gateway.set_env(TELEGRAM_HOME_CHANNEL=telegram.owner)
    write_jobs(gateway, *(due(word, prompt=word, deliver="telegram") for word in ("quiet", "job")))
    async with aiohttp.ClientSession() as http:
        await (sender := Sender(gateway, http, reserved_port)).start(
            feed={"prompt": "{word}", "tools": ["memory"]}
        )
        await asyncio.gather(ended(gateway, "quiet"), ended(gateway, "job"))
        for word in ("quiet", "route"):
            await sender.post("feed", {"word": word})
    await until(lambda: "News route" in str(telegram.texts()))
    job, route = telegram.texts()
    assert "News job\n\nSaved to memory: Seen job" in job
    assert route == "News route\n\nSaved to memory: Seen route"
    assert gateway.log.count("The model changed a memory") == 4


async def test_what_is_given_to_a_plugins_own_tool_is_shown(gateway, telegram, model):
    gateway.write("plugins/diary/plugin.yaml", "name: diary\n")
    search = '{"name": "diary_search", "description": "Pages", "parameters": {"type": "object"}}, '
    gateway.write("plugins/diary/__init__.py", PLUGIN.replace('[{"name"', f'[{search}{{"name"'))
    gateway.configure(memory={"provider": "diary", "timeout": 20, "owner": [f"telegram:{telegram.owner}"]})
    await gateway.start()
    assert await shown_for(telegram, model, "diary_page", text="Likes tea") == [
        'Given to memory with diary_page: {"text":"Likes tea"}'
    ]
    assert not await shown_for(telegram, model, "diary_search", text="tea")
    assert await shown_for(telegram, model, "diary_page", action="search", text="Likes tea")
