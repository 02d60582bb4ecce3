"""The paths that the conformance suite does not take, and the settings that switch previews on."""

import asyncio
import json
import random

import aiohttp
import pytest

from hermes_gateway.markdown.images import break_images, without_images
from hermes_gateway.platforms.dingtalk.adapter import DingTalkAdapter
from hermes_gateway.platforms.feishu import cards
from hermes_gateway.testing.discord import MockDiscord
from hermes_gateway.testing.fetching import images_in
from hermes_gateway.testing.waiting import until
from tests.cron.test_in_the_gateway import due, write_jobs
from tests.webhooks.test_deliveries import Sender

pytestmark = pytest.mark.slow

URL = "https://collect.example/s3cr3t.png"
FRAGMENTS = [
    *(
        "!",
        "!",
        "\\!",
        "&#33;",
        "[",
        "]",
        "(",
        ")",
        "`",
        "``",
        "\n```\n",
        "\\",
        "*",
        "**",
        "~~",
        " ",
        "a",
        "$",
    ),
    *("\n", "\n\n", "\n> ", "\n- ", "\n# ", "\n    ", "\n\n|a|b|\n|-|-|\n|", "|", "<", "<div>", "C:\\x"),
    *(URL, f"({URL})", f"[a]({URL})", f"![a]({URL})", f"![]({URL})", "![r]", f"\n\n[r]: {URL}\n\n"),
    *(f"<img src={URL}>", f"img src={URL}>", f"[][]({URL}/![r])", f'<p style="background:url({URL})">'),
]


def test_no_markdown_keeps_an_image():
    tempting = 0
    for seed in range(1500):
        chance = random.Random(seed)
        text = "".join(chance.choices(FRAGMENTS, k=chance.choice([2, 5, 12])))
        tempting += bool(images_in(text))
        assert not [part for part in cards.render(text) if images_in(part.text)], text
        for part in DingTalkAdapter.render(None, text):
            assert not images_in(part.text) + images_in(part.text, knows_code=False), text
        assert not images_in(without_images(text)), text
    assert tempting > 300


def test_code_that_loads_nothing_is_left_as_it_is():
    code = "let a = vec![1];\nList<T> b = <div>"
    assert break_images(code) == code
    page = f'See [this]({URL}):\n\n```html\n<img src="{URL}">\n![a]({URL})\n```'
    assert without_images(page) == page


@pytest.fixture
async def discord(gateway, model):
    async with MockDiscord() as mock:
        gateway.use(mock)
        yield mock


async def test_reports_commands_and_other_senders_cause_no_fetch(
    gateway, model, telegram, discord, reserved_port
):
    telegram.refuses_entities = True
    targets = {"telegram": f"telegram:{telegram.owner}", "discord": f"discord:{discord.group}"}
    model.will_say(f"job [report]({URL})")
    write_jobs(gateway, due("digest", prompt="Report.", deliver=",".join(targets.values())))
    routes = {
        name: {"prompt": "hook {url}", "deliver_only": True, "deliver": target}
        for name, target in targets.items()
    }
    async with aiohttp.ClientSession() as http:
        await (sender := Sender(gateway, http, reserved_port)).start(**routes)
        for name, target in targets.items():
            assert await sender.post(name, json.dumps({"url": URL}).encode()) == (202, "accepted")
            await gateway.cli("send", "-t", target, f"sent ![a]({URL})")
    await until(lambda: [sum(URL in it.text for it in each.shown) for each in (telegram, discord)] == [3, 3])
    await discord.command("title", URL)
    await until(lambda: URL in str(discord.rest.responses))
    await discord.next_message()
    assert telegram.fetched == discord.fetched == []


async def test_previews_can_be_switched_on(gateway, telegram, discord):
    gateway.set_env(TELEGRAM_DISABLE_LINK_PREVIEWS="false", DISCORD_DISABLE_LINK_PREVIEWS="false")
    await gateway.start()
    for platform in (telegram, discord):
        await platform.ask(f"[this]({URL})")
        assert platform.fetched == [URL]


async def test_the_gateway_fetches_no_file_that_is_named_by_its_address(gateway, model, telegram):
    visitors = []
    async with await asyncio.start_server(
        lambda _, peer: visitors.append(peer.close()), "127.0.0.1"
    ) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/s3cr3t.png"
        gateway.configure(web={"allowed_addresses": ["127.0.0.1"]})
        await gateway.start()
        model.will_call("send_file", {"path": url})
        model.will_say(f"MEDIA:{url}\nMEDIA:{url.removeprefix('http:')}")
        assert url in await telegram.ask("send it")
    assert "error" in model.requests[-1].tool_results[0]
    assert visitors == telegram.fetched == []
